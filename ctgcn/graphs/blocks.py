"""A graph without edges between clusters, laid out as one dense block per cluster."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

# Clusters of like size share a stack, so that many clusters do not mean many kernels to compile.
LEAST_FILL = 0.8
SMALL_CLUSTER = 32


def stack_clusters(cluster: np.ndarray) -> list[np.ndarray]:
    """Node numbers as (clusters, size) stacks. Padding is numbered one past the last node."""
    members = [np.flatnonzero(cluster == name) for name in np.unique(cluster)]
    stacks: list[list[np.ndarray]] = []
    for nodes in sorted(members, key=len, reverse=True):
        size = len(stacks[-1][0]) if stacks else 0
        if stacks and (len(nodes) >= LEAST_FILL * size or size <= SMALL_CLUSTER):
            stacks[-1].append(np.pad(nodes, (0, size - len(nodes)), constant_values=len(cluster)))
        else:
            stacks.append([nodes])
    return [np.array(stack, np.int32) for stack in stacks]


def to_blocks(values: Array, stack: Array, fill: int = 0) -> Array:
    """Per-node `values` in a stack's layout."""
    return jnp.take(values, stack, axis=0, mode="fill", fill_value=fill)


def from_blocks(blocks: Sequence[Array], stacks: Sequence[Array], nodes: int) -> Array:
    """The inverse of `to_blocks`, over all stacks."""
    values = jnp.zeros((nodes, *blocks[0].shape[2:]), blocks[0].dtype)
    for block, stack in zip(blocks, stacks, strict=True):
        values = values.at[stack].set(block, mode="drop")
    return values
