"""What every cross-validation shares: plan, claim the workdir, train, report."""

import shutil
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from ctgcn.config import Config
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.scans.files import AnyPath
from ctgcn.pipelines import fits, results
from ctgcn.pipelines.following import claim_together, copy_from_leader
from ctgcn.pipelines.model import write_index
from ctgcn.pipelines.plan import Prepare, Study, make_plan
from ctgcn.pipelines.workdir import PROGRESS, as_begun
from ctgcn.reporting import cohort as description
from ctgcn.reporting.console import Console
from ctgcn.training import hosts

Train = Callable[[Study, Path, Console], results.Outcome]
# What a run needs of an earlier attempt, and what a Result is read from.
UNFINISHED = [f"{PROGRESS}/*.npz", "fits/*/outputs.npz"]
FINISHED = ["metrics.json", "predictions.csv", "splits.csv"]


def run(
    experiment: str,
    cohort: Cohort,
    config: Config,
    workdir: AnyPath | None,
    console: Console,
    prepare: Prepare,
    train: Train,
    reuse: AnyPath | None = None,
) -> results.Result:
    """`train` is not called if the run has finished before."""
    console = console if hosts.leads() else Console(quiet=True)
    study = make_plan(experiment, cohort, as_begun(config, experiment, workdir), prepare, console)
    # These are slow to load, and a mistake in the input should not wait for them.
    from ctgcn.pipelines import scoring
    from ctgcn.training import devices

    reusable = fits.reusable(reuse, study) if reuse and hosts.leads() else {}
    cases, summary = study.cases, description.summarise(study.cases)
    description.announce(cases, summary, console)
    two = len(cases.classes) == 2
    console.say(
        f"The positive class is {study.config.positive}." if two else "Metrics are macro averages."
    )
    for remark in study.record["remarks"]:
        console.say(remark)
    with claim_together(workdir, cohort.name, study.record) as folder:
        copy_from_leader(folder, FINISHED[:1])
        if results.is_finished(folder):
            console.say("This run has finished before; its results follow.")
        else:
            if any(any(folder.glob(pattern)) for pattern in UNFINISHED):
                console.say("An earlier attempt was interrupted; this one goes on from it.")
            description.save(cases, summary, folder)
            fits.adopt(reusable, study, folder, console)
            copy_from_leader(folder, UNFINISHED)
            outcome: results.Outcome = [{} for _ in study.jobs]
            devices.start()
            if study.config.methods != ("metadata",):
                # Replicas already fill the cores, and BLAS threads that share one crawl.
                with threadpool_limits(1, "blas"):
                    outcome = train(study, folder, console)
            if hosts.leads():
                write_index(folder, study)
                scoring.save_study(folder, study, outcome)
        copy_from_leader(folder, FINISHED)
        shutil.rmtree(folder / PROGRESS, ignore_errors=True)
        return results.present(folder, console) if hosts.leads() else results.read(folder)
