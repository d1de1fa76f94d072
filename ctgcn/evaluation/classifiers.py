"""The classical classifiers that the graph network is compared with."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import ensemble, linear_model, neural_network, svm
from sklearn.calibration import CalibratedClassifierCV


def class_probabilities(model: Any, x: Any, target: np.ndarray, classes: int) -> np.ndarray:
    """Fits `model` to the rows that have a target, and scores all rows."""
    training, scores = target >= 0, np.zeros((len(target), classes))
    seen = np.unique(target[training])
    if len(seen) == 1:  # shuffled labels can leave a tiny fold like this
        scores[:, seen] = 1
        return scores
    model.fit(x[training], target[training])
    if hasattr(model, "predict_proba"):
        scores[:, seen] = model.predict_proba(x)
    else:
        margins = model.decision_function(x)
        scores[:, seen] = softmax(np.c_[-margins, margins] if margins.ndim == 1 else margins, 1)
    return scores


def classifier(name: str, target: np.ndarray, seed: int) -> Any:
    """scikit-learn's defaults: the papers give no settings."""
    if name == "svm":
        folds = min(5, np.unique(target[target >= 0], return_counts=True)[1].min())
        return (
            CalibratedClassifierCV(svm.SVC(), cv=folds, ensemble=False) if folds > 1 else svm.SVC()
        )
    return {
        "logistic": linear_model.LogisticRegression(max_iter=1000),
        "mlp": neural_network.MLPClassifier(random_state=seed),
        "random_forest": ensemble.RandomForestClassifier(random_state=seed),
        "gradient_boosting": ensemble.GradientBoostingClassifier(random_state=seed),
    }[name]
