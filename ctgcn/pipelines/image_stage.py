"""The image network, for every job: name the vendor, transfer the weights, learn the diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctgcn.config import IMAGE
from ctgcn.data.cohorts.cases import Cases
from ctgcn.pipelines import blurring, fits, inputs, linear_stage
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Job, Study, alike, distinct, vendor_epochs
from ctgcn.pipelines.results import Described, Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, devices
from ctgcn.training.cnn import CnnTrainer, Task, head_size
from ctgcn.training.journal import Journal, read_arrays, write_arrays
from ctgcn.training.linear import fit_linear
from ctgcn.training.loop import Params, Stage
from ctgcn.training.turns import Watch

# The rest are values in one compiled program.
COMPILED = [name for name in IMAGE if name not in ("epochs", "pretrain_epochs", "learning_rate")]
NO_LOSSES = np.zeros(0)


def make_task(job: Job, stage: Stage, target: np.ndarray, epochs: int) -> Task:
    key = job.key(stage)
    classes = (
        len(job.prior)
        if stage == Stage.DIAGNOSIS
        else len(set(job.variant.cases.table.vendor) - {""})
    )
    return Task(key, target, classes, epochs, np.float32(job.config.learning_rate))


def first_weights(trainer: CnnTrainer) -> Params | None:
    """Pretrained weights; None for a random start."""
    if trainer.config.weights in (None, "random"):
        return None
    from ctgcn.training.pretrained import load_pretrained  # slow to load

    return load_pretrained(trainer.config.backbone, trainer.config.weights, trainer.shapes)


def _save(
    workdir: Path, name: str, job: Job, weights: Mapping[str, Any], **outputs: np.ndarray
) -> None:
    for stage, tree in weights.items():
        if tree is not None:
            checkpoints.save(fits.weights(workdir, name, job) / stage, tree)
    write_arrays(fits.outputs(workdir, name), {"vendor": NO_LOSSES, "cnn": NO_LOSSES} | outputs)


def _train(
    trainer: CnnTrainer,
    start: Params | None,
    jobs: Mapping[str, Job],
    copied: np.ndarray,
    workdir: Path,
    watch: Watch,
) -> None:
    """`copied` is the row that each image past the cohort's own is a blurred copy of."""
    vendor = inputs.encode(next(iter(jobs.values())).variant.cases.table.vendor)[0]
    firsts = {
        name: make_task(
            job,
            Stage.VENDOR,
            np.append(job.replica.target(vendor), np.full_like(copied, -1)),
            epochs,
        )
        for name, job in jobs.items()
        if (epochs := vendor_epochs(job))
    }
    found = trainer.fit(
        list(firsts.values()), [f"{n}-vendor" for n in firsts], [start] * len(firsts), watch
    )
    pretrained = dict(zip(firsts, found, strict=True))
    bodies = [pretrained[name][0] if name in pretrained else start for name in jobs]
    seconds = [
        make_task(j, Stage.DIAGNOSIS, blurring.target(j, copied), j.config.epochs)
        for j in jobs.values()
    ]
    trained = trainer.fit(seconds, [f"{name}-cnn" for name in jobs], bodies, watch)
    params = [weights for weights, _ in trained]
    embedded = trainer.embed(params, seconds[0].classes, len(vendor))
    for i, ((name, job), (scores, features)) in enumerate(zip(jobs.items(), embedded, strict=True)):
        scores, shift = blurring.corrected(scores, job)
        body, vendor_losses = pretrained.get(name, (None, NO_LOSSES))
        weights, losses = (
            {"pretrained": body, "cnn": blurring.shifted(params[i], shift)},
            {"vendor": vendor_losses, "cnn": trained[i][1]},
        )
        _save(workdir, name, job, weights, scores=scores, features=features, **losses)
        for stage in losses:
            watch.journal.forget(f"{name}-{stage}")
        watch.journal.note({})


def _freeze(
    trainer: CnnTrainer, jobs: Mapping[str, Job], left: Sequence[str], workdir: Path, watch: Watch
) -> None:
    """The features are computed once for all folds. Each fold fits a linear head to them."""
    params = trainer.start(np.zeros(2, np.uint32), first_weights(trainer))
    if any(job.variant.is_main for job in jobs.values()):
        checkpoints.save(workdir / "model" / "backbone", params)
    if not left:
        return
    patient = jobs[left[0]].variant.cases.table.group.to_numpy(int)
    features = next(trainer.embed([params], 2))[1]
    heads = devices.on_cores(
        lambda n: fit_linear(features, jobs[n].target, patient, len(jobs[n].prior)), left
    )
    for name, (head, scores) in zip(left, heads, strict=True):
        _save(
            workdir, name, jobs[name], {"linear": head._asdict()}, scores=scores, features=features
        )
        watch.progress(_work(jobs[name]))


def _work(job: Job) -> int:
    return 1 if job.config.tuning == "frozen" else job.config.epochs + vendor_epochs(job)


def _fit_alike(jobs: Mapping[str, Job], left: Sequence[str], workdir: Path, watch: Watch) -> None:
    config, cases, *_ = next(iter(jobs.values())).variant
    frozen = config.tuning == "frozen"
    if not left and not frozen:
        return
    longest = max(max(job.config.epochs, job.config.pretrain_epochs) for job in jobs.values())
    copied = blurring.rows(jobs.values())
    images = inputs.load(
        cases, devices.memory(config.memory_gb).host, blurring.copies(cases, copied), len(copied)
    )
    outputs = max(len(cases.classes), len(set(cases.table.vendor) - {""}))
    trainer = CnnTrainer(
        images, replace(config, epochs=longest), outputs, devices.count() if frozen else len(jobs)
    )
    if frozen:
        return _freeze(trainer, jobs, left, workdir, watch)
    start = first_weights(trainer)
    for first in range(0, len(left), trainer.live):
        _train(
            trainer,
            start,
            {n: jobs[n] for n in left[first : first + trainer.live]},
            copied,
            workdir,
            watch,
        )


def fit(study: Study, workdir: Path, console: Console) -> list[Described]:
    """One for each job. Jobs that differ only in later stages share theirs."""
    jobs = distinct(study.jobs, IMAGE)
    left = [name for name in jobs if not fits.outputs(workdir, name).exists()]
    with console.tally("CNN", sum(_work(jobs[name]) for name in left)) as progress:
        watch = Watch(Journal(workdir / PROGRESS), progress)
        for group in alike(jobs, COMPILED):
            _fit_alike(group, [name for name in group if name in left], workdir, watch)
    found = {}
    for name in jobs:
        saved = read_arrays(fits.outputs(workdir, name))
        losses = {stage: saved[stage] for stage in ("vendor", "cnn")}
        found[name] = Described(Scored(saved["scores"], losses), saved["features"])
    return [found[job.name(IMAGE)] for job in study.jobs]


def apply(model: Model, cases: Cases) -> list[Described]:
    """New scans, through each replica's network."""
    params = model.networks()
    config = replace(model.config, batch_size=min(model.config.batch_size, len(cases.table)))
    images = inputs.load(cases, devices.memory(config.memory_gb).host)
    trainer = CnnTrainer(images, config, head_size(params[0]), len(params) * len(images))
    found = [Described(Scored(s), f) for s, f in trainer.embed(params, len(model.classes))]
    return linear_stage.apply(model, found[0].features) if config.tuning == "frozen" else found
