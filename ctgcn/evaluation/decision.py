"""From probabilities to a predicted class, with the threshold set by the training scans."""

import numpy as np

# From this ratio of the largest class to the smallest, a cohort counts as imbalanced.
IMBALANCE = 1.5


def prior(target: np.ndarray, classes: int, balance: str) -> np.ndarray:
    """The classes' shares among the training scans if they are imbalanced; else equal shares."""
    counts = np.maximum(np.bincount(target[target >= 0], minlength=classes), 1)
    if balance == "off" or counts.max() < IMBALANCE * counts.min():
        return np.full(classes, 1 / classes)
    return counts / counts.sum()


def decide(scores: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The class that gained most over its prior: Bayes' rule for balanced accuracy.

    Weighting the loss would do the same, but leave the probabilities too high for a rare class.
    """
    return (scores / prior).argmax(1)
