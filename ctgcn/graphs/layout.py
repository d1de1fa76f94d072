"""What the population graph needs of the way its edges are stored."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jax import Array

# A value for each edge, in as many parts as the layout has.
EdgeValues = Sequence[Array]


class Layout(Protocol):
    """Nodes lie in slots, some of which may be padding. Edges lead from senders to receivers."""

    def arrange(self, values: Array, fill: float = 0) -> Array:
        """From nodes to slots."""
        ...

    def restore(self, values: Array, nodes: int) -> Array:
        """From slots to nodes."""
        ...

    def pairs(self, f: Callable[[Array, Array], Array], values: Array) -> EdgeValues:
        """`f(receiver's value, sender's value)` for every edge. `f` must broadcast."""
        ...

    def dots(self, x: Array) -> EdgeValues:
        """The dot product of the two ends' rows."""
        ...

    def multiply(self, weights: EdgeValues, x: Array) -> Array:
        """The adjacency matrix times `x`. Where edges run both ways, they must weigh the same."""
        ...

    def least_eigenvalue(self, weights: EdgeValues, scale: Array) -> Array | None:
        """For each slot, that of its cluster's `scale A scale`; nothing if it cannot be had."""
        ...
