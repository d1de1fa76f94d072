"""The whole of `covid_cv` with PyTorch in place of JAX. It takes the same flags.

Reading, folds, feature selection, metrics and the report are ctgcn's own on both sides, so a
difference in time is the networks'.

    python -m experiments.benchmark.torch_pipeline --workdir=DIR
"""

import sys
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch

from ctgcn import cli
from ctgcn.config import Config
from ctgcn.evaluation.baseline import metadata_scores
from ctgcn.evaluation.splits import Replica
from ctgcn.pipelines import inputs, results, study
from ctgcn.reporting.console import Console
from ctgcn.training.selection import select
from experiments.benchmark import torch_cnn, torch_gcn


def fit_replica(
    volumes: np.ndarray, scans: pd.DataFrame, replica: Replica, config: Config, folder: Path
) -> dict[str, Any]:
    torch.manual_seed(1000 * replica.seed + replica.number)
    tuning, on = torch_cnn.Tuning(), torch_cnn.device()
    names = ("label", "vendor", "hospital", "group")
    label, vendor, hospital, patient = (inputs.encode(scans[name])[0] for name in names)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(
            array, dtype=torch.long if array.dtype.kind == "i" else torch.float, device=on
        )

    data, target = tensor(volumes), replica.target(label)
    outputs, found = int(max(label.max(), vendor.max())) + 1, {"vendor": np.zeros(0)}
    network = torch_cnn.build(config, outputs, tuning)
    if epochs := study.vendor_epochs(scans, replica, config):
        first = torch_cnn.build(config, outputs, tuning)
        found["vendor"] = torch_cnn.train(
            first, data, tensor(replica.target(vendor)), epochs, config, tuning
        ).numpy()
        saved = folder / f"seed{replica.seed}-fold{replica.number}.pt"
        torch.save(first.convs.state_dict(), saved)
        network.convs.load_state_dict(torch.load(saved))
    found["cnn"] = torch_cnn.train(
        network, data, tensor(target), config.epochs, config, tuning
    ).numpy()
    logits, features = torch_cnn.embed(network, data, config, tuning)
    scores = logits[:, : label.max() + 1].softmax(1)
    x = tensor(select(features.numpy(), target, config.selected_features).apply(features.numpy()))
    blocks = torch_gcn.build_blocks(
        x, scores.to(on), tensor(target), tensor(vendor), tensor(hospital)
    )
    graph_scores, losses = torch_gcn.fit(blocks, x, tensor(target), tensor(patient), config)
    baseline = metadata_scores(scans[["vendor", "hospital"]], target)
    return {
        "scores": {"cnn": scores.numpy(), "gcn": graph_scores.numpy(), "metadata": baseline},
        "losses": found | {"gcn": losses.numpy()},
    }


def train(plan: study.Study, folder: Path, _: Console) -> results.Outcome:
    """On a CPU, a process per core takes the folds that divide evenly, and all cores the rest."""
    volumes, scans = inputs.load_volumes(plan.cases, plan.config.shape or ()), plan.cases.table
    cores = 1 if torch.cuda.is_available() else min(joblib.cpu_count(), len(plan.replicas))
    even = len(plan.replicas) // cores * cores
    jobs = [
        joblib.delayed(fit_replica)(volumes, scans, r, plan.config, folder) for r in plan.replicas
    ]
    fits = joblib.Parallel(cores, mmap_mode="c")(jobs[:even]) + joblib.Parallel(1)(jobs[even:])
    scores, losses = (
        {name: [fit[part][name] for fit in fits] for name in fits[0][part]}
        for part in ("scores", "losses")
    )
    return results.Outcome(scores, losses)


if __name__ == "__main__":
    flags, settings = cli.parse(sys.argv[1:])
    study.run("covid_cv_torch", cli.cohort(flags), settings, flags.workdir, Console(), train)
