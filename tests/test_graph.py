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
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from ctgcn import Config
from ctgcn.graphs.blocks import Blocks, stack_clusters
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.graphs.nearest import nearest
from ctgcn.models.chebyshev import chebyshev
from ctgcn.pipelines.graph_nodes import make_nodes
from ctgcn.pipelines.links import Links
from ctgcn.presets import resolve
from ctgcn.training import gcn, noise
from ctgcn.training.journal import Journal
from ctgcn.models.classical.linear import left_out
from ctgcn.models.classical.selection import ridge_rfe, select
from ctgcn.training.turns import Watch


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


def cohort(count=40, classes=2, clusters=(0, 0, 1), inductive=False, neighbours=None):
    rng = np.random.default_rng(1)
    label = rng.integers(0, classes, count)
    features = rng.standard_normal((count, 6), "f")
    features[:, :classes] += np.eye(classes, dtype="f")[label]
    scores = np.asarray(jax.nn.softmax(features[:, :classes]))
    target = np.where(np.arange(count) % 4, label, -1).astype(np.int32)
    phenotypes = np.c_[rng.choice([np.nan, 0, 1, 2], count), rng.uniform(40, 50, count)].astype("f")
    linked = Links(np.resize(clusters, count), phenotypes, np.float32([0, 2]))
    sends, prior = (target >= 0) | (not inductive), np.full(classes, 1 / classes)
    return make_nodes(features, scores, target, sends, linked, prior, neighbours), linked, label


def configured(**settings):
    return resolve(Config(**{"gcn_epochs": 15} | settings), "covid_cv")


def fit_all(replicas, **settings):
    config = configured(**settings)
    values = [np.float32(value) for value in config.only(gcn.VALUES).values()]
    tasks = [
        gcn.Task(np.uint32([0, 1]), nodes, np.arange(len(nodes.target)), *values)
        for nodes in replicas
    ]
    trainer = gcn.GcnTrainer(config, replicas[0], len(replicas))
    return trainer.fit(tasks, [""] * len(tasks), Watch(Journal()))


def fit(nodes, **settings):
    return fit_all([nodes], **settings)[0]


@pytest.mark.parametrize(
    ("classes", "without"),
    [(2, ""), (3, ""), *product([2], ("features", "scores", "labels", "constant"))],
)
def test_the_edges_equal_equations_1_to_6(classes, without):
    nodes, (cluster, phenotypes, _), _ = cohort(classes=classes)
    apart = {
        "features": cdist(*[nodes.features] * 2, "correlation"),
        "scores": cdist(*[nodes.scores] * 2, "cityblock") / 2,
    }
    linked = (cluster[:, None] == cluster) & ~np.eye(len(cluster), dtype=bool)
    training = linked & np.outer(nodes.target >= 0, nodes.target >= 0)
    kernels = [
        np.exp(-(d**2) / (2 * d[training].mean() ** 2)) for k, d in apart.items() if k != without
    ]
    expected, (hospital, age), target = np.mean(kernels, 0) * linked, phenotypes.T, nodes.target
    for u, v in np.ndindex(expected.shape):
        terms = {
            "constant": True,
            "hospital": hospital[u] == hospital[v],
            "age": abs(age[u] - age[v]) <= 2,
            "labels": target[u] == target[v] != -1,
        }
        expected[u, v] *= sum(int(value) for name, value in terms.items() if name != without)

    @jax.jit
    def adjacency(nodes):
        graph, layout = (
            gcn.build_graph(configured(without=filter(None, [without])), nodes),
            nodes.layout,
        )
        return layout.restore(
            layout.multiply(graph.weights(graph.target), layout.arrange(jnp.eye(40))), 40
        )

    np.testing.assert_allclose(adjacency(nodes), expected, atol=1e-4)


@pytest.mark.parametrize("variant", ["hidden_labels", "no_labels", "eq8"])
def test_padding_changes_nothing_and_degenerate_graphs_stay_finite(variant):
    nodes, _, _ = cohort(clusters=[0] * 39 + [1])  # a cluster of one node
    nodes.features[:, 3] = 0  # a constant feature
    nodes.features[5] = 0  # a node that correlates with nothing
    padded = [np.pad(stack, ((0, 1), (0, 5)), constant_values=40) for stack in nodes.layout.stacks]
    plain = fit(nodes, gcn_variant=variant)
    assert np.isfinite(plain.scores).all()
    again = fit(nodes._replace(layout=Blocks(padded)), gcn_variant=variant)
    np.testing.assert_allclose(again.scores, plain.scores, atol=1e-4)


def test_identical_nodes_stay_finite():
    nodes, _, _ = cohort()
    same = nodes._replace(features=np.zeros_like(nodes.features), scores=nodes.scores * 0 + 0.5)
    np.testing.assert_allclose(fit(same).scores, 0.5)


@pytest.mark.parametrize("inductive", [False, True])
def test_enough_nearest_neighbours_equal_the_dense_blocks(inductive):
    dense, sparse = (fit(cohort(inductive=inductive, neighbours=k)[0]) for k in (None, 30))
    np.testing.assert_allclose(sparse.scores, dense.scores, atol=1e-4)


