"""An RBF support vector machine whose C and gamma come from a particle swarm."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC

from ctgcn.errors import InputError
from ctgcn.models.classical.linear import deviation

PARTICLES, INERTIA, PULL, MOVES = 10, 0.8, 0.1, 10
PARTS = 5  # one validates the search; each in turn gives values for the calibration
# Powers of ten: C, and gamma times the mean squared distance between training rows.
LOW, HIGH = np.array([-1.0, -2.0]), np.array([3.0, 1.0])


class Svm(NamedTuple):
    """One machine for each pair of the classes seen in training, in scikit-learn's order."""

    mean: np.ndarray
    scale: np.ndarray
    cost: np.ndarray
    gamma: np.ndarray
    seen: np.ndarray  # (classes,), whether training had the class
    support: np.ndarray  # (vectors, features), standardised
    weights: np.ndarray  # (vectors, pairs)
    intercept: np.ndarray  # (pairs,)
    sigmoid: np.ndarray  # (2, pairs): slope and offset

    def decisions(self, features: np.ndarray) -> np.ndarray:
        """(n, pairs), positive for the first class of a pair."""
        x = (np.asarray(features, np.float64) - self.mean) / self.scale
        distances = euclidean_distances(x, self.support.astype(np.float64), squared=True)
        return np.exp(-self.gamma * distances) @ self.weights + self.intercept

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """(n, classes). A class's odds against it are the sum of those of its pairs."""
        odds = self.decisions(features) * self.sigmoid[0] + self.sigmoid[1]
        seen = np.flatnonzero(self.seen)
        first, second = np.triu_indices(len(seen), 1)
        against = np.zeros((len(odds), len(seen), len(seen)))
        against[:, first, second], against[:, second, first] = -odds, odds
        result = np.zeros((len(odds), len(self.seen)))
        result[:, seen] = softmax(-logsumexp(against, 2), 1)
        return result


def search(loss: Callable[[np.ndarray], float], rng: np.random.Generator) -> np.ndarray:
    """The point of least `loss` between LOW and HIGH that the swarm visits."""
    place = rng.uniform(LOW, HIGH, (PARTICLES, len(LOW)))
    speed = rng.uniform(-0.1, 0.1, place.shape) * (HIGH - LOW)
    best, least = place.copy(), np.array([loss(point) for point in place])
    for _ in range(MOVES):
        own, shared = PULL * rng.random((2, *place.shape))
        speed = INERTIA * speed + own * (best - place) + shared * (best[least.argmin()] - place)
        place = np.clip(place + speed, LOW, HIGH)
        now = np.array([loss(point) for point in place])
        best, least = np.where((now < least)[:, None], place, best), np.minimum(now, least)
    return best[least.argmin()]


def validation_parts(
    label: np.ndarray, group: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Row masks of whole patients, dealt class by class. None takes all the rows of a class."""
    _, patient = np.unique(group, return_inverse=True)
    part = np.full(patient.max() + 1, -1)
    classes, counts = np.unique(label, return_counts=True)
    for one in classes[counts.argsort(kind="stable")]:
        waiting = np.unique(patient[(label == one) & (part[patient] < 0)])
        for turn, person in enumerate(rng.permutation(waiting)):
            rest = (part[patient] != turn % PARTS) & (patient != person)
            if len(np.unique(label[rest])) == len(classes):
                part[person] = turn % PARTS
    return [part[patient] == number for number in np.unique(part[part >= 0])]


def _solve(kernel: np.ndarray, label: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in each pair's machine, and the intercepts."""
    machine = SVC(C=cost, kernel="precomputed").fit(kernel, label)
    pairs = list(combinations(range(len(machine.classes_)), 2))
    owner = np.searchsorted(machine.classes_, label[machine.support_])
    weights = np.zeros((len(label), len(pairs)))
    for column, (a, b) in enumerate(pairs):
        # libsvm gives each vector one coefficient for every class but its own.
        weights[machine.support_, column] = (owner == a) * machine.dual_coef_[b - 1] + (
            owner == b
        ) * machine.dual_coef_[a]
    sign = -1 if len(pairs) == 1 else 1  # scikit-learn turns a lone machine around
    return sign * weights, sign * machine.intercept_


def _platt(values: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Platt's sigmoid. Its slope stays positive, so that few rows cannot reverse the ranking."""
    first, second = (side > 0).sum(), (side < 0).sum()
    if not (first and second):
        return np.array([1.0, 0.0])
    x = np.stack([values, np.ones_like(values)], 1)[side != 0]
    aim = np.where(side[side != 0] > 0, (first + 1) / (first + 2), 1 / (second + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ line
        return -(aim @ log_expit(z) + (1 - aim) @ log_expit(-z)), (expit(z) - aim) @ x

    return minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.1, None), (None, None)]).x


def fit_svm(
    features: np.ndarray, target: np.ndarray, group: np.ndarray, seed: int, classes: int = 0
) -> Svm:
    """Fitted on the rows whose `target` is not negative. `group` is each row's patient.

    `classes` is needed only if the last class may have no training row.
    """
    train = target >= 0
    x, label = features[train].astype(np.float64), target[train]
    seen = np.bincount(label, minlength=classes) > 0
    if seen.sum() < 2:
        raise InputError(
            "The SVM needs training images of two classes. Add patients, or use more folds."
        )
    if not np.isfinite(x).all():
        raise InputError("The network's features are not finite. Try a lower learning rate.")
    mean, scale = x.mean(0), deviation(x)
    x = (x - mean) / scale
    distances = euclidean_distances(x, squared=True)
    unit = np.array([1, 1 / (distances.mean() or 1)])
    first, second = np.flatnonzero(seen)[np.array(np.triu_indices(seen.sum(), 1))]
    sides = (label[:, None] == first).astype(int) - (label[:, None] == second)
    rng = np.random.default_rng(seed)
    parts = validation_parts(label, np.asarray(group)[train], rng)

    def decide(kernel: np.ndarray, cost: float, held: np.ndarray) -> np.ndarray:
        weights, intercept = _solve(kernel[np.ix_(~held, ~held)], label[~held], cost)
        return kernel[np.ix_(held, ~held)] @ weights + intercept

    def mistakes(point: np.ndarray) -> float:
        """Validation rows that lose a pair. The hinge loss, kept below one, settles ties."""
        cost, gamma = unit * 10**point
        side = sides[parts[0]]
        margin = np.where(side != 0, side * decide(np.exp(-gamma * distances), cost, parts[0]), 1)
        hinge = np.maximum(1 - margin, 0).mean()
        return (margin <= 0).any(1).sum() + hinge / (1 + hinge)

    cost, gamma = unit * 10 ** search(mistakes, rng) if parts else unit
    kernel = np.exp(-gamma * distances)
    values = np.full(sides.shape, np.nan)
    for held in parts:
        values[held] = decide(kernel, cost, held)
    known = np.isfinite(values[:, 0])
    sigmoid = np.stack(
        [_platt(v, s) for v, s in zip(values[known].T, sides[known].T, strict=True)], 1
    )
    weights, intercept = _solve(kernel, label, cost)
    used = weights.any(1)
    support = x[used].astype(np.float32)
    return Svm(
        mean,
        scale,
        np.array(cost),
        np.array(gamma),
        seen,
        support,
        weights[used],
        intercept,
        sigmoid,
    )
