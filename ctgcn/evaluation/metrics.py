"""The one metrics table, with patient-level bootstrap intervals."""

from collections.abc import Sequence

import numpy as np

METRICS = ("auc", "accuracy", "sensitivity", "specificity", "precision", "f1")
RESAMPLES = 2000
CHUNK_WEIGHTS = 2**21

Intervals = dict[str, dict[str, float]]


def weighted_auc(truth: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`, the chance that a positive outscores a negative; a tie is half."""
    order = np.argsort(score)
    ties = np.unique(score[order], return_index=True)[1]
    ordered = weights[:, order]
    positives = np.add.reduceat(ordered * truth[order], ties, axis=1)
    negatives = np.add.reduceat(ordered * ~truth[order], ties, axis=1)
    wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return wins / (positives.sum(1) * negatives.sum(1))


def weighted_metrics(
    label: np.ndarray, scores: np.ndarray, positive: int, weights: np.ndarray
) -> np.ndarray:
    """(METRICS, rows of weights): of the positive class among two, else the macro average.

    The precision of a class that is never predicted is 0, as in scikit-learn.
    """
    predicted, total, each = scores.argmax(1), weights.sum(1), []
    for index in [positive] if scores.shape[1] == 2 else range(scores.shape[1]):
        truth, called = label == index, predicted == index
        hits, real, calls = weights @ (truth & called), weights @ truth, weights @ called
        found = {
            "auc": weighted_auc(truth, scores[:, index], weights),
            "accuracy": weights @ (predicted == label) / total,
            "sensitivity": hits / real,
            "specificity": 1 - (calls - hits) / (total - real),
            "precision": hits / np.maximum(calls, 1),
            "f1": 2 * hits / (real + calls),
        }
        each.append([found[name] for name in METRICS])
    return np.mean(each, 0)


def intervals(
    label: np.ndarray, scores: Sequence[np.ndarray], group: np.ndarray, positive: int
) -> Intervals:
    """Each metric over all held-out scans, averaged over the seeds' `scores`, with a 95% interval.

    Patients are resampled, not scans, and alike for every seed and method. A resample that
    lacks a class is passed over.
    """
    rng, patient = np.random.default_rng(0), np.unique(group, return_inverse=True)[1]
    count, member = patient.max() + 1, label[:, None] == np.unique(label)

    def over_seeds(weights: np.ndarray) -> np.ndarray:
        return np.mean([weighted_metrics(label, s, positive, weights) for s in scores], 0)

    size, resampled = max(1, CHUNK_WEIGHTS // len(label)), []
    for start in range(0, RESAMPLES, size):
        draws = rng.multinomial(count, np.full(count, 1 / count), min(size, RESAMPLES - start))
        weights = draws[:, patient].astype(float)
        resampled.append(over_seeds(weights[(weights @ member).all(1)]))
    low, high = np.quantile(np.concatenate(resampled, 1), [0.025, 0.975], axis=1)
    values = over_seeds(np.ones((1, len(label))))[:, 0]
    return {
        name: {"value": float(values[i]), "low": float(low[i]), "high": float(high[i])}
        for i, name in enumerate(METRICS)
    }
