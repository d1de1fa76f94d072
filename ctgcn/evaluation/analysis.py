"""Everything that a report says of a table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from ctgcn.evaluation.metrics import METRICS, Bootstrap, Calls, Goal, bootstrap, difference
from ctgcn.evaluation.metrics import intervals as with_intervals

# What stands for a study, and what it has to beat: the first of each that was run.
MODELS = ("gcn", "gcn_inductive", "pso_svm", "cnn", "linear", "lightgbm")
BASELINES = ("cnn", "linear", "emphysema", "lightgbm")
MOST_SUBGROUPS = 40
WORST_ERRORS = 8


def first_of(names: Sequence[str], methods: Sequence[str]) -> str | None:
    return next((name for name in names if name in methods), None)


def headline(methods: Sequence[str]) -> str:
    return first_of(MODELS, methods) or methods[0]


def calls_by_seed(rows: pd.DataFrame, classes: Sequence[str]) -> list[Calls]:
    """One method's rows of predictions.csv. Every seed has the same scans in the same order."""
    code = pd.Index(classes).get_indexer
    return [
        Calls(
            code(part.label),
            part[[f"p_{c}" for c in classes]].to_numpy(float),
            code(part.predicted),
        )
        for _, part in rows.groupby("seed")
    ]


def _pairs(methods: Sequence[str]) -> list[tuple[str, str]]:
    """Each method against the baseline, and each variation against the main run."""
    base = first_of(BASELINES, methods)
    pairs = [(name, name.partition("@")[0] if "@" in name else base) for name in methods]
    # Shuffled labels are another question, not another answer to the same one.
    return [(a, b) for a, b in pairs if b and a != b and not a.endswith("@shuffled_labels")]


def _spread(found: Bootstrap) -> dict[str, dict[str, float]]:
    return {
        name: {"mean": v.mean(), "sd": v.std(ddof=1), "least": v.min(), "most": v.max()}
        for name, v in zip(METRICS, found.seeds.T, strict=True)
        if np.isfinite(v).all()
    }


def _subgroups(
    name: str, levels: pd.Series, calls: Mapping[str, list[Calls]], group: np.ndarray, goal: Goal
) -> list[dict[str, Any]]:
    if not (levels != "").any():
        return []
    largest = levels.value_counts().index[:MOST_SUBGROUPS]
    levels = levels.where(levels.isin(largest), "all others").replace("", "unknown")
    found = []
    for level in natsorted(set(levels)) if levels.nunique() > 1 else []:
        rows = (levels == level).to_numpy()
        sizes = {"scans": int(rows.sum()), "patients": len(set(group[rows]))}
        for method, seeds in calls.items():
            part = [Calls(*(values[rows] for values in seed)) for seed in seeds]
            metrics = with_intervals(bootstrap(part, group[rows], goal))
            found.append(
                {"by": name, "level": level, "method": method, **sizes, "metrics": metrics}
            )
    return found


def _errors(seeds: list[Calls], numbers: Sequence[int], classes: Sequence[str]) -> list[Any]:
    """The scans that most seeds get wrong, the most confident first."""
    label, scores = seeds[0].label, np.mean([calls.scores for calls in seeds], 0)
    wrong = np.flatnonzero(np.mean([calls.predicted != label for calls in seeds], 0) >= 0.5)
    found = []
    for row in wrong[np.argsort(scores[wrong, label[wrong]], kind="stable")][:WORST_ERRORS]:
        said = int(
            np.bincount(
                [c.predicted[row] for c in seeds if c.predicted[row] != label[row]]
            ).argmax()
        )
        names = {"label": classes[label[row]], "predicted": classes[said]}
        found.append({"scan": numbers[row], **names, "probability": scores[row, said]})
    return found


def by_patient(predictions: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient and label: the mean probabilities, and the class that most scans got.

    It keeps the index of the patient's first scan.
    """
    keys, scores = ["method", "seed", "patient", "label"], predictions.filter(regex="^p_")
    classes = np.array([name.removeprefix("p_") for name in scores])
    patient = predictions.groupby(keys, sort=False).ngroup().to_numpy()
    mean = scores.groupby(patient).mean().to_numpy()
    votes = (
        pd.DataFrame(predictions.predicted.to_numpy()[:, None] == classes).groupby(patient).sum()
    )
    rows = predictions.drop_duplicates(keys)[["patient", "seed", "fold", "method", "label"]]
    predicted = classes[(votes.to_numpy() + mean).argmax(1)]
    return rows.assign(predicted=predicted, **dict(zip(scores, mean.T, strict=True)))


def patient_metrics(
    rows: pd.DataFrame, scans: pd.DataFrame, classes: Sequence[str], goal: Goal
) -> dict[str, Any]:
    """For the rows that `by_patient` gives."""
    group = scans.group[rows.index.unique()].to_numpy(int)
    methods = rows.groupby("method", sort=False)
    return {
        name: with_intervals(bootstrap(calls_by_seed(own, classes), group, goal))
        for name, own in methods
    }


def analyse(
    predictions: pd.DataFrame,
    scans: pd.DataFrame,
    strata: pd.DataFrame,
    classes: Sequence[str],
    goal: Goal,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """metrics.json and analysis.json. `scans` and `strata` have the scored scans alone."""
    by_method = predictions.groupby("method", sort=False)
    calls = {method: calls_by_seed(rows, classes) for method, rows in by_method}
    methods, group = list(calls), scans.group.to_numpy(int)
    found = {method: bootstrap(seeds, group, goal) for method, seeds in calls.items()}
    main = headline(methods)
    shown = {name: calls[name] for name in (first_of(BASELINES, methods), main) if name}
    analysis = {
        "headline": main,
        "scored": {"scans": len(scans), "patients": len(set(group))},
        "differences": [
            {"method": a, "against": b, "metrics": difference(found[a], found[b])}
            for a, b in _pairs(methods)
        ],
        "spread": {name: _spread(one) for name, one in found.items() if len(one.seeds) > 1},
        "subgroups": [
            row
            for name, levels in strata.items()
            for row in _subgroups(name, levels, shown, group, goal)
        ],
        "errors": _errors(calls[main], list(scans.number), classes),
    }
    return {method: with_intervals(one) for method, one in found.items()}, analysis
