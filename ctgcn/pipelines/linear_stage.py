"""A linear model for each job, on features that no setting changes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Job, Study, distinct
from ctgcn.pipelines.results import Described, Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, devices
from ctgcn.training.journal import Journal
from ctgcn.training.linear import Linear, fit_linear


def fit(study: Study, features: np.ndarray, workdir: Path, console: Console) -> list[Described]:
    patient = study.cases.table.group.to_numpy(int)
    jobs, journal, found = distinct(study.jobs, ()), Journal(workdir / PROGRESS), {}

    def compute(job: Job) -> dict[str, Any]:
        model, scores = fit_linear(features, job.target, patient, len(job.prior))
        return model._asdict() | {"scores": scores}

    def fitted(name: str) -> dict[str, Any]:
        return dict(journal.once(f"{name}-linear", partial(compute, jobs[name])))

    with console.tally("Linear", len(jobs)) as progress:
        for (name, job), arrays in zip(jobs.items(), devices.on_cores(fitted, jobs), strict=True):
            found[name] = Described(Scored(arrays.pop("scores")), features)
            if job.variant.is_main:
                checkpoints.save(workdir / "model" / job.replica.name / "linear", arrays)
            progress(1)
    return [found[job.name(())] for job in study.jobs]


def apply(model: Model, features: np.ndarray) -> list[Described]:
    # The features are filled in here, since a reduction of format 3 cannot do so itself.
    fits = (Linear(**saved) for saved in model.checkpoints("linear"))
    return [Described(Scored(fit.probabilities(features)), fit.fill(features)) for fit in fits]
