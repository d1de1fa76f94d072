"""What a pipeline returns, and how a finished workdir is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctgcn.evaluation.metrics import Intervals
from ctgcn.reporting import store, tables
from ctgcn.reporting.console import Console


class Scored(NamedTuple):
    """What one method made of every scan."""

    scores: np.ndarray
    losses: Mapping[str, np.ndarray] = {}  # by stage: the loss of every epoch
    fallback: np.ndarray | None = None  # the scans whose scores are another method's


class Described(NamedTuple):
    """Every scan as a first model sees it. The graph starts from this."""

    scored: Scored
    features: np.ndarray


# For each job of a study, by method.
Outcome = Sequence[Mapping[str, Scored]]


@dataclass(frozen=True)
class Result:
    workdir: Path
    metrics: dict[str, Intervals]
    predictions: pd.DataFrame
    splits: pd.DataFrame
    analysis: dict[str, Any] = field(default_factory=dict)


def is_finished(workdir: Path) -> bool:
    return (workdir / "metrics.json").exists()


def read(workdir: Path) -> Result:
    """What a workdir does not have is empty."""
    metrics: Any
    analysis: Any
    metrics, analysis = (
        store.read_json(path) if path.exists() else {}
        for path in (workdir / "metrics.json", workdir / "analysis.json")
    )
    predictions, splits = (
        store.read_csv(path) if path.exists() else pd.DataFrame()
        for path in (workdir / "predictions.csv", workdir / "splits.csv")
    )
    return Result(workdir, metrics, predictions, splits, analysis)


def present(workdir: Path, console: Console) -> Result:
    result, record = read(workdir), store.read_json(workdir / "config.json")
    if result.metrics:
        kind = "external validation" if record["experiment"] == "predict" else "held-out results"
        title = f"SYNTHETIC {kind}" if record["synthetic"] else kind.capitalize()
        console.say(f"\n{title}, with 95% patient-level intervals. For research, not diagnosis.")
        console.table(tables.as_text(tables.metrics_rows(result.metrics, tables.MAIN)))
    for line in tables.finding(result.analysis) + result.analysis.get("remarks", []):
        console.say(line)
    for warning in result.analysis.get("warnings", []):
        console.say(f"WARNING: {warning}")
    if not (workdir / "report.html").exists():
        from ctgcn.reporting.report import write_study_report  # slow to load

        write_study_report(workdir)
    console.say(f"Report: {workdir / 'report.html'}")
    return result
