"""`compare`: paired differences between two finished workdirs on one cohort."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError
from ctgcn.evaluation.analysis import calls_by_seed, headline
from ctgcn.evaluation.metrics import Bootstrap, Goal, bootstrap, difference, intervals
from ctgcn.pipelines import results
from ctgcn.pipelines.workdir import changed_settings, claim, describe, digest, read_record, upgraded
from ctgcn.reporting import store, tables
from ctgcn.reporting.console import Console


@dataclass(frozen=True)
class Comparison:
    workdir: Path
    differences: list[dict[str, Any]]  # as in analysis.json: the first run minus the second


class _Run(NamedTuple):
    record: dict[str, Any]
    rows: pd.DataFrame  # indexed by id and, where that repeats, its occurrence
    group: pd.Series


def _read(workdir: AnyPath) -> _Run:
    folder = Path(workdir).expanduser()
    record = upgraded(read_record(folder))
    if not results.is_finished(folder) or not (folder / "predictions.csv").exists():
        raise InputError(f"{folder} holds no finished run with labels.")
    rows = results.read(folder).predictions
    rows = rows[(rows.label != "") & ~rows.method.str.endswith("@shuffled_labels")]
    rows = rows.set_index(["id", rows.groupby(["method", "seed", "id"]).cumcount()])
    return _Run(record, rows, store.read_csv(folder / "scans.csv").groupby("id").group.first())


def _common_scans(a: _Run, b: _Run) -> pd.Index:
    if a.record["classes"] != b.record["classes"]:
        raise InputError("The two runs have different classes, so they cannot be compared.")
    first, second = (run.rows.label[~run.rows.index.duplicated()] for run in (a, b))
    common = first.index.intersection(second.index, sort=False)
    if len(common) < min(len(first), len(second)) / 2 or (first[common] != second[common]).any():
        raise InputError("The two runs are not of one cohort: their ids or labels differ.")
    return common


def compare(
    first: AnyPath, second: AnyPath, workdir: AnyPath | None = None, quiet: bool = False
) -> Comparison:
    """Each method that both runs have, and their main methods, on the scans that both scored."""
    a, b, console = _read(first), _read(second), Console(quiet)
    common, classes = _common_scans(a, b), a.record["classes"]
    goal = Goal(classes.index(a.record["positive"]), a.record["settings"]["specificity"])
    group = a.group[common.get_level_values(0)].to_numpy()

    def resampled(run: _Run, method: str) -> Bootstrap:
        rows = run.rows[(run.rows.method == method) & run.rows.index.isin(common)]
        return bootstrap(calls_by_seed(rows, classes, common), group, goal)

    ours, theirs = (list(run.rows.method.unique()) for run in (a, b))
    pairs = dict.fromkeys(
        [(headline(ours), headline(theirs)), *((m, m) for m in ours if m in theirs)]
    )
    found = {f"first {m}": resampled(a, m) for m, _ in pairs} | {
        f"second {m}": resampled(b, m) for _, m in pairs
    }
    named = [(f"first {m}", f"second {n}") for m, n in pairs]
    analysis: dict[str, Any] = {
        "scored": {"scans": len(common), "patients": len(set(group))},
        "differences": [
            {"method": m, "against": n, "metrics": difference(found[m], found[n])} for m, n in named
        ],
        "changed": [
            changed_settings(x.record | {"format": 2}, y.record) for x, y in ((a, b), (b, a))
        ],
        "remarks": [
            f"The {name} run scored {extra} more scans, which are left out."
            for name, run in (("first", a), ("second", b))
            if (extra := run.rows.index.nunique() - len(common))
        ],
    }
    metrics = {name: intervals(one) for name, one in found.items()}
    synthetic = a.record["synthetic"] or b.record["synthetic"]
    record = describe(
        "compare", {"specificity": goal.specificity}, digest([metrics, analysis]), synthetic
    )
    with claim(workdir, "runs", record) as folder:
        from ctgcn.reporting.report import write_comparison_report  # slow to load

        store.write_json(folder / "analysis.json", analysis)
        store.write_json(folder / "metrics.json", metrics)
        write_comparison_report(folder)
        title = "SYNTHETIC. " * synthetic + f"First minus second, on {len(common)} scans"
        console.say(f"{title}, with 95% paired patient-level intervals.")
        console.table(tables.as_text(tables.difference_rows(analysis["differences"])))
        for remark in analysis["remarks"]:
            console.say(remark)
        console.say(f"Report: {folder / 'report.html'}")
        return Comparison(folder, analysis["differences"])
