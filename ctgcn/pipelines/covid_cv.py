"""The main job: scans -> vendor pre-training -> 3D-CNN -> feature selection -> population GCN."""

import os
from pathlib import Path

from ctgcn.config import Config
from ctgcn.data.entry import Cohort
from ctgcn.evaluation.baseline import metadata_scores
from ctgcn.pipelines import inputs, study
from ctgcn.pipelines.results import Outcome, Result
from ctgcn.reporting.console import Console


def _train(plan: study.Study, folder: Path, console: Console) -> Outcome:
    # JAX loads only now, so a mistake in the input is answered without waiting for it.
    from ctgcn.pipelines import model, networks

    scans, replicas, config = plan.cases.table, plan.replicas, plan.config
    scores, losses = {}, {}
    if {"cnn", "gcn"} & set(config.methods):
        volumes = inputs.load_volumes(plan.cases, config.shape or ())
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
    model.write_index(folder, plan.record, scans, replicas)
    return Outcome({method: scores[method] for method in config.methods}, losses)


def covid_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Result:
    """Cross-validates the method on a cohort, and writes the workdir.

    A workdir that already holds this run, finished, is read instead.

    Raises:
        InputError: before any training, if the cohort, settings or workdir will not do.
    """
    return study.run("covid_cv", cohort, config or Config(), workdir, Console(quiet), _train)
