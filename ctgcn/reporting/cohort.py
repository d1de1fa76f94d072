"""Describes a cohort: tables that stay local, and a summary that is safe to share."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.columns import real_spacing
from ctgcn.data.cohorts.entry import NOT_PICKED
from ctgcn.data.cohorts.listing.discover import MASK
from ctgcn.reporting import store
from ctgcn.reporting.console import Console, Rows

# Of the scans left out for one reason; a note counts them all.
MOST_NAMED = 5


def _counts(table: pd.DataFrame) -> Rows:
    places = [table[name].replace("", "unknown") for name in ("vendor", "hospital")]
    counts = pd.crosstab(places, table.label.replace("", "unlabelled"))
    rows = [[*place, *map(int, row)] for place, row in counts.iterrows()]
    return [["vendor", "hospital", *counts.columns], *rows, ["all", "", *map(int, counts.sum())]]


def _geometry(table: pd.DataFrame) -> Rows:
    shape, spacing = np.array(list(table["shape"])), real_spacing(table)
    measures, known = {"voxels": shape}, table.has_spacing.to_numpy(bool)
    if known.any():
        measures |= {"spacing (mm)": spacing[known], "extent (mm)": (shape * spacing)[known]}
    if (shape[:, 2] == 1).all():  # 2D images have no spacing here
        measures = {"pixels": shape[:, :2]}
    rows = [
        [
            name,
            *(" x ".join(f"{v:.4g}" for v in q) for q in np.quantile(values, [0, 0.5, 1], axis=0)),
        ]
        for name, values in measures.items()
    ]
    return [["", "least", "median", "most"], *rows]


def summarise(cases: Cases) -> dict[str, Any]:
    """Without paths or ids: a scan is named by its number in the cohort."""
    table = cases.table
    return {
        "synthetic": cases.cohort.synthetic,
        "scans": len(table),
        "patients": len(set(table.get("patient", []))),
        "classes": dict(
            sorted(Counter(name or "unlabelled" for name in table.get("label", [])).items())
        ),
        "counts": _counts(table) if len(table) else [],
        "geometry": _geometry(table) if "spacing" in table else [],
        "warnings": checks.warnings(cases),
        "notes": checks.notes(cases),
        "unusable": [[p.number, p.entry.label, p.error.cause] for p in cases.problems],
        "duplicates": [
            [table.at[row, column] for row in pair for column in ("number", "label")]
            for pair in cases.duplicates
        ],
    }


def announce(cases: Cases, summary: dict[str, Any], console: Console) -> None:
    made = "cohort" if cases.cohort.name == "arrays" else "phantom cohort"
    kind = f"SYNTHETIC {made}" if summary["synthetic"] else "Cohort"
    scans, patients = (
        checks.count(summary["scans"], "scan"),
        checks.count(summary["patients"], "patient"),
    )
    classes = ", ".join(f"{number} {name}" for name, number in summary["classes"].items())
    console.say(f"{kind}: {scans} of {patients} ({classes or 'none is usable'}).")
    for warning in summary["warnings"]:
        console.say(f"WARNING: {warning}")
    for note in summary["notes"]:
        console.say(note)
    for line in checks.problem_lines(cases):
        console.say(f"Unusable: {line}")
    shown = Counter[str]()
    for name, why in cases.cohort.left_out:
        shown[why] += 1
        if why not in (NOT_PICKED, MASK) and shown[why] <= MOST_NAMED:
            console.say(f"Left out: {name}: {why}")


def save(cases: Cases, summary: dict[str, Any], workdir: Path) -> None:
    """Writes scans.csv, excluded.csv and cohort.json."""
    table = cases.table
    columns = ["number", "id", "patient", "group", "label", "vendor", "hospital", "hounsfield"]
    scans = table.reindex(columns=[*columns, "format", "value_scale"])
    for name in ("shape", "spacing") if "spacing" in table else ():
        scans[name] = [" x ".join(f"{v:g}" for v in values) for values in table[name]]
    if "spacing" in table:
        scans["spacing"] = scans.spacing.where(table.has_spacing.astype(bool), "")
    if len(table):
        originals = {copy: table.id.iloc[first] for first, copy in reversed(cases.duplicates)}
        scans["duplicate_of"] = [originals.get(row, "") for row in range(len(table))]
        scans["notes"] = ["; ".join(notes) for notes in table.notes]
    store.write_csv(workdir / "scans.csv", scans)
    excluded = [(str(p.number), p.entry.id, str(p.error)) for p in cases.problems]
    excluded += [("", name, why) for name, why in cases.cohort.left_out]
    store.write_csv(
        workdir / "excluded.csv", pd.DataFrame(excluded, columns=["number", "id", "reason"])
    )
    store.write_json(workdir / "cohort.json", summary)
