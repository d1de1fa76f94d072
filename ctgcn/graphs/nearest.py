"""A graph in which each node hears only from its nearest neighbours, held in Jraph."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array

from ctgcn.graphs.layout import EdgeValues


class Nearest(NamedTuple):
    """A `Layout` in the nodes' own order. Each node receives equally many edges, in a row."""

    graph: jraph.GraphsTuple

    @property
    def size(self) -> int:
        return len(self.graph.senders)

    def _sent(self, values: Array) -> Array:
        return values[self.graph.senders.reshape(len(values), -1)]

    def arrange(self, values: Array, fill: float = 0) -> Array:
        return jnp.asarray(values)

    def restore(self, values: Array, nodes: int) -> Array:
        return values

    def pairs(self, f: Callable[[Array, Array], Array], values: Array) -> EdgeValues:
        return [f(values[:, None], self._sent(values))]

    def dots(self, x: Array) -> EdgeValues:
        return self.pairs(lambda a, b: (a * b).sum(-1), x)

    def multiply(self, weights: EdgeValues, x: Array) -> Array:
        # With equal counts, a sum along an axis does what a segment sum would, and much sooner.
        return (weights[0][..., None] * self._sent(x)).sum(1)

    def degrees(self, weights: EdgeValues, sender_mask: Array) -> tuple[Array, Array]:
        # Every node has equally many incoming edges, so their weight serves at both ends.
        return (self.multiply(weights, sender_mask),) * 2

    def least_eigenvalue(self, weights: EdgeValues, scale: Array) -> None:
        return None


def nearest(
    points: np.ndarray, cluster: np.ndarray, sender_mask: np.ndarray, count: int
) -> Nearest:
    """Each node's `count` nearest senders in its cluster. Loops of no weight fill up."""
    from sklearn.neighbors import NearestNeighbors  # slow to load

    own = np.arange(len(points), dtype=np.int32)
    senders = np.repeat(own[:, None], count, 1)
    for name in np.unique(cluster[sender_mask]):
        members = own[cluster == name]
        known = members[sender_mask[members]]
        search = NearestNeighbors(n_neighbors=min(count + 1, len(known)), algorithm="brute")
        found = known[search.fit(points[known]).kneighbors(points[members], return_distance=False)]
        itself_last = np.argsort(found == members[:, None], axis=1, kind="stable")[:, :count]
        senders[members, : itself_last.shape[1]] = np.take_along_axis(found, itself_last, 1)
    sizes = np.array([[len(own)], [senders.size]], np.int32)
    return Nearest(jraph.GraphsTuple(None, None, own.repeat(count), senders.ravel(), None, *sizes))
