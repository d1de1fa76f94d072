"""The whole of `covid_cv` or `xray_cv` with PyTorch in place of JAX. It takes the same flags.

After them, `compiled` and `mixed` turn on `torch.compile` and bfloat16. It has no `gcn_inductive`.

Reading, folds, feature selection, metrics and the report are ctgcn's own on both sides, so a
difference in time is the networks'.

    python -m experiments.benchmark.torch_pipeline --workdir=DIR
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch

from ctgcn import cli
from ctgcn.data.cohorts.images import as_images
from ctgcn.pipelines import blurring, inputs, results, study
from ctgcn.pipelines.plan import Job, Study, vendor_epochs
from ctgcn.reporting.console import Console
from ctgcn.models.classical.selection import select
from experiments.benchmark import torch_cnn, torch_gcn


def with_prior(start: torch.Tensor, *arguments: Any) -> torch.Tensor:
    return start + torch_gcn.logits(*arguments)


def fit_replica(
    volumes: np.ndarray, copied: np.ndarray, job: Job, tuning: torch_cnn.Tuning, folder: Path
) -> dict[str, results.Scored]:
    scans, replica, config, on = (
        job.variant.cases.table,
        job.replica,
        job.config,
        torch_cnn.device(),
    )
    torch.manual_seed(1000 * replica.seed + replica.number)
    names = ("label", "vendor", "hospital", "group")
    label, vendor, hospital, patient = (inputs.encode(scans[name])[0] for name in names)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(
            array, dtype=torch.long if array.dtype.kind == "i" else torch.float, device=on
        )

    data, target = tensor(volumes), replica.target(label)
    outputs, found = int(max(label.max(), vendor.max())) + 1, {"vendor": np.zeros(0)}
    network = torch_cnn.build(config, outputs, tuning)
    if epochs := vendor_epochs(job):
        first = torch_cnn.build(config, outputs, tuning)
        found["vendor"] = torch_cnn.train(
            first, data, tensor(replica.target(vendor)), epochs, config, tuning
        ).numpy()
        saved = folder / f"seed{replica.seed}-fold{replica.number}.pt"
        torch.save(first.convs.state_dict(), saved)
        network.convs.load_state_dict(torch.load(saved))
    found["cnn"] = torch_cnn.train(
        network, data, tensor(blurring.target(job, copied)), config.epochs, config, tuning
    ).numpy()
    logits, features = torch_cnn.embed(network, data[: len(label)], config, tuning)
    scores = logits[:, : label.max() + 1].softmax(1)
    if "gcn" not in config.methods:
        return {"cnn": results.Scored(blurring.corrected(scores.double().numpy(), job)[0], found)}
    x = tensor(select(features.numpy(), target, config.selected_features).apply(features.numpy()))
    blocks = torch_gcn.build_blocks(
        x, scores.to(on), tensor(target), tensor(vendor), tensor(hospital)
    )
    graph_scores, losses = torch_gcn.fit(
        blocks,
        x,
        tensor(target),
        tensor(patient),
        config,
        partial(with_prior, tensor(np.log(job.prior))),
    )
    return {
        "cnn": results.Scored(scores.numpy(), found),
        "gcn": results.Scored(graph_scores.numpy(), {"gcn": losses.numpy()}),
    }


def train(tuning: torch_cnn.Tuning, plan: Study, folder: Path, _: Console) -> results.Outcome:
    """On a CPU, a process per core takes the folds that divide evenly, and all cores the rest."""
    copied = blurring.rows(plan.jobs)
    volumes = inputs.load(plan.cases, more=blurring.copies(plan.cases, copied), added=len(copied))
    cores = 1 if torch.cuda.is_available() else min(joblib.cpu_count(), len(plan.replicas))
    even = len(plan.replicas) // cores * cores
    jobs = [joblib.delayed(fit_replica)(volumes, copied, job, tuning, folder) for job in plan.jobs]
    first = joblib.Parallel(cores, mmap_mode="c")(jobs[:even])
    torch.set_num_threads(joblib.cpu_count())
    return first + joblib.Parallel(1)(jobs[even:])


if __name__ == "__main__":
    words = {word: word in sys.argv for word in ("compiled", "mixed")}
    flags, settings = cli.parse(
        ["--methods=cnn,gcn,metadata", *(a for a in sys.argv[1:] if a not in words)]
    )
    cohort, trainer = cli.cohort(flags), partial(train, torch_cnn.Tuning(**words))
    prepare = inputs.volumes
    if flags.experiment == "xray_cv":
        cohort, prepare = as_images(cohort, None), inputs.images
    study.run(flags.experiment, cohort, settings, flags.workdir, Console(), prepare, trainer)
