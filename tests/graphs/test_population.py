from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ctgcn import PopulationGraph
from ctgcn.graphs.blocks import stack_clusters
from tests.graphs.nodes import PHENOTYPES, cohort


@pytest.mark.parametrize(
    ("classes", "without"),
    [(2, ""), (3, ""), *product([2], ("features", "scores", "labels", "constant"))],
)
def test_the_edges_equal_equations_1_to_6(classes, without):
    nodes, _ = cohort(classes=classes)
    (cluster, hospital, age), target = nodes.columns.values(), nodes.labels
    apart = {
        "features": cdist(*[nodes.features] * 2, "correlation"),
        "scores": cdist(*[nodes.scores] * 2, "cityblock") / 2,
    }
    linked = (cluster[:, None] == cluster) & ~np.eye(len(cluster), dtype=bool)
    training = linked & np.outer(target >= 0, target >= 0)
    kernels = [
        np.exp(-(d**2) / (2 * d[training].mean() ** 2)) for k, d in apart.items() if k != without
    ]
    expected = np.mean(kernels, 0) * linked
    for u, v in np.ndindex(expected.shape):
        terms = {
            "constant": True,
            "hospital": hospital[u] == hospital[v],
            "age": abs(age[u] - age[v]) <= 2,
            "labels": target[u] == target[v] != -1,
        }
        expected[u, v] *= sum(int(value) for name, value in terms.items() if name != without)

    graph = PopulationGraph(("vendor",), PHENOTYPES, (without,) * bool(without))
    layout = stack_clusters(cluster, symmetric=True)

    @jax.jit
    def in_blocks_and_whole(nodes):
        weights = graph.edges(layout, nodes)[0](layout.arrange(nodes.labels, -1))
        blocks = layout.restore(layout.multiply(weights, layout.arrange(jnp.eye(40))), 40)
        return blocks, graph(nodes)

    for found in in_blocks_and_whole(nodes):
        np.testing.assert_allclose(found, expected, atol=1e-4)
