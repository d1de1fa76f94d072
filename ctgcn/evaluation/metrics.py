"""The one metrics table, with patient-level bootstrap intervals."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

METRICS = (
    *("auc", "accuracy", "sensitivity", "specificity", "precision", "f1"),
    *("balanced_accuracy", "ppv", "npv", "pr_auc", "sensitivity_at_specificity", "brier"),
)
RESAMPLES = 2000
CHUNK_WEIGHTS = 2**18
Z = 1.959964

Intervals = dict[str, dict[str, float]]


class Calls(NamedTuple):
    """One seed's held-out predictions of one method."""

    label: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    rows: Any = slice(None)  # its scans among all that any seed scored


class Goal(NamedTuple):
    positive: int
    specificity: float


class Bootstrap(NamedTuple):
    """Each of METRICS. NaN stands for a figure that does not exist."""

    seeds: np.ndarray  # (seeds, metrics)
    resampled: np.ndarray  # (metrics, resamples), averaged over the seeds
    patients: np.ndarray  # (metrics,): how many each rests on


def _curve(truth: np.ndarray, score: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The true and the false positives at each threshold, from the highest down."""
    order = np.argsort(-score)
    ends = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    # Each class is summed over its own scans alone, which halves the work.
    totals = []
    for member in (truth[order], ~truth[order]):
        summed = np.zeros((member.sum() + 1, len(weights)), weights.dtype)
        np.cumsum(weights.T[order[member]], 0, out=summed[1:])
        totals.append(summed[np.append(0, member.cumsum()[ends])])
    return totals


def _area(hits: np.ndarray, alarms: np.ndarray) -> np.ndarray:
    doubled = np.einsum("tw,tw->w", hits[1:] + hits[:-1], np.diff(alarms, axis=0))
    return doubled / (2 * hits[-1] * alarms[-1])


def auc(truth: np.ndarray, score: np.ndarray) -> float:
    """The chance that a positive outscores a negative; a tie is half."""
    return float(_area(*_curve(truth, score, np.ones((1, len(truth)))))[0])


def roc(truth: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    true, false = (part[:, 0] for part in _curve(truth, score, np.ones((1, len(truth)))))
    return false / false[-1], true / true[-1]


def precision_recall(truth: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Recall, then precision."""
    true, false = (part[1:, 0] for part in _curve(truth, score, np.ones((1, len(truth)))))
    return true / true[-1], true / (true + false)


def calibration(truth: np.ndarray, score: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean score and the share of positives, in bins between the scores' quantiles."""
    place = np.searchsorted(np.quantile(score, np.linspace(0, 1, bins + 1)[1:-1]), score)
    sizes = np.bincount(place)
    said, seen = (
        np.bincount(place, values)[sizes > 0] / sizes[sizes > 0] for values in (score, truth)
    )
    return said, seen


def _scored_classes(calls: Calls, goal: Goal) -> Sequence[int]:
    return [goal.positive] if calls.scores.shape[1] == 2 else np.unique(calls.label).tolist()


def weighted_metrics(calls: Calls, goal: Goal, weights: np.ndarray) -> np.ndarray:
    """(METRICS, rows of weights): of the positive class among two, else the macro average.

    The precision of a class that is never predicted is 0, as in scikit-learn. Its PPV is NaN.
    """
    label, scores, predicted, _ = calls
    total, each = weights.sum(1), []
    errors = (scores - np.eye(scores.shape[1])[label]) ** 2
    brier = errors[:, goal.positive] if scores.shape[1] == 2 else errors.sum(1) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        for index in _scored_classes(calls, goal):
            truth, called = label == index, predicted == index
            counted = np.column_stack([truth & called, truth, called, predicted == label, brier])
            hits, real, said, right, squares = (weights @ counted.astype(weights.dtype)).T
            cleared, (true, false) = (
                total - real - said + hits,
                _curve(truth, scores[:, index], weights),
            )
            both = np.where((real > 0) & (real < total), 1, np.nan)
            precise = true[1:] / np.maximum(true[1:] + false[1:], 1)
            allowed = (false <= (1 - goal.specificity) * false[-1] + 1e-3).sum(0) - 1
            found = {
                "auc": _area(true, false),
                "accuracy": right / total,
                "sensitivity": hits / real,
                "specificity": cleared / (total - real),
                "precision": both * hits / np.maximum(said, 1),
                "f1": both * 2 * hits / (real + said),
                "ppv": both * hits / said,
                "npv": both * cleared / (total - said),
                "pr_auc": both * np.einsum("tw,tw->w", np.diff(true, axis=0), precise) / real,
                "sensitivity_at_specificity": both * true[allowed, np.arange(len(total))] / real,
                "brier": squares / total,
            }
            recalls = ("sensitivity", "specificity") if scores.shape[1] == 2 else ("sensitivity",)
            found["balanced_accuracy"] = both * np.mean([found[name] for name in recalls], 0)
            each.append([found[name] for name in METRICS])
    return np.mean(each, 0)


def _resamples(patient: np.ndarray) -> Iterator[np.ndarray]:
    """Weights of scans, from draws of patients that are the same for every seed and method."""
    rng, count = np.random.default_rng(0), patient.max() + 1
    size = max(16, CHUNK_WEIGHTS // len(patient))
    for start in range(0, RESAMPLES, size):
        rows = min(size, RESAMPLES - start)
        drawn = rng.integers(0, count, (rows, count)) * rows + np.arange(rows)[:, None]
        times = np.bincount(drawn.ravel(), minlength=count * rows).reshape(count, rows)
        yield times.astype(np.float32)[patient].T


def _patients_behind(calls: Calls, patient: np.ndarray, goal: Goal) -> np.ndarray:
    each = []
    for index in _scored_classes(calls, goal):
        truth, called = calls.label == index, calls.predicted == index
        rows = {"sensitivity": truth, "specificity": ~truth, "ppv": called, "npv": ~called}
        counts = {name: len(np.unique(patient[chosen])) for name, chosen in rows.items()}
        counts |= {"accuracy": len(np.unique(patient)), "precision": counts["ppv"]}
        smaller, larger = sorted((counts["sensitivity"], counts["specificity"]))
        # Near 1, an AUC varies as a share of this many would (Hanley and McNeil 1982).
        counts["auc"] = 4 * smaller * larger // (smaller + larger)
        each.append([counts.get(name, smaller) for name in METRICS])
    return np.mean(each, 0)


def bootstrap(seeds: Sequence[Calls], group: np.ndarray, goal: Goal) -> Bootstrap:
    """Patients are resampled, not scans."""
    patient = np.unique(group, return_inverse=True)[1]
    resampled = [
        np.mean([weighted_metrics(calls, goal, weights[:, calls.rows]) for calls in seeds], 0)
        for weights in _resamples(patient)
    ]
    values = [
        weighted_metrics(calls, goal, np.ones((1, len(calls.label))))[:, 0] for calls in seeds
    ]
    behind = _patients_behind(seeds[0], patient[seeds[0].rows], goal)
    return Bootstrap(np.array(values), np.concatenate(resampled, 1), behind)


def _percentiles(values: np.ndarray, resampled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nanquantile(resampled.astype(float), [0.025, 0.975], axis=1)
    return np.fmin(low, values), np.fmax(high, values)


def _named(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Intervals:
    return {
        name: {"value": float(values[i]), "low": float(low[i]), "high": float(high[i])}
        for i, name in enumerate(METRICS)
        if np.isfinite(values[i])
    }


def intervals(found: Bootstrap) -> Intervals:
    """Each metric that exists, averaged over the seeds, with a 95% interval.

    Resampling cannot draw an error that the cohort lacks, so near 0 or 1 its percentiles are too
    close together. There the interval is widened to Wilson's, on the patients behind the metric.
    """
    values = found.seeds.mean(0)
    low, high = _percentiles(values, found.resampled)
    n, p = np.maximum(found.patients, 1), values.clip(0, 1)
    reach = Z * np.sqrt(n * p * (1 - p) + Z**2 / 4)
    least, most = ((n * p + Z**2 / 2 + side * reach) / (n + Z**2) for side in (-1, 1))
    edge = ((low < 1e-6) | (high > 1 - 1e-6)) & (np.array(METRICS) != "brier")
    low, high = np.where(edge, np.fmin(low, least), low), np.where(edge, np.fmax(high, most), high)
    return _named(p, low.clip(0, 1), high.clip(0, 1))


def difference(first: Bootstrap, second: Bootstrap) -> Intervals:
    """First minus second, paired: both must be of the same scans in the same order."""
    values = first.seeds.mean(0) - second.seeds.mean(0)
    return _named(values, *_percentiles(values, first.resampled - second.resampled))
