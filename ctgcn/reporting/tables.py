"""The report's tables, as rows under a header. A cell may be a value with its interval."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Rows = Sequence[Sequence[Any]]
MAIN = ("auc", "accuracy", "sensitivity", "specificity", "precision", "f1")
MORE = ("balanced_accuracy", "ppv", "npv", "pr_auc", "sensitivity_at_specificity", "brier")
BRIEF = MAIN[:4]
TITLES = {
    **{name: name.upper() for name in ("auc", "f1", "ppv", "npv")},
    "pr_auc": "PR AUC",
    "brier": "Brier score",
}
ABSENT = "n/a"
# Where a figure does not exist.
NO_INTERVAL = dict.fromkeys(("value", "low", "high"))
LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line's end, these would be read as its options
    "*": "{*}",
}


def title(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " "))


def text(cell: Any) -> str:
    if isinstance(cell, Mapping):
        if cell["value"] is None:
            return ABSENT
        if cell.get("signed"):
            return "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**cell)
        return "{value:.3f} ({low:.3f}-{high:.3f})".format(**cell)
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)


def as_text(rows: Rows) -> list[list[str]]:
    return [list(map(text, row)) for row in rows]


def as_frame(rows: Rows) -> pd.DataFrame:
    """Numbers stay numbers, and an interval takes three columns."""
    header, *body = rows
    ends = {"": "value", " low": "low", " high": "high"}
    split = [bool(body) and isinstance(cell, Mapping) for cell in (body or [header])[0]]
    names = [
        f"{name}{end}"
        for name, s in zip(header, split, strict=True)
        for end in (ends if s else [""])
    ]
    cells = [
        [
            v
            for cell, s in zip(row, split, strict=True)
            for v in ([cell[k] for k in ends.values()] if s else [cell])
        ]
        for row in body
    ]
    return pd.DataFrame(cells, columns=names)


def as_latex(rows: Rows) -> str:
    """A tabular for the booktabs package."""
    header, *body = (
        " & ".join(re.sub(".", lambda m: LATEX.get(m[0], m[0]), " ".join(c.split())) for c in row)
        + r" \\"
        for row in as_text(rows)
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )


def _cells(found: Mapping[str, Any], names: Sequence[str], **marks: bool) -> list[Any]:
    return [found.get(name, NO_INTERVAL) | marks for name in names]


def metrics_rows(metrics: Mapping[str, Any], names: Sequence[str]) -> Rows:
    rows = [[method, *_cells(found, names)] for method, found in metrics.items()]
    return [["method", *map(title, names)], *rows]


def difference_rows(differences: Sequence[Mapping[str, Any]]) -> Rows:
    rows = [
        [d["method"], d["against"], *_cells(d["metrics"], BRIEF, signed=True)] for d in differences
    ]
    return [["method", "minus", *map(title, BRIEF)], *rows]


def spread_rows(spread: Mapping[str, Any]) -> Rows:
    parts = ("mean", "sd", "least", "most")
    rows = [
        [method, title(name), *(found[name][part] for part in parts)]
        for method, found in spread.items()
        for name in BRIEF[:2]
        if name in found
    ]
    return [["method", "metric", "mean", "deviation", "least", "most"], *rows]


def subgroup_rows(subgroups: Sequence[Mapping[str, Any]]) -> Rows:
    names = ("by", "level", "scans", "patients", "method")
    rows = [[*(row[name] for name in names), *_cells(row["metrics"], BRIEF)] for row in subgroups]
    return [["by", "group", *names[2:], *map(title, BRIEF)], *rows]


def error_rows(errors: Sequence[Mapping[str, Any]]) -> Rows:
    names = ("scan", "label", "predicted", "probability")
    return [names, *([row[name] for name in names] for row in errors)]


def screening_rows(screened: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> Rows:
    each = list(classes) if len(classes) > 2 else []
    rows = [
        [row["column"], row["kind"], row["auc"], *row["by_class"][: len(each)]] for row in screened
    ]
    return [["column", "read as", "AUC alone", *each], *rows]


def filtering_rows(filtering: pd.DataFrame) -> Rows:
    features = list(filtering.filter(like="feature "))
    rows = [
        [
            cluster,
            stage,
            len(part),
            *(f"{part[f].mean():.2f} ± {part[f].std(ddof=0):.2f}" for f in features),
        ]
        for cluster, both in filtering.groupby("cluster")
        for stage, part in both.groupby("stage", sort=False)
    ]
    return [["cluster", "stage", "scans", *features], *rows]


def finding(analysis: Mapping[str, Any]) -> list[str]:
    """Whether the main method beats its baseline, if both were run."""
    main = (d for d in analysis.get("differences", []) if d["method"] == analysis.get("headline"))
    found = next(main, None)
    if not found or "auc" not in found["metrics"]:
        return []
    gap, names = found["metrics"]["auc"], (found["method"], found["against"])
    verdict = (
        "is better than"
        if gap["low"] > 0
        else "is worse than"
        if gap["high"] < 0
        else "cannot be told from"
    )
    size = text(gap | {"signed": True})
    return [f"{names[0]} {verdict} {names[1]}: the paired difference in AUC is {size}."]
