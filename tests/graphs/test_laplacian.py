from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial.chebyshev import Chebyshev

from ctgcn.graphs.blocks import Blocks, stack_clusters
from ctgcn.graphs.laplacian import dense_laplacian, scaled_laplacian
from ctgcn.graphs.nearest import nearest
from ctgcn.models.chebyshev import chebyshev

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.standard_normal((12, 5), "f"), RNG.standard_normal((4, 5, 3), "f")
DIRECTED = RNG.uniform(0.1, 1, (12, 12)).astype("f") ** 3


def spectral_filter(adjacency, x, weights, exact):
    """The layer by eigendecomposition, in float64."""
    scale = adjacency.sum(1) ** -0.5
    values, vectors = np.linalg.eigh(np.eye(len(x)) - scale[:, None] * adjacency * scale)
    scaled = 2 * values / (values.max() if exact else 2) - 1
    terms = (vectors * Chebyshev.basis(k)(scaled) @ vectors.T for k in range(len(weights)))
    return sum(term @ x @ w for term, w in zip(terms, weights, strict=True))


@pytest.mark.parametrize(
    ("terms", "outputs", "exact"), [*product((1, 2, 4, 7), (2, 9), (True, False))]
)
def test_the_block_layer_equals_an_eigendecomposition(terms, outputs, exact):
    rng, sizes = np.random.default_rng(0), (8, 5)
    blocks, x = np.zeros((2, 8, 8)), rng.normal(size=(2, 8, 5))
    for block, size in zip(blocks, sizes, strict=True):
        upper = np.triu(rng.random((size, size)) ** 3, 1)
        block[:size, :size] = upper + upper.T
    weights, layout = rng.normal(size=(terms, 5, outputs)), Blocks([np.zeros((2, 8))])
    laplacian = scaled_laplacian(layout, [jnp.array(blocks)], jnp.ones(16, bool), exact)
    y = chebyshev(laplacian, jnp.array(x).reshape(16, 5), jnp.array(weights)).reshape(2, 8, -1)
    for i, n in enumerate(sizes):
        expected = spectral_filter(blocks[i, :n, :n], x[i, :n], weights, exact)
        np.testing.assert_allclose(y[i, :n], expected, atol=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_a_lone_node_has_no_neighbour_term(exact):
    laplacian = scaled_laplacian(
        Blocks([np.zeros((1, 1))]), [jnp.zeros((1, 1, 1))], jnp.ones(1, bool), exact
    )
    assert not laplacian(jnp.ones((1, 3))).any()


def matrix_filter(adjacency, x, degrees=None):
    """The layer from explicit matrices, for JAX's own gradients."""
    into, out = degrees or (jnp.abs(adjacency).sum(1), jnp.abs(adjacency).sum(0))
    scaled = -jnp.diag(into**-0.5) @ adjacency @ jnp.diag(out**-0.5)
    square = scaled @ scaled
    terms = [
        jnp.eye(len(x)),
        scaled,
        2 * square - jnp.eye(len(x)),
        4 * square @ scaled - 3 * scaled,
    ]
    return sum(term @ x @ w for term, w in zip(terms, WEIGHTS, strict=True))


def assert_same_values_and_gradients(found, expected, edges):
    def with_gradients(f):
        value, backward = jax.vjp(f, edges, X)
        return value, *backward(jnp.cos(value))

    both = jax.jit(lambda: [with_gradients(f) for f in (found, expected)])()
    for ours, theirs in zip(*both, strict=True):
        assert np.abs(theirs).max() > 0.1
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("signs", [1, np.sign(X @ X[::-1].T)], ids=["positive", "signed"])
def test_a_directed_graph_and_its_gradients_equal_explicit_matrices(signs):
    def found(edges, x):
        return chebyshev(dense_laplacian(edges), x, WEIGHTS)

    assert_same_values_and_gradients(found, matrix_filter, DIRECTED * signs)


@pytest.mark.parametrize("symmetric", [True, False])
def test_padded_blocks_give_edge_weights_their_gradients(symmetric):
    cluster = np.array([0, 1, 0] * 4)
    layout, linked = stack_clusters(cluster, symmetric), cluster[:, None] == cluster

    def adjacency(edges):
        return edges + edges.T if symmetric else edges

    def found(edges, x):
        real, number = layout.arrange(jnp.ones(12, bool), False), layout.arrange(jnp.arange(12), 12)
        blocks = layout.pairs(lambda i, j: jnp.pad(adjacency(edges), (0, 1))[i, j], number)
        laplacian = scaled_laplacian(layout, blocks, real, exact=False)
        return layout.restore(chebyshev(laplacian, layout.arrange(x), WEIGHTS), 12)

    assert layout.size > linked.sum()
    assert_same_values_and_gradients(
        found, lambda edges, x: matrix_filter(adjacency(edges) * linked, x), DIRECTED
    )


def test_nearest_neighbours_give_edge_weights_their_gradients():
    layout = nearest(X, np.zeros(12), np.ones(12, bool), 3)

    def found(edges, x):
        return chebyshev(scaled_laplacian(layout, [edges], np.ones(12, bool), False), x, WEIGHTS)

    def expected(edges, x):
        dense = jnp.zeros((12, 12)).at[layout.graph.receivers, layout.graph.senders]
        return matrix_filter(dense.set(edges.ravel()), x, (edges.sum(1),) * 2)

    assert_same_values_and_gradients(found, expected, DIRECTED[:, :3] + 0.1)


def test_an_edge_leads_from_its_column_to_its_row_and_not_back():
    one_way = jnp.array([[0.0, 4, 0], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(dense_laplacian(one_way)(jnp.eye(3)), -one_way / 4)
    gradient = jax.grad(lambda edges: dense_laplacian(edges)(X[:3]).sum())(one_way)
    assert np.isfinite(gradient).all()
