"""report.html: one self-contained page, without paths or ids."""

import base64
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctgcn.reporting import canvas, figures, pictures, store, summary, tables
from ctgcn.reporting.tables import Rows
from ctgcn.spelling import spell

MOST_LISTED_SCANS = 200


def _render(
    workdir: Path, template: str, draw: Callable[[], dict[str, Figure]], listed: Mapping[str, Rows]
) -> None:
    saved = {
        name: store.read(workdir / f"{name}.json")
        for name in ("cohort", "config", "metrics", "analysis")
    }
    drawn, listed = {}, {name: rows for name, rows in listed.items() if len(rows) > 1}
    # A name in a script that the font lacks is boxes in the PNG, but whole in the page and SVG.
    with canvas.style(), warnings.catch_warnings(action="ignore", category=UserWarning):
        for name, figure in draw().items():
            path = workdir / "figures" / f"{name}.png"
            canvas.save(figure, path, saved["config"]["synthetic"])
            png = base64.b64encode(path.read_bytes()).decode()
            drawn[name] = {"png": png, "width": round(96 * figure.get_figwidth())}
    for name, rows in listed.items():
        (workdir / "tables").mkdir(exist_ok=True)
        store.write_csv(workdir / "tables" / f"{name}.csv", tables.as_frame(rows))
        note = "% Synthetic phantom data\n" * saved["config"]["synthetic"]
        store.write_text(workdir / "tables" / f"{name}.tex", note + tables.as_latex(rows))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ctgcn.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"cell": tables.text, "spell": spell}
    page = pages.get_template(template).render(
        saved,
        pictures=drawn,
        tables=listed,
        finding=summary.finding(saved["config"], saved["metrics"], saved["analysis"]),
    )
    store.write_text(workdir / "report.html", page)


def _scan_rows(workdir: Path, predictions: pd.DataFrame) -> Rows:
    """New scans' scores, each under its number."""
    scans = store.read_csv(workdir / "scans.csv")
    number = dict(zip(scans.id[::-1], scans.number[::-1], strict=True))
    rows = predictions.assign(id=predictions.id.map(number)).rename(columns={"id": "scan"})
    rows = rows[rows.scan.isin(rows.scan.unique()[:MOST_LISTED_SCANS])].sort_values(
        "scan", kind="stable"
    )
    rows = rows.drop(
        columns=["patient", "seed", "fold", *["label"] * bool((rows.label == "").all())]
    )
    return [list(rows), *rows.to_numpy().tolist()]


def _captions(workdir: Path, predictions: pd.DataFrame, numbers: Iterable[int]) -> dict[int, str]:
    """Each scan's label, if it has one, and what the first method made of it."""
    ids = store.read_csv(workdir / "scans.csv").set_index("number").id
    first, found = predictions.drop_duplicates("id").set_index("id"), {}
    regions = store.read(workdir / "regions.csv")
    indices = dict(zip(regions.id, regions.emphysema_index, strict=True)) if len(regions) else {}
    for number in numbers:
        row = first.loc[ids[number]] if ids[number] in first.index else None
        called = "" if row is None else f"{row.predicted} {row[f'p_{row.predicted}']:.2f}"
        label = "" if row is None or not row.label else f": {row.label}"
        index = f", {indices[ids[number]]:.0%} below -950 HU" if ids[number] in indices else ""
        found[number] = f"scan {number}{label}\n{called}{index}"
    return found


def _sheet(
    saved: Mapping[int, np.ndarray], titles: Mapping[int, str], side: float, across: int
) -> Figure:
    return pictures.sheet([[p] for p in saved.values()], [titles[n] for n in saved], side, across)


