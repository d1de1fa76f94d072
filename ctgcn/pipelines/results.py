"""The last stage of a study: from each replica's scores to the workdir's tables and report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctgcn.evaluation.metrics import Intervals, intervals
from ctgcn.evaluation.splits import Replica
from ctgcn.pipelines.inputs import encode
from ctgcn.reporting import store
from ctgcn.reporting.console import Console, metrics_rows
from ctgcn.reporting.report import write_study_report


class Outcome(NamedTuple):
    """One entry for each replica."""

    scores: Mapping[str, Sequence[np.ndarray]]  # by method: probabilities for every scan
    losses: Mapping[str, Sequence[np.ndarray]]  # by stage: the loss of every epoch


@dataclass(frozen=True)
class Result:
    workdir: Path
    metrics: dict[str, Intervals]
    predictions: pd.DataFrame
    splits: pd.DataFrame


def is_finished(workdir: Path) -> bool:
    return (workdir / "metrics.json").exists()


def pool(replicas: Sequence[Replica], values: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
    """For each seed, every scan's value from the fold that held it out."""
    pooled: dict[int, np.ndarray] = {}
    for replica, value in zip(replicas, values, strict=True):
        pooled.setdefault(replica.seed, np.empty_like(value))[replica.held_out] = value[
            replica.held_out
        ]
    return pooled


def save_results(
    workdir: Path, scans: pd.DataFrame, replicas: Sequence[Replica], outcome: Outcome, positive: str
) -> None:
    label, classes = encode(scans.label)
    folds = pool(replicas, [np.full(len(scans), replica.fold, object) for replica in replicas])
    splits = {seed: scans[["id", "patient"]].assign(seed=seed, fold=f) for seed, f in folds.items()}
    predictions, metrics = [], {}
    for method, scores in outcome.scores.items():
        pooled = pool(replicas, [np.asarray(p, float) for p in scores])
        metrics[method] = intervals(
            label, list(pooled.values()), scans.group, classes.index(positive)
        )
        for seed, p in pooled.items():
            predicted = np.array(classes)[p.argmax(1)]
            rows = splits[seed].assign(method=method, label=scans.label, predicted=predicted)
            predictions.append(rows.join(pd.DataFrame(p, columns=classes).add_prefix("p_")))
    losses = [
        (stage, replica.seed, replica.fold, epoch, float(loss))
        for stage, curves in outcome.losses.items()
        for replica, curve in zip(replicas, curves, strict=True)
        for epoch, loss in enumerate(curve, 1)
    ]
    columns = ["stage", "seed", "fold", "epoch", "loss"]
    store.write_csv(workdir / "training.csv", pd.DataFrame(losses, columns=columns))
    store.write_csv(workdir / "splits.csv", pd.concat(splits.values()))
    store.write_csv(workdir / "predictions.csv", pd.concat(predictions))
    store.write_json(workdir / "metrics.json", metrics)  # last: it marks the run as finished


def present(workdir: Path, synthetic: bool, console: Console) -> Result:
    metrics = store.read_json(workdir / "metrics.json")
    title = "SYNTHETIC held-out results" if synthetic else "Held-out results"
    console.say(f"\n{title}, with 95% patient-level intervals. For research, not diagnosis.")
    console.table(metrics_rows(metrics))
    if not (workdir / "report.html").exists():
        write_study_report(workdir)
    console.say(f"Report: {workdir / 'report.html'}")
    tables = (store.read_csv(workdir / name) for name in ("predictions.csv", "splits.csv"))
    return Result(workdir, metrics, *tables)
