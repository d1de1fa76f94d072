"""A small cohort as the nodes of a population graph."""

import numpy as np
from scipy.special import softmax

from ctgcn import Nodes

PHENOTYPES = ("hospital", "age:2")


def cohort(count=40, classes=2, clusters=(0, 0, 1)):
    """The nodes, of which every fourth is held out, and all their labels."""
    rng = np.random.default_rng(1)
    label = rng.integers(0, classes, count)
    features = rng.standard_normal((count, 6), "f")
    features[:, :classes] += np.eye(classes, dtype="f")[label]
    target = np.where(np.arange(count) % 4, label, -1).astype(np.int32)
    columns = {
        "vendor": np.resize(clusters, count).astype("f"),
        "hospital": rng.choice([np.nan, 0, 1, 2], count).astype("f"),
        "age": rng.uniform(40, 50, count).astype("f"),
    }
    return Nodes(features, softmax(features[:, :classes], 1), target, columns), label
