"""Scores a finished workdir of format 3 afresh from its stored predictions.

Its `auc` ranked the scores of different folds' models together, and its positive class may have
been the healthy one. Its own results stay in a folder of their own.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ctgcn.evaluation.analysis import fold_numbers
from ctgcn.evaluation.bootstrap import Scoring
from ctgcn.evaluation.splits import Splitting
from ctgcn.reporting import store
from ctgcn.study import scoring
from ctgcn.study.storage import checksums, format3
from ctgcn.study.storage.workdir import OUTPUTS, read_record

REPLACED = ("config.json", "metrics.json", "analysis.json", "patients.csv", "training.csv")
REDRAWN = ("report.html", "figures", "tables")
REMARK = (
    "This workdir was written by ctgcn 0.3.0. Its stored predictions were scored afresh, and its "
    f"earlier results are in {format3.ORIGINALS}/."
)
LEVELLED = (
    "Its GCN levelled each vendor's scores, which can turn a vendor's class mix into AUC. Trust "
    "the site AUC alone, or train again with --reuse."
)


def indexed_by_scan(rows: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    """predictions.csv, indexed as scans.csv is. Scans that share an id are taken in order."""
    keys = pd.MultiIndex.from_arrays(
        [scans.id, scans.label, scans.groupby(["id", "label"]).cumcount()]
    )
    # Shuffled labels are not the scan's own.
    own = rows.method == rows.method.iloc[0]
    turn = rows.groupby(["method", "seed"]).cumcount()
    label = pd.Series(rows.label[own].to_numpy(), [rows.seed[own], turn[own]])
    label = label.reindex(pd.MultiIndex.from_arrays([rows.seed, turn])).to_numpy()
    occurrence = rows.assign(label=label).groupby(["method", "seed", "id", "label"]).cumcount()
    return rows.set_axis(keys.get_indexer(pd.MultiIndex.from_arrays([rows.id, label, occurrence])))


def _set_aside(folder: Path) -> Path:
    """Copies the originals, whole or not at all, so that an interrupted rescoring starts again."""
    kept, part = folder / format3.ORIGINALS, folder / ".originals"
    if not kept.exists():
        format3.require_whole(folder, read_record(folder)["classes"])
        part.mkdir(exist_ok=True)
        for path in filter(Path.exists, (folder / name for name in (*REPLACED, *REDRAWN))):
            if path.is_dir():
                shutil.copytree(path, part / path.name, dirs_exist_ok=True)
            else:
                shutil.copyfile(path, part / path.name)
        part.rename(kept)
    return kept


def rescore(
    folder: Path,
    positive: str | None = None,
    columns: pd.DataFrame | None = None,
    description: Mapping[str, Any] | None = None,
) -> None:
    """Without the cohort's `columns`, results are broken down by vendor and hospital alone."""
    if format3.is_rescored(folder):
        return
    kept = _set_aside(folder)
    record, old = store.read_json(kept / "config.json"), store.read_json(kept / "analysis.json")
    positive, classes, settings = (
        positive or format3.positive(record),
        record["classes"],
        record["settings"],
    )
    scans, rows = (store.read_csv(folder / f"{name}.csv") for name in ("scans", "predictions"))
    rows = indexed_by_scan(rows, scans)
    if (rows.index < 0).any():
        raise store.damaged(folder / "scans.csv")
    levelled = settings.get("gcn_start") == "levelled" and rows.method.str.startswith("gcn").any()
    more = {name: old[name] for name in ("screening", "screened_classes", "devices")} | {
        "remarks": [*old["remarks"], f"{REMARK} {LEVELLED}" if levelled else REMARK],
        "description": description or {"design": format3.NO_DESCRIPTION},
    }
    site = Splitting(split=settings.get("split", "patient")).held_out_site
    how = Scoring(classes.index(positive), settings["specificity"])
    columns = scans[["vendor", "hospital"]] if columns is None else columns
    scoring.evaluate(folder, scans, columns, rows[rows.label != ""], classes, how, site, more)
    if (kept / "training.csv").exists():  # a fold's name may be a record number
        losses = store.read_csv(kept / "training.csv")
        store.write_csv(folder / "training.csv", losses.assign(fold=fold_numbers(losses.fold)))
    settings |= {"positive": positive} if "positive" in settings else {}
    store.write_json(folder / "config.json", record | {"positive": positive})
    (folder / "report.html").unlink(missing_ok=True)
    for name in REDRAWN[1:]:
        shutil.rmtree(folder / name, ignore_errors=True)
    checksums.write(folder, OUTPUTS)
