"""The swarm-tuned SVM, on all of a backbone's features."""

from collections.abc import Sequence
from pathlib import Path

from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Study, distinct
from ctgcn.pipelines.results import Described, Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, devices
from ctgcn.training.journal import Journal
from ctgcn.training.swarm import Svm, fit_svm

METHOD = "pso_svm"


def fit(
    study: Study, described: Sequence[Described], workdir: Path, console: Console
) -> list[dict[str, Scored]]:
    if METHOD not in study.config.methods:
        return [{} for _ in study.jobs]
    names = [job.name(study.depends(METHOD)) for job in study.jobs]
    jobs, features = (
        distinct(study.jobs, study.depends(METHOD)),
        dict(zip(names, described, strict=True)),
    )
    journal, patient, found = Journal(workdir / PROGRESS), study.cases.table.group.to_numpy(int), {}

    def fitted(name: str) -> Svm:
        job = jobs[name]
        arguments = features[name].features, job.target, patient, job.replica.seed, len(job.prior)
        return Svm(**journal.once(f"{name}-{METHOD}", lambda: fit_svm(*arguments)._asdict()))

    with console.tally("SVM", len(jobs)) as progress:
        for (name, job), svm in zip(jobs.items(), devices.on_cores(fitted, jobs), strict=True):
            found[name] = Scored(svm.probabilities(features[name].features))
            if job.variant.is_main:
                checkpoints.save(workdir / "model" / job.replica.name / METHOD, svm._asdict())
            progress(1)
    return [{METHOD: found[name]} for name in names]


def apply(model: Model, described: Sequence[Described]) -> dict[str, Sequence[Scored]]:
    if METHOD not in model.config.methods:
        return {}
    pairs = zip(model.checkpoints(METHOD), described, strict=True)
    return {METHOD: [Scored(Svm(**saved).probabilities(one.features)) for saved, one in pairs]}