def test_nearest_neighbours_are_the_nearest_senders_of_the_cluster():
    points, cluster, sends = (
        np.random.default_rng(0).normal(size=(60, 3)),
        np.arange(60) % 2,
        np.arange(60) > 9,
    )
    allowed = (cluster[:, None] == cluster) & sends & ~np.eye(60, dtype=bool)
    graph = nearest(points, cluster, sends, 4).graph
    expected = np.argsort(np.where(allowed, cdist(points, points), np.inf))[:, :4]
    np.testing.assert_array_equal(
        [graph.receivers, graph.senders], [np.arange(240) // 4, expected.ravel()]
    )


@pytest.mark.parametrize("variant", ["hidden_labels", "eq8"])
def test_a_held_out_node_of_the_inductive_graph_affects_nothing_else(variant):
    nodes, _, _ = cohort(inductive=True)
    changed = nodes._replace(
        features=np.where(np.arange(40)[:, None] == 4, 9 - nodes.features, nodes.features)
    )
    both = [
        one._replace(sends=sends)
        for sends in (nodes.sends, np.ones(40, bool))
        for one in (nodes, changed)
    ]
    scores = [found.scores[:, 0] for found in fit_all(both, gcn_variant=variant)]
    assert list(np.flatnonzero(scores[0] != scores[1])) == [4]
    assert (scores[2] != scores[3]).sum() > 30


def test_the_default_does_not_read_labels_off_the_graph(monkeypatch):
    nodes, _, label = cohort(400, clusters=[0])
    held_out = nodes.target < 0

    def auc(rows):
        scores = fit(nodes, gcn_epochs=120).scores
        return [roc_auc_score(label[r], scores[r, 1]) for r in rows]

    attainable = roc_auc_score(label[held_out], nodes.scores[held_out, 1])
    honest_training, honest = auc([~held_out, held_out])
    assert honest > attainable - 0.05
    # Eq. 1 as printed shows that this cohort would expose the trap.
    monkeypatch.setattr(gcn, "hide_labels", lambda salt, patient, target, _: (target, target >= 0))
    assert auc([~held_out])[0] > 0.99 > honest_training


def test_a_scored_scan_and_its_patients_other_scans_are_hidden():
    patient, target = np.arange(600) // 3, np.resize([0, 1, 1, -1], 600)
    visible, scored = map(
        np.asarray, gcn.hide_labels(np.uint32(7), jnp.array(patient), target, 0.3)
    )
    assert (visible[np.isin(patient, patient[scored])] == -1).all()
    assert (target[scored] >= 0).all()
    assert 0.2 < scored.sum() / (target >= 0).sum() < 0.4


def test_cheap_masks_have_their_share_and_are_uncorrelated():
    salts = jax.random.bits(jax.random.PRNGKey(0), (40,))
    masks = np.asarray(jax.vmap(lambda salt: noise.dropout(salt, jnp.arange(500), 20, 0.25))(salts))
    assert masks.mean() == pytest.approx(1, abs=0.005)
    for axis in (0, 2):
        others = np.moveaxis(masks, axis, 0).reshape(masks.shape[axis], -1)
        assert np.abs(np.corrcoef(others) - np.eye(len(others))).max() < 0.05


def test_graphs_side_by_side_in_short_turns_equal_graphs_one_by_one(monkeypatch):
    nodes, _, label = cohort()
    replicas = [
        nodes._replace(target=np.where(np.arange(40) % 5 == k, -1, label)) for k in range(5)
    ]
    expected = fit_all(replicas)
    monkeypatch.setattr(gcn, "TURN_WORK", 2**21)
    assert gcn.GcnTrainer(configured(), nodes, 5).stride < 15
    for together, alone in zip(fit_all(replicas, side_by_side=2), expected, strict=True):
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30))
def test_each_cluster_is_one_block(sizes):
    cluster = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = [row for stack in stack_clusters(cluster).stacks for row in stack]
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
    nodes, _, _ = cohort()
    features = np.hstack([nodes.features, np.zeros((40, 1)), np.full((40, 1), 0.1)])
    changed = np.where(nodes.target[:, None] < 0, 99, features)
    assert np.isfinite(select(features, nodes.target, 20).apply(changed)).all()
    np.testing.assert_equal(select(changed, nodes.target, 4), select(features, nodes.target, 4))


@pytest.mark.parametrize("rows", [80, 900])
def test_coarse_elimination_equals_scikit_learns_with_a_step(rows):
    rng = np.random.default_rng(0)
    x, label = rng.normal(size=(rows, 850)), rng.integers(0, 2, rows)
    expected = RFE(RidgeClassifier(), n_features_to_select=600, step=100).fit(x, label)
    np.testing.assert_array_equal(ridge_rfe(x, label, 600), expected.get_support(True))


def test_leaving_patients_out_equals_refitting_without_them():
    rng = np.random.default_rng(0)
    x, y, patient = rng.normal(size=(40, 60)), rng.normal(size=(40, 2)), rng.integers(0, 20, 40)
    u, values, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    expected = cross_val_predict(Ridge(30), x, y, groups=patient, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(left_out(u, values**2 / (values**2 + 30), y, patient), expected)
