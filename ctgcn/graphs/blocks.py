"""A graph without edges between clusters, laid out as one dense block per cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.graphs.layout import EdgeValues

# Clusters of like size share a stack, so that many clusters do not mean many kernels to compile.
LEAST_FILL = 0.8
SMALL_CLUSTER = 32


@jax.custom_vjp
def _symmetric_product(matrix: Array, x: Array) -> Array:
    """Its gradient does without the transpose, over which a CPU takes five times as long."""
    return matrix @ x


# XLA drops the matrix's gradient where nothing asks for it.
_symmetric_product.defvjp(
    lambda matrix, x: (matrix @ x, (matrix, x)), lambda kept, g: (g @ kept[1].mT, kept[0] @ g)
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    """A `Layout` with a dense block for each cluster: `weights[i, j]` leads from j to i.

    Attributes:
        stacks: arrays of node numbers, a row for each cluster. Padding is one past the last node.
        symmetric: promises that no weight is negative and that each equals its reverse, which
            makes gradients quicker. Otherwise edges may be directed, and of either sign.
    """

    stacks: Sequence[np.ndarray]
    symmetric: bool = field(default=False, metadata={"static": True})

    @property
    def size(self) -> int:
        return sum(stack.size * stack.shape[1] for stack in self.stacks)

    def _order(self) -> Array:
        return jnp.concatenate([stack.ravel() for stack in self.stacks])

    def _split(self, values: Array) -> list[Array]:
        parts = jnp.split(values, list(accumulate(stack.size for stack in self.stacks))[:-1])
        return [
            part.reshape(*stack.shape, *values.shape[1:])
            for part, stack in zip(parts, self.stacks, strict=True)
        ]

    def _join(self, parts: Sequence[Array]) -> Array:
        return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])

    def arrange(self, values: Array, fill: float = 0) -> Array:
        return jnp.take(values, self._order(), axis=0, mode="fill", fill_value=fill)

    def restore(self, values: Array, nodes: int) -> Array:
        empty = jnp.zeros((nodes, *values.shape[1:]), values.dtype)
        return empty.at[self._order()].set(values, mode="drop")

    def pairs(self, f: Callable[[Array, Array], Array], values: Array) -> EdgeValues:
        return [f(part[:, :, None], part[:, None]) for part in self._split(values)]

    def dots(self, x: Array) -> EdgeValues:
        return [jnp.matmul(p, p.mT, precision=lax.Precision.HIGHEST) for p in self._split(x)]

    def multiply(self, weights: EdgeValues, x: Array) -> Array:
        product = _symmetric_product if self.symmetric else jnp.matmul
        return self._join(list(map(product, weights, self._split(x))))

    def degrees(self, weights: EdgeValues, sender_mask: Array) -> tuple[Array, Array]:
        if self.symmetric:
            return (self.multiply(weights, sender_mask),) * 2
        sizes = [jnp.abs(block) for block in weights]
        outgoing = self.multiply([block.mT for block in sizes], sender_mask)
        # A node that only non-senders hear must still reach them.
        return self.multiply(sizes, sender_mask), jnp.where(outgoing > 0, outgoing, 1)

    def least_eigenvalue(self, weights: EdgeValues, scale: Array) -> Array:
        least = (
            jnp.broadcast_to(jnp.linalg.eigvalsh(s * block * s.mT)[:, :1, None], s.shape)
            for block, s in zip(weights, self._split(scale), strict=True)
        )
        return self._join(list(least))


def stack_clusters(cluster: np.ndarray, symmetric: bool = False) -> Blocks:
    """The blocks for nodes with these cluster numbers."""
    order = np.argsort(cluster, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(cluster[order])) + 1)
    stacks: list[list[np.ndarray]] = []
    for nodes in sorted(members, key=len, reverse=True):
        size = len(stacks[-1][0]) if stacks else 0
        if stacks and (len(nodes) >= LEAST_FILL * size or size <= SMALL_CLUSTER):
            stacks[-1].append(np.pad(nodes, (0, size - len(nodes)), constant_values=len(cluster)))
        else:
            stacks.append([nodes])
    return Blocks([np.array(stack, np.int32) for stack in stacks], symmetric)
