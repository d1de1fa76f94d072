"""From many features to the few that the graph takes, fitted on the training scans of a fold."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ctgcn.models.classical.linear import Scaler, deviation, filled, quartiles

# Above this many columns, elimination drops several at a time.
EXACT_COLUMNS = 512
COARSE_STEP, COARSE_SHARE = 100, 0.015


class Selection(NamedTuple):
    """Some of the features, standardised or divided by their sum."""

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    row_sum: bool = False
    fill: np.ndarray | None = None  # the medians, for empty cells; format 3 has none

    def apply(self, features: np.ndarray) -> np.ndarray:
        x = features[:, self.columns]
        x = ((x if self.fill is None else filled(x, self.fill)) - self.mean) / self.scale
        if self.row_sum:
            total = x.sum(1, keepdims=True)
            x /= np.where(total == 0, 1, total)
        return x.astype(np.float32)


class Projection(NamedTuple):
    """Principal components of robustly scaled features."""

    scaler: np.ndarray
    axes: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        return (Scaler(*self.scaler).apply(features) @ self.axes).astype(np.float32)


def restore(saved: Mapping[str, Any]) -> Selection | Projection:
    return Projection(**saved) if "axes" in saved else Selection(**saved)


def _signs(label: np.ndarray) -> np.ndarray:
    signs = np.where(label[:, None] == np.unique(label), 1.0, -1.0)
    return signs - signs.mean(0)


def _coarse_rfe(x: np.ndarray, label: np.ndarray, keep: int) -> np.ndarray:
    """Refits after each batch of drops, on the smaller of the two Gram matrices."""
    left, signs, wide = np.arange(x.shape[1]), _signs(label), x.shape[1] > len(x)
    gram = x @ x.T if wide else x.T @ x
    while len(left) > keep:
        system = gram if wide else gram[np.ix_(left, left)]
        factor = linalg.cho_factor(system + np.eye(len(system)) * max(1, 1e-10 * system.trace()))
        if wide:
            weights = (x.T @ linalg.cho_solve(factor, signs))[left]
        else:
            weights = linalg.cho_solve(factor, (x.T @ signs)[left])
        count = min(max(COARSE_STEP, int(COARSE_SHARE * len(left))), len(left) - keep)
        dropped = left[np.argsort((weights**2).sum(1))[:count]]
        left = np.setdiff1d(left, dropped)
        if wide:
            gram -= x[:, dropped] @ x[:, dropped].T
    return left


def ridge_rfe(x: np.ndarray, label: np.ndarray, keep: int) -> np.ndarray:
    """The columns left by dropping, again and again, the least weight of a ridge classifier.

    It equals scikit-learn's `RFE(RidgeClassifier())`, but updates one inverse instead of refitting.
    """
    x, columns = x - x.mean(0), np.arange(x.shape[1])
    if len(columns) > EXACT_COLUMNS:
        columns = _coarse_rfe(x, label, max(keep, EXACT_COLUMNS))
    if len(columns) <= keep:
        return columns
    x = x[:, columns]
    inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    weights = inverse @ (x.T @ _signs(label))
    left = np.ones(x.shape[1], bool)
    for _ in range(x.shape[1] - keep):
        least = np.argmin(np.where(left, (weights**2).sum(1), np.inf))
        left[least] = False
        pivot = inverse[:, least] / inverse[least, least]
        weights -= np.outer(pivot, weights[least])
        inverse = linalg.blas.dger(
            -1, inverse[least].copy(), pivot, a=inverse.T, overwrite_a=True
        ).T
    return columns[left]


def _components(x: np.ndarray, keep: int) -> Projection:
    scaler = Scaler.fit(x)
    z = scaler.apply(x)
    gram = z @ z.T if z.shape[1] > len(z) else z.T @ z
    top = (max(len(gram) - keep, 0), len(gram) - 1)
    variances, axes = (part[..., ::-1] for part in linalg.eigh(gram, subset_by_index=top))
    if z.shape[1] > len(z):
        axes = z.T @ axes / np.sqrt(variances.clip(1e-6))
    # One scale for all keeps the faint components faint.
    axes = axes / deviation((z @ axes).ravel())
    return Projection(
        np.stack(scaler), np.pad(axes, [(0, 0), (0, min(keep, x.shape[1]) - axes.shape[1])])
    )


def select(
    features: np.ndarray, target: np.ndarray, keep: int, reduction: str = "rfe"
) -> Selection | Projection:
    """Fits the reduction to the rows whose `target` is not negative."""
    x = features[target >= 0].astype(np.float64)
    if reduction == "components":
        return _components(x, keep)
    unseen, fill = np.isnan(x).all(0), quartiles(x)[1]
    x, row_sum = filled(x, fill), reduction == "rfe_row_sum"
    mean, scale = (
        (np.zeros(x.shape[1]), np.ones(x.shape[1])) if row_sum else (x.mean(0), deviation(x))
    )
    scale = np.where(unseen, np.inf, scale)  # nothing was learnt of a feature without values
    columns = ridge_rfe((x - mean) / scale, target[target >= 0], keep)
    return Selection(columns, mean[columns], scale[columns], row_sum, fill[columns])
