"""The Chebyshev layers on the Cora citation graph, with the protocol of Kipf and Welling 2017.

    python -m experiments.cora cora.npz

Published by them for order 2: accuracy 81.2%. The file holds features, labels, edges (each once),
and the node numbers train and test.
"""

import sys
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.models.chebyshev import ChebyshevGcn
from ctgcn.training import devices, loop, noise
from ctgcn.training.replicas import Batched

ORDER, HIDDEN, EPOCHS, RATE, DROPOUT, L2, SEEDS = 2, 16, 200, 0.01, 0.5, 5e-4, 10


def accuracy(cora: Mapping[str, Array], key: Array) -> Array:
    x, label, train, test = (cora[name] for name in ("features", "labels", "train", "test"))
    x, node = x / x.sum(1, keepdims=True), jnp.arange(len(x))
    edges = jnp.zeros((len(x), len(x))).at[tuple(cora["edges"].T)].set(1)
    # A component of two nodes makes lambda_max exactly 2.
    layout, everyone = stack_clusters(np.zeros(len(x))), jnp.ones(len(x), bool)
    graph = scaled_laplacian(layout, [jnp.maximum(edges, edges.T)[None]], everyone, exact=False)
    network, salts = ChebyshevGcn(HIDDEN, 7, ORDER), jax.random.bits(key, (EPOCHS, 2))

    def loss(params: loop.Params, epoch: Array) -> tuple[Array, dict[str, Array]]:
        first, second = salts[epoch]
        keep = (
            noise.dropout(first, node, x.shape[1], DROPOUT),
            noise.dropout(second, node, HIDDEN, DROPOUT),
        )
        logits = jnp.asarray(network.apply(params, graph, x, keep))
        each = optax.softmax_cross_entropy_with_integer_labels(logits[train], label[train])
        return each.mean() + L2 / 2 * (params["params"]["first"] ** 2).sum(), {}

    start = loop.start(network.init(jax.random.fold_in(key, 1), graph, x), EPOCHS)
    params = loop.train(loss, lambda _: RATE, start, (0, EPOCHS)).params
    return (jnp.asarray(network.apply(params, graph, x)).argmax(1) == label)[test].mean()


if __name__ == "__main__":
    devices.start()
    run = Batched(accuracy, dict(np.load(sys.argv[1])), SEEDS)
    found = np.array(list(run(map(jax.random.PRNGKey, range(SEEDS)))))
    print(
        f"Test accuracy over {SEEDS} seeds: {found.mean():.1%}, deviation {found.std(ddof=1):.1%}"
    )
