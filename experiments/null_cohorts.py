"""Whether the headline AUC and the verdicts are right where the truth is known.

    python -m experiments.null_cohorts [RUNS]

Each cohort is generated: sites differ in size, class mix and the features' mean. Without signal,
the AUC must be near 0.5 and hardly any method may be called better than another. With signal, the
AUC must be the sites' own mean, and its interval must cover the fitted models' true AUC.
"""

import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice, product
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import norm

import ctgcn
from ctgcn.models.classical.linear import Linear

SCANS, FEATURES = 240, 10
SITES = (2, 3, 6)
DESIGNS: dict[str, dict[str, Any]] = {
    "patient": {},
    "hospital": {"split": "hospital"},
    "vendor": {"split": "vendor"},
    "column": {"split": "column"},
    "holdout": {"holdout": (2, 0, 1)},
}


def draw(rng: np.random.Generator, sites: int, signal: float, offset: float) -> ctgcn.Cohort:
    """`signal` moves the ill scans' first feature, and `offset` each site's features."""
    shares = np.linspace(1, 2, sites).cumsum()
    site = np.searchsorted(shares / shares[-1], (np.arange(SCANS) + 0.5) / SCANS)
    ill = rng.random(SCANS) < rng.permutation(np.linspace(0.15, 0.85, sites))[site]
    x = rng.normal(size=(SCANS, FEATURES)) + offset * rng.normal(size=(sites, FEATURES))[site]
    x[:, 0] += signal * ill
    table = {
        "label": np.where(ill, "ill", "healthy"),
        "hospital": site,
        "vendor": np.array(["GE", "Siemens", "Philips"])[site % 3],
        "split": np.where(np.arange(SCANS) % 3, "train", "test"),
    }
    return ctgcn.cohort_from_arrays(x, table, synthetic=True)


def study(cohort: ctgcn.Cohort, folder: str, **settings: Any) -> ctgcn.Result:
    with mock.patch("ctgcn.reporting.report.write_study_report"):  # it takes longer than the study
        return ctgcn.graph_cv(cohort, ctgcn.Config(**settings), folder, quiet=True)


def without_signal(runs: int, offset: float, recipe: str = "best") -> Iterator[dict[str, Any]]:
    for run, (sites, design) in enumerate(islice(cycle(product(SITES, DESIGNS)), runs)):
        cohort = draw(np.random.default_rng(run), sites, 0, offset)
        settings = {"methods": ("linear", "gcn", "metadata"), "recipe": recipe, "gcn_epochs": 50}
        with tempfile.TemporaryDirectory() as folder:
            found = study(cohort, folder, **settings, **DESIGNS[design])
        verdicts = {one["method"]: one["verdict"] for one in found.analysis["differences"]}
        yield {
            "design": design,
            "linear auc": found.metrics["linear"]["auc"]["value"],
            "gcn auc": found.metrics["gcn"]["auc"]["value"],
            "gcn site_auc": found.metrics["gcn"]["site_auc"]["value"],
            "gcn better": verdicts["gcn"] == "better",
            "gcn worse": verdicts["gcn"] == "worse",
            "metadata better": verdicts["metadata"] == "better",
        }


def true_auc(found: ctgcn.Result, folder: str, signal: float) -> float:
    """Of the fitted models within a site, from their weights at the features' medians."""
    aucs, weights = [], []
    fits = ctgcn.load_model(folder)["replicas"].values()
    for fit, (_, rows) in zip(fits, found.predictions.groupby("fold"), strict=True):
        model = Linear(**{name: fit["linear"][name] for name in Linear._fields})
        slope = model.slopes() @ [-1, 1]
        aucs.append(norm.cdf(signal * slope[0] / (np.linalg.norm(slope) or 1) / 2**0.5))
        ill = rows.label == "ill"
        weights.append(ill.sum() * (~ill).sum() / len(ill))
    return float(np.average(aucs, weights=weights))


def with_signal(runs: int, signal: float = 1.0) -> Iterator[dict[str, Any]]:
    for run, sites in enumerate(islice(cycle(SITES), runs)):
        cohort = draw(np.random.default_rng([run, 1]), sites, signal, 0.5)
        with tempfile.TemporaryDirectory() as folder:
            found = study(cohort, folder, methods=("linear",), split="hospital")
            truth, auc = true_auc(found, folder, signal), found.metrics["linear"]["auc"]
        own = (row["metrics"] for row in found.analysis["subgroups"] if row["by"] == "hospital")
        mean = np.mean([metrics["auc"]["value"] for metrics in own if "auc" in metrics])
        yield {
            "sites": sites,
            "auc": auc["value"],
            "gap to the sites' mean": abs(auc["value"] - mean),
            "covers": auc["low"] <= truth <= auc["high"],
        }


def _show(title: str, rows: Iterator[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows)
    table = table.set_index(table.columns[0]).astype(float)
    means = pd.concat([table.groupby(level=0).mean(), table.mean().to_frame("all").T])
    print(f"\nSYNTHETIC: {title}, {len(table)} cohorts\n{means.round(3).to_string()}", flush=True)


def main(runs: int = 150) -> None:
    ctgcn.configure_jax()
    _show("no signal, features that say nothing of the site", without_signal(runs, 0))
    _show("no signal, features that tell the site", without_signal(runs, 1))
    _show("no signal, --recipe=paper", without_signal(runs, 0, "paper"))
    _show("signal, hospitals held out", with_signal(2 * runs))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
