from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import Chebyshev
from scipy.spatial.distance import cdist
from sklearn.feature_selection import RFE
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

from ctgcn import Config
from ctgcn.graphs import population
from ctgcn.graphs.blocks import stack_clusters, to_blocks
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.models.chebyshev import chebyshev
from ctgcn.training import gcn
from ctgcn.training.selection import ridge_rfe, select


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
    weights = rng.normal(size=(terms, 5, outputs))
    y = chebyshev(scaled_laplacian(jnp.array(blocks), exact), jnp.array(x), jnp.array(weights))
    for i, n in enumerate(sizes):
        expected = spectral_filter(blocks[i, :n, :n], x[i, :n], weights, exact)
        np.testing.assert_allclose(y[i, :n], expected, atol=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_a_lone_node_has_no_neighbour_term(exact):
    assert not scaled_laplacian(jnp.zeros((1, 1, 1)), exact)(jnp.ones((1, 1, 3))).any()


def cohort(count=40, classes=2, signal=1.0, clusters=(0, 0, 1)):
    rng = np.random.default_rng(1)
    label = rng.integers(0, classes, count)
    features = rng.standard_normal((count, 6), "f")
    features[:, :classes] += signal * np.eye(classes, dtype="f")[label]
    scores = np.asarray(jax.nn.softmax(features[:, :classes]))
    target = np.where(np.arange(count) % 4, label, -1).astype(np.int32)
    cluster = np.resize(clusters, count)
    people = gcn.Population(stack_clusters(cluster), rng.integers(-1, 3, count), np.arange(count))
    return people, gcn.Nodes(jax.random.PRNGKey(0), features, scores, target), cluster, label


def fit(people, nodes, **settings):
    return jax.jit(gcn.fit, static_argnums=0)(
        replace(Config(gcn_epochs=15), **settings), people, nodes
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_the_edges_equal_equations_1_to_6(classes):
    people, nodes, cluster, _ = cohort(classes=classes)
    apart = [
        cdist(*[nodes.features] * 2, "correlation"),
        cdist(*[nodes.scores] * 2, "cityblock") / 2,
    ]
    linked = (cluster[:, None] == cluster) & ~np.eye(len(cluster), dtype=bool)
    training = linked & np.outer(nodes.target >= 0, nodes.target >= 0)
    expected = sum(np.exp(-(d**2) / (2 * d[training].mean() ** 2)) for d in apart) / 2 * linked
    hospital, target = people.hospital, nodes.target
    for u, v in np.ndindex(expected.shape):
        expected[u, v] *= (
            1 + int(hospital[u] == hospital[v] != -1) + int(target[u] == target[v] != -1)
        )

    found = np.zeros((len(cluster) + 1,) * 2)
    for similar, stack in zip(
        jax.jit(gcn.similarities)(people, nodes)[0], people.stacks, strict=True
    ):
        codes = (to_blocks(code, stack, -1) for code in (hospital, target))
        found[stack[:, :, None], stack[:, None]] = population.adjacency(similar, *codes)
    np.testing.assert_allclose(found, np.pad(expected, (0, 1)), atol=1e-4)


@pytest.mark.parametrize("variant", ["hidden_labels", "no_labels", "eq8"])
def test_padding_changes_nothing_and_degenerate_graphs_stay_finite(variant):
    people, nodes, _, _ = cohort(clusters=[0] * 39 + [1])  # a cluster of one node
    nodes.features[:, 3] = 0  # a constant feature
    nodes.features[5] = 0  # a node that correlates with nothing
    padded = [np.pad(stack, ((0, 1), (0, 5)), constant_values=40) for stack in people.stacks]
    plain = fit(people, nodes, gcn_variant=variant)
    assert np.isfinite(plain.scores).all()
    again = fit(people._replace(stacks=padded), nodes, gcn_variant=variant)
    np.testing.assert_allclose(again.scores, plain.scores, atol=1e-4)


def test_identical_nodes_stay_finite():
    people, nodes, _, _ = cohort()
    same = nodes._replace(features=np.zeros_like(nodes.features), scores=nodes.scores * 0 + 0.5)
    np.testing.assert_allclose(fit(people, same).scores, 0.5)


def test_the_default_does_not_read_labels_off_the_graph(monkeypatch):
    people, nodes, _, label = cohort(400, clusters=[0])
    held_out = nodes.target < 0

    def auc(rows):
        scores = jax.jit(lambda *a: gcn.fit(Config(gcn_epochs=120), *a))(people, nodes).scores
        return [roc_auc_score(label[r], scores[r, 1]) for r in rows]

    attainable = roc_auc_score(label[held_out], nodes.scores[held_out, 1])
    honest_training, honest = auc([~held_out, held_out])
    assert honest > attainable - 0.05
    # Eq. 1 as printed shows that this cohort would expose the trap.
    monkeypatch.setattr(gcn, "hide_labels", lambda key, patient, target: (target, target >= 0))
    assert auc([~held_out])[0] > 0.99 > honest_training


def test_a_scored_scan_and_its_patients_other_scans_are_hidden():
    patient, target = np.arange(600) // 3, np.resize([0, 1, 1, -1], 600)
    visible, scored = map(np.asarray, gcn.hide_labels(jax.random.PRNGKey(0), patient, target))
    assert (visible[np.isin(patient, patient[scored])] == -1).all()
    assert (target[scored] >= 0).all()
    assert 0.2 < scored.sum() / (target >= 0).sum() < 0.4


def test_graphs_side_by_side_equal_graphs_one_by_one(monkeypatch):
    people, nodes, _, label = cohort()
    replicas = [
        nodes._replace(
            key=jax.random.PRNGKey(k), target=np.where(np.arange(40) % 5 == k, -1, label)
        )
        for k in range(5)
    ]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    batched = gcn.fitter(Config(gcn_epochs=15), people, 5)
    assert batched.width == 4
    for together, alone in zip(batched(replicas), replicas, strict=True):
        np.testing.assert_allclose(together.scores, fit(people, alone).scores, atol=1e-4)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30))
def test_each_cluster_is_one_block(sizes):
    cluster = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = [row for stack in stack_clusters(cluster) for row in stack]
    members = sorted(list(row[row < len(cluster)]) for row in rows)
    assert members == sorted(list(np.flatnonzero(cluster == k)) for k in range(len(sizes)))
    assert sum(map(len, rows)) <= 1.25 * len(cluster) + 32 * len(sizes)


@pytest.mark.parametrize("classes", [2, 4])
def test_elimination_equals_scikit_learns(classes):
    rng = np.random.default_rng(0)
    label = rng.integers(0, classes, 120)
    x = (rng.normal(size=(120, 8)) + label[:, None]) @ rng.normal(size=(8, 150))
    x += rng.normal(size=x.shape)
    expected = RFE(RidgeClassifier(), n_features_to_select=20).fit(x, label).get_support(True)
    np.testing.assert_array_equal(ridge_rfe(x, label, 20), expected)


def test_selection_ignores_held_out_rows_and_survives_constant_features():
    _, nodes, _, _ = cohort()
    features = np.hstack([nodes.features, np.zeros((40, 1)), np.full((40, 1), 0.1)])
    changed = np.where(nodes.target[:, None] < 0, 99, features)
    assert np.isfinite(select(features, nodes.target, 20).apply(changed)).all()
    np.testing.assert_equal(select(changed, nodes.target, 4), select(features, nodes.target, 4))
