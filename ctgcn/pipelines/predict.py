"""`predict`: scores new patients with the ensemble of a study's fold models."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.config import SALIENCY_MAPS
from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.cohort import open_cohort
from ctgcn.data.cohorts.columns import known_columns, with_features
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.images import as_images
from ctgcn.data.cohorts.labels import with_one_spelling
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError, listing
from ctgcn.pipelines import inputs, results
from ctgcn.pipelines.model import Model, open_model
from ctgcn.pipelines.predictions import prediction_rows, save_predictions
from ctgcn.pipelines.results import Result, Scored
from ctgcn.pipelines.workdir import claim, describe_run, digest
from ctgcn.presets import EXPERIMENTS
from ctgcn.reporting import cohort as description
from ctgcn.reporting import store
from ctgcn.reporting.console import Console

SEEN = "the model was trained on this patient or image"
PRINTED_SCANS = 20


def _cohort(model: Model, data: Cohort | AnyPath, options: dict[str, Any]) -> Cohort:
    regions = model.index["experiment"] == "copd_cv"
    if model.config.methods == ("metadata",) or (regions and "gcn" not in model.config.methods):
        methods = ",".join(model.config.methods)
        raise InputError(f"{model.folder} holds no network: it was run with --methods={methods}.")
    if model.index["experiment"] == "graph_cv":
        options = options | {"features": options.get("features") or data}
    options = options | {
        "known_classes": model.classes,
        "known_features": model.index["features"],
        "regions": regions and bool(model.index["features"]),
    }
    cohort = data if isinstance(data, Cohort) else open_cohort(data, **options)
    cohort = with_one_spelling(cohort, model.classes)
    if foreign := {entry.label for entry in cohort.entries} - {"", *model.classes}:
        raise InputError(
            f"The model knows the classes {', '.join(model.classes)}, but not "
            f"{', '.join(sorted(foreign)[:10])}. Rename or pick them with --classes."
        )
    if model.index["features"] and cohort.feature_names:
        model.feature_order(cohort.feature_names)
    return cohort if model.config.steps is None else as_images(cohort, model.config.slices)


def _set_aside(model: Model, cases: Cases) -> tuple[Cases, np.ndarray, list[str]]:
    """The scans to report, and warnings. A labelled scan that the model has seen is left out."""
    seen, scans = model.has_seen(cases), cases.table
    refused, warnings = seen & (scans.label != "").to_numpy(), []
    if refused.any() and refused.sum() == (scans.label != "").sum():
        raise InputError(
            "The model was trained on the patient or image of every labelled scan, so they cannot "
            f"validate it:{listing(scans.id[refused], 5)}\nIf these are other people with the same "
            "ids, give them other ids in a manifest's patient column."
        )
    if refused.any():
        left_out = (*cases.cohort.left_out, *((name, SEEN) for name in scans.id[refused]))
        cases = replace(cases, cohort=replace(cases.cohort, left_out=left_out))
        warnings.append(
            f"Not scored or counted, because {SEEN}: {checks.count(refused.sum(), 'scan')}."
        )
    if (seen & ~refused).any():
        warnings.append(
            f"For {checks.count((seen & ~refused).sum(), 'scan')}, {SEEN}: its score is too good."
        )
    if model.index["synthetic"] and not cases.cohort.synthetic:
        warnings.append(
            "The model was trained on synthetic phantoms: its scores mean nothing here."
        )
    if "hounsfield" in scans and (
        odd := (~scans.hounsfield.isin(model.index.get("hounsfield", [True, False]))).sum()
    ):
        warnings.append(
            f"The values of {checks.count(odd, 'scan')} are not on the training scans' scale."
        )
    return cases, ~refused, warnings


def _ensemble(replicas: Sequence[Scored]) -> Scored:
    """The mean probabilities. A scan is marked if no replica could place it in its graph."""
    marks = [one.fallback for one in replicas if one.fallback is not None]
    return Scored(
        np.mean([one.scores for one in replicas], 0), {}, np.all(marks, 0) if marks else None
    )


def _print_scores(rows: pd.DataFrame, synthetic: bool, console: Console) -> None:
    shown = rows[rows.index.isin(rows.index.unique()[:PRINTED_SCANS])].sort_index(kind="stable")
    unmarked = ["fallback"] * bool((shown.fallback == "").all())
    shown = shown.drop(columns=["patient", "seed", "fold", "label", *unmarked]).round(3)
    console.say(f"\n{'SYNTHETIC scores' if synthetic else 'Scores'}. For research, not diagnosis.")
    console.table([list(shown), *shown.to_numpy().tolist()])
    if len(shown) < len(rows):
        console.say("predictions.csv has the rest.")


def _save_scores(
    experiment: Any,
    model: Model,
    cases: Cases,
    columns: pd.DataFrame,
    reported: np.ndarray,
    saliency: int,
    folder: Path,
) -> tuple[pd.DataFrame, list[str]]:
    """Writes predictions.csv and the maps. Returns its rows, and remarks."""
    from ctgcn.training import devices  # slow to load

    devices.start()
    prior, scans, tables = np.mean(list(map(model.prior, model.replicas)), 0), cases.table, []
    for method, replicas in experiment.score(model, cases, columns).items():
        cells = {
            "seed": model.config.seed,
            "fold": "ensemble",
            "method": method,
            "label": scans.label,
        }
        tables.append(
            prediction_rows(scans, model.classes, _ensemble(replicas), prior, **cells)[reported]
        )
    rows, drawn = (
        pd.concat(tables),
        np.flatnonzero(reported)[: saliency if cases.preparation else 0].tolist(),
    )
    remarks = save_predictions(folder, rows)
    if hasattr(experiment, "explain"):
        experiment.explain(model, cases, tables[0].predicted, drawn, folder)
    if drawn:
        more = f" of the first {len(drawn)} (--saliency=N draws more)"
        more = more if len(drawn) < reported.sum() else ""
        remarks.append(f"saliency/ has the maps{more}, named by the numbers in scans.csv.")
    return rows, remarks


def predict(
    model: AnyPath,
    data: Cohort | AnyPath,
    workdir: AnyPath | None = None,
    quiet: bool = False,
    saliency: int = SALIENCY_MAPS,
    **options: Any,
) -> Result:
    """Scores one scan, a folder or a manifest. With labels it is an external validation.

    Args:
        model: a study's workdir, or the model folder from it.
        data: the scans, or a cohort. `options` are those of `open_cohort`.
        saliency: for how many of the first scans to draw and save a map.
    """
    saved, console = open_model(model), Console(quiet)
    experiment = import_module(f"ctgcn.pipelines.{EXPERIMENTS[saved.index['experiment']].module}")
    cohort, tabular = _cohort(saved, data, options), bool(saved.index["features"])
    cases = inputs.read(cohort, None if tabular else experiment.prepare(saved.config), console)
    checks.require_usable(cases)
    cases, reported, warnings = _set_aside(saved, cases)
    columns, summary = known_columns(cases), description.summarise(cases)
    columns = with_features(columns, cases, (*saved.config.clusters, *saved.config.phenotypes))
    summary["warnings"] += warnings
    description.announce(cases, summary, console)

    settings = {
        "model": digest(saved.index["salt"])[:16],
        "saliency": saliency,
        "specificity": saved.config.specificity,
    }
    record: dict[str, Any] = describe_run("predict", settings, cases, columns) | {
        **{name: saved.index[name] for name in ("classes", "positive")},
        "synthetic": cohort.synthetic or saved.index["synthetic"],
        "model": {name: saved.index[name] for name in ("experiment", "settings", "versions")}
        | {"replicas": len(saved.replicas), "scans": saved.size},
        "remarks": [],
    }
    with claim(workdir, cohort.name if cohort.entries[0].row else "scans", record) as folder:
        if not results.is_finished(folder):
            description.save(cases, summary, folder)
            rows, remarks = _save_scores(
                experiment, saved, cases, columns, reported, saliency, folder
            )
            if (labelled := rows[rows.label != ""]).empty:
                store.write_json(folder / "analysis.json", {"remarks": remarks})
                _print_scores(rows, record["synthetic"], console)
            else:
                from ctgcn.pipelines.scoring import save_evaluation  # slow to load

                save_evaluation(folder, cases, columns, labelled, record, remarks)
        return results.present(folder, console)
