"""The image network, for every job: name the vendor, transfer the weights, learn the diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctgcn.config import IMAGE
from ctgcn.data.cases import Cases
from ctgcn.pipelines import fits, inputs
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Job, Study, alike, distinct, vendor_epochs
from ctgcn.pipelines.results import Described, Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, devices
from ctgcn.training.cnn import CnnTrainer, Task, head_size
from ctgcn.training.journal import Journal, read_arrays, write_arrays
from ctgcn.training.loop import Stage, stage_key
from ctgcn.training.turns import Watch

# The rest are values in one compiled program.
COMPILED = [name for name in IMAGE if name not in ("epochs", "pretrain_epochs", "learning_rate")]


def _task(job: Job, stage: Stage, codes: np.ndarray, epochs: int) -> Task:
    key = stage_key(job.replica.seed, job.replica.number, stage)
    rate = np.float32(job.config.learning_rate)
    return Task(key, job.replica.target(codes), int(codes.max()) + 1, epochs, rate)


def _train(
    trainer: CnnTrainer, jobs: Mapping[str, Job], vendor: np.ndarray, workdir: Path, watch: Watch
) -> None:
    firsts = {
        n: _task(j, Stage.VENDOR, vendor, e) for n, j in jobs.items() if (e := vendor_epochs(j))
    }
    found = trainer.fit(
        list(firsts.values()), [f"{n}-vendor" for n in firsts], [None] * len(firsts), watch
    )
    pretrained = dict(zip(firsts, found, strict=True))
    bodies, vendor_losses = zip(
        *(pretrained.get(n, (None, np.zeros(0))) for n in jobs), strict=True
    )
    seconds = [_task(j, Stage.DIAGNOSIS, j.variant.label, j.config.epochs) for j in jobs.values()]
    params, losses = zip(
        *trainer.fit(seconds, [f"{n}-cnn" for n in jobs], bodies, watch), strict=True
    )
    watch.journal.note({})
    embedded = trainer.embed(params, seconds[0].classes)
    for i, ((name, job), (scores, features)) in enumerate(zip(jobs.items(), embedded, strict=True)):
        for stage, weights in zip(fits.STAGES, (bodies[i], params[i]), strict=True):
            if weights is not None:
                checkpoints.save(fits.weights(workdir, name, job) / stage, weights)
        arrays = {
            "scores": scores,
            "features": features,
            "vendor": vendor_losses[i],
            "cnn": losses[i],
        }
        write_arrays(fits.outputs(workdir, name), arrays)
        for stage in ("vendor", "cnn"):
            watch.journal.forget(f"{name}-{stage}")
        watch.journal.note({})


def _train_alike(jobs: Mapping[str, Job], left: Sequence[str], workdir: Path, watch: Watch) -> None:
    variant = jobs[left[0]].variant
    vendor, vendors = inputs.encode(variant.cases.table.vendor)
    longest = max(max(job.config.epochs, job.config.pretrain_epochs) for job in jobs.values())
    images = inputs.load(variant.cases, devices.memory(variant.config.memory_gb).host)
    outputs = max(len(variant.cases.classes), len(vendors))
    trainer = CnnTrainer(images, replace(variant.config, epochs=longest), outputs, len(jobs))
    for start in range(0, len(left), trainer.live):
        _train(
            trainer,
            {n: jobs[n] for n in left[start : start + trainer.live]},
            vendor,
            workdir,
            watch,
        )


def fit(study: Study, workdir: Path, console: Console) -> list[Described]:
    """One for each job. Jobs that differ only in later stages share theirs."""
    jobs = distinct(study.jobs, IMAGE)
    left = {name: job for name, job in jobs.items() if not fits.outputs(workdir, name).exists()}
    work = sum(job.config.epochs + vendor_epochs(job) for job in left.values())
    with console.tally("CNN", work) as progress:
        watch = Watch(Journal(workdir / PROGRESS), progress)
        for group in alike(jobs, COMPILED):
            if names := [name for name in group if name in left]:
                _train_alike(group, names, workdir, watch)
    found = {}
    for name in jobs:
        saved = read_arrays(fits.outputs(workdir, name))
        losses = {stage: saved[stage] for stage in ("vendor", "cnn")}
        found[name] = Described(Scored(saved["scores"], losses), saved["features"])
    return [found[job.name(IMAGE)] for job in study.jobs]


def apply(model: Model, cases: Cases) -> list[Described]:
    """New scans, through each replica's network."""
    params = model.checkpoints("cnn")
    config = replace(model.config, batch_size=min(model.config.batch_size, len(cases.table)))
    images = inputs.load(cases, devices.memory(config.memory_gb).host)
    trainer = CnnTrainer(images, config, head_size(params[0]), len(params))
    return [Described(Scored(s), f) for s, f in trainer.embed(params, len(model.classes))]
