"""A graph without edges between clusters, laid out as one dense block per cluster."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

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
    """For a constant matrix. A CPU takes five times as long over a transposed one."""
    return matrix @ x


_symmetric_product.defvjp(
    lambda matrix, x: (matrix @ x, matrix), lambda matrix, g: (None, matrix @ g)
)


class Blocks(NamedTuple):
    """A `Layout` of node numbers in (clusters, size) stacks. Padding is one past the last node."""

    stacks: Sequence[Any]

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
        return self._join(list(map(_symmetric_product, weights, self._split(x))))

    def least_eigenvalue(self, weights: EdgeValues, scale: Array) -> Array:
        least = (
            jnp.broadcast_to(jnp.linalg.eigvalsh(s * block * s.mT)[:, :1, None], s.shape)
            for block, s in zip(weights, self._split(scale), strict=True)
        )
        return self._join(list(least))


def stack_clusters(cluster: np.ndarray) -> Blocks:
    order = np.argsort(cluster, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(cluster[order])) + 1)
    stacks: list[list[np.ndarray]] = []
    for nodes in sorted(members, key=len, reverse=True):
        size = len(stacks[-1][0]) if stacks else 0
        if stacks and (len(nodes) >= LEAST_FILL * size or size <= SMALL_CLUSTER):
            stacks[-1].append(np.pad(nodes, (0, size - len(nodes)), constant_values=len(cluster)))
        else:
            stacks.append([nodes])
    return Blocks([np.array(stack, np.int32) for stack in stacks])
