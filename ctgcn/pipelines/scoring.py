"""The last stage: from scores to the workdir's predictions, metrics and analysis."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.columns import acquisition_fields, require_columns, strata
from ctgcn.evaluation.analysis import MODELS, analyse, by_patient, first_of, patient_metrics
from ctgcn.evaluation.baseline import interpret, metadata_scores, screen
from ctgcn.evaluation.metrics import Goal
from ctgcn.evaluation.shortcuts import source_warnings
from ctgcn.pipelines.plan import Study, distinct
from ctgcn.pipelines.predictions import prediction_rows, save_predictions
from ctgcn.pipelines.results import Outcome, Scored
from ctgcn.reporting import store
from ctgcn.training import devices


def save_evaluation(
    workdir: Path,
    cases: Cases,
    columns: pd.DataFrame,
    rows: pd.DataFrame,
    record: dict[str, Any],
    remarks: Sequence[str],
) -> None:
    """`rows` are the labelled predictions, indexed as the cases are."""
    scans, classes = cases.table.loc[rows.index.unique().sort_values()], record["classes"]
    goal = Goal(classes.index(record["positive"]), record["settings"]["specificity"])
    metrics, analysis = analyse(rows, scans, strata(columns).loc[scans.index], classes, goal)
    if scans.patient.duplicated().any():
        patients = by_patient(rows[~rows.method.str.contains("@")])
        store.write_csv(workdir / "patients.csv", patients)
        analysis["by_patient"] = patient_metrics(patients, scans, classes, goal)
    labelled = cases.table[cases.table.label != ""]
    analysis["screening"] = screen(columns.to_dict("list"), labelled)
    analysis["screened_classes"] = sorted(set(labelled.label))
    model = first_of(MODELS, list(metrics))
    analysis["warnings"] = source_warnings(metrics, model, analysis["screening"], labelled)
    analysis["remarks"], analysis["devices"] = list(remarks), devices.describe()
    if picture := cases.preparation and cases.preparation.picture:
        numbers = [error["scan"] for error in analysis["errors"]]
        inputs = cases.volumes(pd.Index(cases.table.number).get_indexer(numbers))
        store.write_pictures(
            workdir, "errors", dict(zip(numbers, map(picture, inputs), strict=True))
        )
    store.write_json(workdir / "analysis.json", analysis)
    store.write_json(workdir / "metrics.json", metrics)  # last: it marks the run as finished


def _metadata(study: Study) -> list[dict[str, Scored]]:
    """The baseline that sees no pixels, for each job."""
    if "metadata" not in study.config.methods:
        return [{} for _ in study.jobs]
    covariates = require_columns(study.columns, study.config.covariates, "covariates")
    names = dict.fromkeys([*acquisition_fields(study.cases), *covariates])
    # A site's code is a name, even where it is a number.
    x = pd.DataFrame(
        {n: interpret(study.columns[n])[1] for n in names}
        | dict(study.columns[["vendor", "hospital"]])
    )
    found = {
        name: Scored(metadata_scores(x, job.target, len(job.prior)))
        for name, job in distinct(study.jobs, ()).items()
    }
    return [{"metadata": found[job.name(())]} for job in study.jobs]


def save_study(workdir: Path, study: Study, outcome: Outcome) -> None:
    scans, classes = study.cases.table, study.record["classes"]
    parts: dict[tuple[str, int], dict[int, pd.DataFrame]] = {}
    losses = {}
    for job, trained, baseline in zip(study.jobs, outcome, _metadata(study), strict=True):
        replica, found = job.replica, {**trained, **baseline}
        for method in study.config.methods:
            suffix = job.variant.suffix(study.depends(method))
            label = np.array(classes)[job.variant.label]
            cells = {
                "seed": replica.seed,
                "fold": replica.fold,
                "method": method + suffix,
                "label": label,
            }
            rows = prediction_rows(scans, classes, found[method], job.prior, **cells)
            parts.setdefault((method + suffix, replica.seed), {})[replica.number] = rows[
                replica.held_out
            ]
        for method, scored in found.items():
            for stage, curve in scored.losses.items():
                name = stage + job.variant.suffix(study.depends(method))
                losses[name, replica.seed, replica.fold] = curve
    order = {name: place for place, (name, _) in reversed(list(enumerate(parts)))}
    tables = [
        pd.concat(parts[key].values()).sort_index()
        for key in sorted(parts, key=lambda k: order[k[0]])
    ]
    rows = pd.concat(tables)
    curves = [
        (*key, epoch, float(loss)) for key in losses for epoch, loss in enumerate(losses[key], 1)
    ]
    training = pd.DataFrame(curves, columns=["stage", "seed", "fold", "epoch", "loss"])
    store.write_csv(workdir / "training.csv", training)
    splits = rows[rows.method == study.config.methods[0]][["id", "patient", "seed", "fold"]]
    store.write_csv(workdir / "splits.csv", splits)
    remarks = save_predictions(workdir, rows)
    if moved := [job.prior for job in study.jobs[: len(study.replicas)] if np.ptp(job.prior)]:
        shares = ", ".join(f"{c} {p:.2f}" for c, p in zip(classes, np.mean(moved, 0), strict=True))
        remarks.append(
            "The classes are imbalanced, so the predicted class is the one whose probability most "
            f"exceeds its share of the fold's training scans (on average {shares})."
        )
    save_evaluation(workdir, study.cases, study.columns, rows, study.record, remarks)
