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


def calls_by_seed(rows: pd.DataFrame, classes: Sequence[str], scored: pd.Index) -> list[Calls]:
    """One method's rows of predictions.csv. Under --holdout, each seed has some of `scored`."""
    code = pd.Index(classes).get_indexer
    return [
        Calls(
            code(part.label),
            part[[f"p_{c}" for c in classes]].to_numpy(float),
            code(part.predicted),
            slice(None) if part.index.equals(scored) else scored.get_indexer(part.index),
        )
        for _, part in rows.groupby("seed")
    ]


def _within(seeds: Sequence[Calls], chosen: np.ndarray) -> list[Calls]:
    """The calls on the `chosen` scans alone, of the seeds that scored any."""
    place, found = np.cumsum(chosen) - 1, []
    for label, scores, predicted, rows in seeds:
        if (own := chosen[rows]).any():
            found.append(Calls(label[own], scores[own], predicted[own], place[rows][own]))
    return found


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
            metrics = with_intervals(bootstrap(_within(seeds, rows), group[rows], goal))
            found.append(
                {"by": name, "level": level, "method": method, **sizes, "metrics": metrics}
            )
    return found


def _errors(seeds: list[Calls], numbers: Sequence[int], classes: Sequence[str]) -> list[Any]:
    """The scans that most seeds get wrong, the most confident first."""
    label, (scores, votes) = np.zeros(len(numbers), int), np.zeros((2, len(numbers), len(classes)))
    for calls in seeds:
        label[calls.rows] = calls.label
        scores[calls.rows] += calls.scores
        votes[calls.rows] += np.eye(len(classes))[calls.predicted]
    scores /= votes.sum(1, keepdims=True)
    mistaken = votes * (np.arange(len(classes)) != label[:, None])
    wrong, found = np.flatnonzero(2 * mistaken.sum(1) >= votes.sum(1)), []
    for row in wrong[np.argsort(scores[wrong, label[wrong]], kind="stable")][:WORST_ERRORS]:
        said = mistaken[row].argmax()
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
    scored, methods = rows.index.unique(), rows.groupby("method", sort=False)
    group = scans.group[scored].to_numpy(int)
    return {
        name: with_intervals(bootstrap(calls_by_seed(own, classes, scored), group, goal))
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
    calls = {method: calls_by_seed(rows, classes, scans.index) for method, rows in by_method}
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
