"""Feature scaling and recursive elimination, fitted on the training scans of a fold."""

from typing import NamedTuple

import numpy as np


class Selection(NamedTuple):
    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        return ((features[:, self.columns] - self.mean) / self.scale).astype(np.float32)


def ridge_rfe(x: np.ndarray, label: np.ndarray, keep: int) -> np.ndarray:
    """The columns left by dropping, one at a time, the least weight of a ridge classifier.

    It equals scikit-learn's `RFE(RidgeClassifier())`, but updates one inverse instead of refitting.
    """
    x = x - x.mean(0)
    inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    weights = inverse @ x.T @ np.where(label[:, None] == np.unique(label), 1.0, -1.0)
    left = np.ones(x.shape[1], bool)
    for _ in range(x.shape[1] - keep):
        least = np.argmin(np.where(left, (weights**2).sum(1), np.inf))
        left[least] = False
        pivot = inverse[:, least] / inverse[least, least]
        weights -= np.outer(pivot, weights[least])
        inverse -= np.outer(pivot, inverse[least])
    return np.flatnonzero(left)


def standardisation(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation. A constant column keeps its scale."""
    mean, deviation = x.mean(0), x.std(0)
    return mean, np.where(deviation > 1e-6 * np.abs(mean), deviation, 1)


def select(features: np.ndarray, target: np.ndarray, keep: int) -> Selection:
    """Standardises and eliminates, from the rows whose `target` is not negative."""
    x = features[target >= 0].astype(np.float64)
    mean, scale = standardisation(x)
    columns = ridge_rfe((x - mean) / scale, target[target >= 0], keep)
    return Selection(columns, mean[columns], scale[columns])