def write_study_report(workdir: Path) -> None:
    """For a cross-validation, and for `predict`."""
    config, metrics, analysis = (
        store.read(workdir / f"{n}.json") for n in ("config", "metrics", "analysis")
    )
    predictions, losses, filtering = (
        store.read(workdir / f"{n}.csv") for n in ("predictions", "training", "filtering")
    )
    errors, swept = analysis.get("errors", []), config["settings"].get("sweep", [])

    def draw() -> dict[str, Figure]:
        found: dict[str, Figure] = {}
        main = predictions[~predictions.method.str.contains("@") & (predictions.label != "")]
        if main.label.nunique() > 1:
            ranked = "auc" in metrics[analysis["headline"]]
            found |= figures.curves(main, config["classes"], config["positive"], ranked)
        if len(main):
            found["confusion"] = figures.confusion(main, config["classes"])
        if 4 < len(metrics) <= 80:
            found["bars"] = figures.bars(metrics, config)
        if len(swept) == 1 and any(f"@{swept[0][0]}=" in name for name in metrics):
            found["sweep"] = figures.sweep(metrics, *swept[0])
        if len(losses):
            found["training"] = figures.training(losses[~losses.stage.str.contains("@")])
        if len(filtering):
            found |= {
                "filtering": figures.filtered_features(filtering),
                "tsne": figures.embedding(filtering),
            }
        if saved := store.read_pictures(workdir, "errors"):
            titles = {
                e["scan"]: "scan {scan}: {label}\n{predicted} {probability:.2f}".format(**e)
                for e in errors
            }
            found["errors"] = _sheet(saved, titles, 1.25, 8)
        for name in ("saliency", "regions"):
            if saved := store.read_pictures(workdir, name):
                found[name] = _sheet(
                    saved, _captions(workdir, main if len(main) else predictions, saved), 2.4, 4
                )
        return found

    listed = {
        "metrics": tables.main_rows(metrics, analysis, config),
        "own_metrics": tables.metrics_rows(metrics, analysis.get("own_metrics", []), config),
        "classes": tables.class_rows(analysis.get("by_class", [])),
        "sites": tables.site_rows(analysis, config),
        "within": tables.within_rows(analysis.get("within", [])),
        "folds": tables.fold_rows(analysis, config) if config["experiment"] != "predict" else [],
        "more_metrics": tables.metrics_rows(metrics, tables.MORE, config),
        "patients": tables.main_rows(analysis.get("by_patient", {}), analysis, config),
        "differences": tables.difference_rows(analysis, config),
        "seeds": tables.spread_rows(analysis.get("spread", {})),
        "subgroups": tables.subgroup_rows(analysis.get("subgroups", []), config),
        "errors": tables.error_rows(errors),
        "screening": tables.screening_rows(
            analysis.get("screening", []), analysis.get("screened_classes", [])
        ),
        "filtering": tables.filtering_rows(filtering) if len(filtering) else [],
        "scores": _scan_rows(workdir, predictions) if config["experiment"] == "predict" else [],
        "cohort": store.read(workdir / "cohort.json")["counts"],
    }
    _render(workdir, "study.html", draw, listed)


def write_inspection_report(
    workdir: Path, volumes: list[Any], titles: list[str], flat: bool
) -> None:
    cohort = store.read(workdir / "cohort.json")

    def draw() -> dict[str, Figure]:
        found = {"contact_sheet": pictures.contact_sheet(volumes, titles, flat)} if volumes else {}
        return found | (
            {"screening": figures.screening(cohort["screening"])} if cohort["screening"] else {}
        )

    screening = tables.screening_rows(cohort["screening"], list(cohort["classes"]))
    _render(workdir, "inspection.html", draw, {"screening": screening, "cohort": cohort["counts"]})


def write_comparison_report(workdir: Path) -> None:
    config, metrics, analysis = (
        store.read(workdir / f"{n}.json") for n in ("config", "metrics", "analysis")
    )
    listed = {
        "differences": tables.difference_rows(analysis, config),
        "metrics": tables.main_rows(metrics, analysis, config),
    }
    _render(
        workdir,
        "comparison.html",
        lambda: {"bars": figures.bars(dict(list(metrics.items())[:80]), config)},
        listed,
    )
