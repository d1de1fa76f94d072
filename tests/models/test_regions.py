import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.graphs.regions import owners, region_graphs
from ctgcn.models.chebyshev import chebyshev
from ctgcn.models.regions import RegionNetwork
from ctgcn.training.regions import FocalLoss, patient_scores


def network_on(graphs, layer, order=3):
    net = RegionNetwork(8, 2, order, layer, equal=not np.ptp(graphs.n_node))
    params = jax.jit(net.init)(jax.random.PRNGKey(0), graphs, owners(graphs))
    return jax.jit(net.apply)(params, graphs, owners(graphs)), params["params"]


@pytest.mark.parametrize(("sizes", "order"), [([4, 4, 4], 3), ([2, 7, 3], 4)])
def test_the_clique_shortcut_equals_the_general_chebyshev_layer(sizes, order):
    x = np.random.default_rng(0).standard_normal((12, 5), "f")
    found, params = network_on(region_graphs(x, np.array(sizes)), "chebyshev", order)

    @jax.jit
    def general(x):
        owner = np.repeat(np.arange(3), sizes)
        layout, senders = stack_clusters(owner), jnp.ones(12, bool)
        real = [stack < 12 for stack in layout.stacks]
        edges = [(r[:, :, None] & r[:, None]) * (1 - jnp.eye(r.shape[1])[None]) for r in real]
        laplacian, x = (
            scaled_laplacian(layout, edges, layout.arrange(senders, False), exact=True),
            layout.arrange(x),
        )
        for index in range(4):
            x = chebyshev(laplacian, jax.nn.relu(x) if index else x, params[f"weights{index}"])
        return layout.restore(x, 12)

    np.testing.assert_allclose(found, general(x), atol=1e-4)


def test_plain_layers_on_listed_cliques_equal_the_shortcut():
    x, sizes = np.random.default_rng(0).standard_normal((9, 5), "f"), np.array([1, 5, 3])
    listed, short = (
        network_on(region_graphs(x, sizes, *more), "plain")[0] for more in ((x, 4), ())
    )
    np.testing.assert_allclose(listed, short, atol=1e-5)


def test_attention_equals_its_definition():
    rng = np.random.default_rng(0)
    x, places = rng.standard_normal((10, 5), "f"), rng.normal(size=(10, 3))
    graphs = region_graphs(x, np.array([8, 2]), places, 3)
    found, params = network_on(graphs, "attention")
    hears = np.eye(10, dtype=bool)
    hears[graphs.receivers, graphs.senders] = True
    assert not hears[:8, 8:].any()
    for index in range(4):
        y = (np.maximum(x, 0) if index else x) @ params[f"weights{index}"][0]
        asks, offers = np.asarray(y @ params[f"attention{index}"]["kernel"]).T
        scores = np.add.outer(asks, offers)
        x = softmax(np.where(hears, np.maximum(scores, 0.2 * scores), -np.inf), 1) @ y
    np.testing.assert_allclose(found, x, atol=1e-5)


@pytest.mark.parametrize("gamma", [0, 2])
def test_the_focal_loss_is_optaxs_without_a_class_weight(gamma):
    logits, label = jnp.array([[0.0, 2], [1, -3], [0, 0.5], [4, 4]]), jnp.array([1, 0, 0, 1])
    expected = optax.sigmoid_focal_loss(logits[:, 1] - logits[:, 0], label, gamma=gamma)
    np.testing.assert_allclose(FocalLoss(gamma)(logits, label), expected, rtol=1e-3)


def test_the_patient_rules():
    ill, sizes = np.array([0.9, 0.6, 0.2, 0.7]), np.array([3, 1])
    logits = np.log(np.c_[ill, 1 - ill])
    for rule, expected in {"mean": 1.7 / 3, "all": 0.2, "noisy_or": 1 - 0.1 * 0.4 * 0.8}.items():
        found = patient_scores(logits, sizes, rule, 0)
        np.testing.assert_allclose(found, [[expected, 1 - expected], [0.7, 0.3]])
