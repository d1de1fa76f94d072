"""Each patient's regions as a graph of their own, all patients batched in one Jraph tuple."""

from collections.abc import Callable

import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array

from ctgcn.graphs.nearest import nearest


def region_graphs(
    x: np.ndarray, sizes: np.ndarray, points: np.ndarray | None = None, neighbours: int = 0
) -> jraph.GraphsTuple:
    """Without `points` each graph is a clique, whose edges need not be listed."""
    graphs = jraph.GraphsTuple(x, None, None, None, None, sizes.astype(np.int32), None)
    if points is None:
        return graphs
    near = nearest(
        points, np.repeat(np.arange(len(sizes)), sizes), np.ones(len(x), bool), neighbours
    ).graph
    return graphs._replace(
        senders=near.senders, receivers=near.receivers, n_edge=graphs.n_node * neighbours
    )


def owners(graphs: jraph.GraphsTuple) -> Array:
    """The graph that each node belongs to."""
    count, nodes = len(graphs.n_node), len(graphs.nodes)
    return jnp.repeat(jnp.arange(count), graphs.n_node, total_repeat_length=nodes)


def patient_mean(graphs: jraph.GraphsTuple, owner: Array, equal: bool) -> Callable[[Array], Array]:
    """From nodes to each graph's mean. Graphs of `equal` size need no scatter."""
    count = len(graphs.n_node)
    if equal:
        return lambda x: x.reshape(count, -1, x.shape[-1]).mean(1)
    sizes = jnp.maximum(graphs.n_node, 1)[:, None]
    return lambda x: jraph.segment_sum(x, owner, count, indices_are_sorted=True) / sizes


def to_nodes(values: Array, owner: Array, equal: bool) -> Array:
    """Each graph's row for each of its nodes."""
    return jnp.repeat(values, len(owner) // len(values), 0) if equal else values[owner]
