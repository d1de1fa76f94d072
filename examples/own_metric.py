"""A metric of your own, with its interval, on any estimator: python examples/own_metric.py"""

import numpy as np
from sklearn.metrics import matthews_corrcoef
from sklearn.svm import SVC

import ctgcn


def mcc(labels, probabilities):
    """Labels are class numbers, in the sorted order of the classes' names."""
    return matthews_corrcoef(labels, probabilities.argmax(1))


rng = np.random.default_rng(0)
ill = np.arange(200) % 2
features = rng.normal(size=(200, 10)) + 0.5 * ill[:, None]
table = {"label": np.where(ill, "ill", "healthy"), "patient": np.arange(200)}

cohort = ctgcn.cohort_from_arrays(features, table, synthetic=True)
methods = {"linear": ctgcn.Linear(), "svm": ctgcn.Sklearn(SVC())}
result = ctgcn.cross_validate(cohort, methods, metrics={"mcc": mcc})
print(result.metrics["svm"]["mcc"])
