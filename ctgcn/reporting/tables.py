"""The report's tables, as rows under a header. A cell may be a value with its interval."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Rows = Sequence[Sequence[Any]]
Saved = Mapping[str, Any]  # a JSON file of the workdir, or a part of one
MAIN = ("auc", "accuracy", "sensitivity", "specificity", "precision", "f1")
MORE = ("balanced_accuracy", "ppv", "npv", "pr_auc", "sensitivity_at_specificity", "brier")
BRIEF = MAIN[:4]
OF_A_CLASS = (*MAIN[2:], *MORE[1:5])
TITLES = {
    **{name: name.upper() for name in ("auc", "f1", "ppv", "npv")},
    "site_auc": "site AUC",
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


def titles(names: Sequence[str], config: Saved) -> list[str]:
    """A metric that depends on which class is positive says which."""
    whose = config["positive"] if len(config["classes"]) == 2 else "macro"
    return [title(name) + f" ({whose})" * (name in OF_A_CLASS) for name in names]


def _with_site_auc(names: Sequence[str], analysis: Saved) -> list[str]:
    return [names[0], *["site_auc"] * (analysis.get("sites", 1) > 1), *names[1:]]


def metrics_rows(metrics: Saved, names: Sequence[str], config: Saved) -> Rows:
    rows = [[method, *_cells(found, names)] for method, found in metrics.items() if names]
    return [["method", *titles(names, config)], *rows]


def main_rows(metrics: Saved, analysis: Saved, config: Saved) -> Rows:
    return metrics_rows(metrics, _with_site_auc(MAIN, analysis), config)


def difference_rows(analysis: Saved, config: Saved) -> Rows:
    names = _with_site_auc(BRIEF, analysis) + analysis.get("own_metrics", [])
    rows = [
        [one["method"], one["against"], one["verdict"], *_cells(one["metrics"], names, signed=True)]
        for one in analysis.get("differences", [])
    ]
    return [["method", "minus", "verdict", *titles(names, config)], *rows]


def class_rows(by_class: Sequence[Saved]) -> Rows:
    names = ("auc", "sensitivity", "specificity", "precision")
    rows = [[row["class"], row["method"], *_cells(row["metrics"], names)] for row in by_class]
    return [["class", "method", *map(title, names)], *rows]


def site_rows(analysis: Saved, config: Saved) -> Rows:
    """Each held-out site's results, under a split by site."""
    site = analysis.get("held_out_site")
    rows = [
        [row["level"], row["scans"], row["method"], *_cells(row["metrics"], BRIEF)]
        for row in analysis.get("subgroups", [])
        if row["by"] == site
    ]
    return [[site, "scans", "method", *titles(BRIEF, config)], *rows]


def within_rows(within: Sequence[Saved]) -> Rows:
    rows = [[r["column"], r["class"], r["method"], r["auc"] or NO_INTERVAL] for r in within]
    return [["column", "class", "method", "AUC within its groups"], *rows]


def fold_rows(analysis: Saved, config: Saved) -> Rows:
    """Each fold's results, and the share of a GCN's correction that it kept."""
    place, names = ("method", "seed", "fold"), _with_site_auc(BRIEF, analysis)
    kept = {tuple(map(row.get, place)): row["kept"] for row in analysis.get("corrections", [])}
    rows = [
        [*map(row.get, (*place, "scans")), *(row["metrics"].get(name, ABSENT) for name in names)]
        + [kept.get(tuple(map(row.get, place)), "")] * bool(kept)
        for row in analysis.get("folds", [])
    ]
    return [[*place, "scans", *titles(names, config), *["correction kept"] * bool(kept)], *rows]


def spread_rows(spread: Mapping[str, Any]) -> Rows:
    parts = ("mean", "sd", "least", "most")
    rows = [
        [method, title(name), *(found[name][part] for part in parts)]
        for method, found in spread.items()
        for name in BRIEF[:2]
        if name in found
    ]
    return [["method", "metric", "mean", "deviation", "least", "most"], *rows]


def subgroup_rows(subgroups: Sequence[Saved], config: Saved) -> Rows:
    names = ("by", "level", "scans", "patients", "method")
    rows = [[*(row[name] for name in names), *_cells(row["metrics"], BRIEF)] for row in subgroups]
    return [["by", "group", *names[2:], *titles(BRIEF, config)], *rows]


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
