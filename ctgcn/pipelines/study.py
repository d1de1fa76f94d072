"""What every cross-validation shares: check, read, split, claim the workdir, train, report."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctgcn.config import Config
from ctgcn.data import checks
from ctgcn.data.cases import Cases
from ctgcn.data.entry import Cohort
from ctgcn.data.names import positive_class
from ctgcn.evaluation.splits import Replica, make_replicas
from ctgcn.pipelines import inputs, results
from ctgcn.pipelines.workdir import claim, describe_run
from ctgcn.reporting import cohort as description
from ctgcn.reporting.console import Console


@dataclass(frozen=True)
class Study:
    """A study that has passed every check, and is ready to train."""

    cases: Cases
    replicas: list[Replica]
    config: Config  # with shape, positive class and number of folds resolved
    record: dict[str, Any]  # the content of config.json


def vendor_epochs(scans: pd.DataFrame, replica: Replica, config: Config) -> int:
    """Zero, unless the fold's training scans come from two known vendors."""
    vendors = set(scans.vendor[~replica.held_out]) - {""}
    return config.pretrain_epochs if len(vendors) > 1 else 0


def _remarks(scans: pd.DataFrame, replicas: list[Replica], config: Config) -> list[str]:
    skipped = sum(not vendor_epochs(scans, replica, config) for replica in replicas)
    if not skipped or config.methods == ("metadata",):
        return []
    if not config.pretrain_epochs:
        return ["Vendor pre-training is skipped, as asked."]
    where = "" if skipped == len(replicas) else f" in {skipped} of {len(replicas)} folds"
    return [f"Vendor pre-training is skipped{where}: the training scans have one vendor, or none."]


def _plan(experiment: str, cohort: Cohort, config: Config, console: Console) -> Study:
    # What the labels alone can show is said before any time goes into reading.
    positive_class(checks.require_classes(entry.label for entry in cohort.entries), config.positive)
    shape = inputs.input_shape(cohort, config, console)
    cases = inputs.read_volumes(cohort, shape, console)
    checks.require_trainable(cases)
    replicas = make_replicas(cases.table, config, given=cohort.entries[0].fold is not None)
    positive = positive_class(cases.classes, config.positive)
    folds = max(replica.number for replica in replicas) + 1
    config = replace(config, shape=shape, positive=positive, folds=folds)
    remarks = _remarks(cases.table, replicas, config)
    record = describe_run(experiment, asdict(config), cases)
    record |= {"classes": cases.classes, "positive": positive, "remarks": remarks}
    return Study(cases, replicas, config, record)


def run(
    experiment: str,
    cohort: Cohort,
    config: Config,
    workdir: str | os.PathLike[str] | None,
    console: Console,
    train: Callable[[Study, Path, Console], results.Outcome],
) -> results.Result:
    """`train` gets the model folder to fill. It is not called if the run has finished before."""
    study = _plan(experiment, cohort, config, console)
    cases, positive = study.cases, study.record["positive"]
    summary = description.summarise(cases)
    description.announce(cases, summary, console)
    two = len(cases.classes) == 2
    console.say(f"The positive class is {positive}." if two else "Metrics are macro averages.")
    for remark in study.record["remarks"]:
        console.say(remark)
    with claim(workdir, cohort.name, study.record) as folder:
        if results.is_finished(folder):
            console.say("This run has finished before; its results follow.")
        else:
            description.save(cases, summary, folder)
            (folder / "model").mkdir(exist_ok=True)
            outcome = train(study, folder / "model", console)
            results.save_results(folder, cases.table, study.replicas, outcome, positive)
        return results.present(folder, cohort.synthetic, console)
