"""Class probabilities from any scikit-learn classifier."""

from typing import Any

import numpy as np
from scipy.special import softmax


def class_probabilities(
    model: Any, training: Any, labels: np.ndarray, x: Any, classes: int
) -> np.ndarray:
    """Fits `model` to the `training` rows, and scores the rows of `x`."""
    scores, seen = np.zeros((x.shape[0], classes)), np.unique(labels)
    if len(seen) == 1:  # shuffled labels can leave a tiny fold like this
        scores[:, seen] = 1
        return scores
    model.fit(training, labels)
    if hasattr(model, "predict_proba"):
        scores[:, seen] = model.predict_proba(x)
    else:
        margins = model.decision_function(x)
        scores[:, seen] = softmax(np.c_[-margins, margins] if margins.ndim == 1 else margins, 1)
    return scores
