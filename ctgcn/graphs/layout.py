"""What a graph network needs of the way that a graph's edges are stored."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jax import Array

# A value for each edge, in as many parts as the layout has.
EdgeValues = Sequence[Array]


class Layout(Protocol):
    """A layout has its own order of the nodes, which may include padding.

    Apart from `arrange`, every method takes arrays in that order. Edges lead from senders to
    receivers.
    """

    @property
    def size(self) -> int:
        """How many edges are stored."""
        ...

    def arrange(self, values: Array, fill: float = 0) -> Array:
        """From the nodes' order to the layout's. Padding gets `fill`."""
        ...

    def restore(self, values: Array, nodes: int) -> Array:
        """Back to the nodes' order."""
        ...

    def pairs(self, f: Callable[[Array, Array], Array], values: Array) -> EdgeValues:
        """`f(receiver's value, sender's value)` for every edge. `f` must broadcast."""
        ...

    def dots(self, x: Array) -> EdgeValues:
        """The dot product of the two ends' rows."""
        ...

    def multiply(self, weights: EdgeValues, x: Array) -> Array:
        """The adjacency matrix times `x`."""
        ...

    def degrees(self, weights: EdgeValues, sender_mask: Array) -> tuple[Array, Array]:
        """What normalises the edges into each node, and those out of it. Only senders count."""
        ...

    def least_eigenvalue(self, weights: EdgeValues, scale: Array) -> Array | None:
        """For each node, that of its cluster's `scale A scale`; None if it cannot be had."""
        ...
