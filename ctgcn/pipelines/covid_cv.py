"""The main job: scans -> vendor pre-training -> 3D-CNN -> feature selection -> population GCN."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from ctgcn.config import Config
from ctgcn.data import checks
from ctgcn.data.cases import Cases
from ctgcn.data.entry import Cohort
from ctgcn.data.names import positive_class
from ctgcn.evaluation.baseline import metadata_scores
from ctgcn.evaluation.splits import Replica, make_replicas
from ctgcn.pipelines import inputs, model, networks, results
from ctgcn.pipelines.workdir import claim, describe_run
from ctgcn.reporting import cohort as description
from ctgcn.reporting.console import Console


def _remarks(scans: pd.DataFrame, replicas: Sequence[Replica], config: Config) -> list[str]:
    skipped = sum(not networks.vendor_epochs(scans, replica, config) for replica in replicas)
    if not skipped or config.methods == ("metadata",):
        return []
    if not config.pretrain_epochs:
        return ["Vendor pre-training is skipped, as asked."]
    where = "" if skipped == len(replicas) else f" in {skipped} of {len(replicas)} folds"
    return [f"Vendor pre-training is skipped{where}: the training scans have one vendor, or none."]


def _train(
    cases: Cases, replicas: Sequence[Replica], config: Config, folder: Path, console: Console
) -> results.Outcome:
    scans, scores, losses = cases.table, {}, {}
    if {"cnn", "gcn"} & set(config.methods):
        volumes = inputs.load_volumes(cases, config.shape or ())
        cnns = networks.fit_cnns(scans, volumes, replicas, config, folder, console)
        scores["cnn"] = [fit.scores for fit in cnns]
        losses["vendor"] = [fit.vendor_losses for fit in cnns]
        losses["cnn"] = [fit.losses for fit in cnns]
    if "gcn" in config.methods:
        gcns = networks.fit_gcns(scans, cnns, replicas, config, folder, console)
        scores["gcn"], losses["gcn"] = [fit.scores for fit in gcns], [fit.losses for fit in gcns]
    if "metadata" in config.methods:
        label, columns = inputs.encode(scans.label)[0], scans[["vendor", "hospital"]]
        scores["metadata"] = [metadata_scores(columns, r.target(label)) for r in replicas]
    return results.Outcome({method: scores[method] for method in config.methods}, losses)


def covid_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> results.Result:
    """Cross-validates the method on a cohort, and writes the workdir.

    A workdir that already holds this run, finished, is read instead.

    Raises:
        InputError: before any training, if the cohort, settings or workdir will not do.
    """
    config, console = config or Config(), Console(quiet)
    # What the labels alone can show is said before any time goes into reading.
    positive_class(checks.require_classes(entry.label for entry in cohort.entries), config.positive)
    shape = inputs.input_shape(cohort, config, console)
    cases = inputs.read_volumes(cohort, shape, console)
    checks.require_trainable(cases)
    replicas = make_replicas(cases.table, config, given=cohort.entries[0].fold is not None)
    positive = positive_class(cases.classes, config.positive)
    config = replace(
        config, shape=shape, positive=positive, folds=max(r.number for r in replicas) + 1
    )

    summary, remarks = description.summarise(cases), _remarks(cases.table, replicas, config)
    description.announce(cases, summary, console)
    two = len(cases.classes) == 2
    console.say(f"The positive class is {positive}." if two else "Metrics are macro averages.")
    for remark in remarks:
        console.say(remark)

    run = describe_run("covid_cv", asdict(config), cases)
    run |= {"classes": cases.classes, "positive": positive, "remarks": remarks}
    with claim(workdir, cohort.name, run) as folder:
        if results.is_finished(folder):
            console.say("This run has finished before; its results follow.")
        else:
            description.save(cases, summary, folder)
            (folder / "model").mkdir(exist_ok=True)
            outcome = _train(cases, replicas, config, folder / "model", console)
            model.write_index(folder / "model", run, cases.table, replicas)
            results.save_results(folder, cases.table, replicas, outcome, positive)
        return results.present(folder, cohort.synthetic, console)
