"""A directed graph whose edges are learned with the GCN: python examples/own_graph.py"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd

import ctgcn


class NearInAge(nn.Module):
    """weights[i, j] leads from j to i. A plain function of `nodes` would be a fixed graph."""

    @nn.compact
    def __call__(self, nodes):
        years = jnp.exp(self.param("log_years", nn.initializers.ones, ()))
        age, talkative = nodes.columns["age"], nn.sigmoid(nn.Dense(1)(nodes.features))
        near = jnp.exp(-(((age[:, None] - age[None]) / years) ** 2))
        return near * talkative.T * (1 - jnp.eye(len(age)))


# Generated patients: the disease strikes in two bands of age, and shows faintly in the features.
rng = np.random.default_rng(0)
age = rng.uniform(20, 80, 300)
ill = rng.random(300) < np.where(age // 15 % 2, 0.9, 0.1)
features = rng.normal(size=(300, 8)) + 0.25 * ill[:, None]
table = pd.DataFrame({"label": np.where(ill, "ill", "healthy"), "age": age})

ctgcn.configure_jax()
cohort = ctgcn.cohort_from_arrays(features, table, synthetic=True)
linear = ctgcn.Linear()
methods = {
    "linear": linear,
    "gcn": ctgcn.PopulationGcn(linear, graph=NearInAge(), hidden=8, epochs=60),
}
result = ctgcn.cross_validate(cohort, methods, folds=3)
