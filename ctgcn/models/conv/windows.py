"""A 3-wide convolution of few input channels together with its max-pool: a network's first layer.

A 4-wide window holds all that the members of one pooling window read. One product with the
kernel, copied to each member's place, gives them all, and the unpooled image is never laid out.
"""

from itertools import product

import jax.numpy as jnp
from jax import Array

from ctgcn.models.conv.pooling import max_over
from ctgcn.models.conv.stages import in_chunks, permute

# Windows in one product: its result then stays in the core's own cache while it is pooled.
CHUNK_WINDOWS = 512


def _windows(x: Array) -> Array:
    """(n, *sizes, channels) -> (plane, taps x channels, windows in the plane)."""
    n, *sizes, channels = x.shape
    rank, halves = len(sizes), [size // 2 for size in sizes]
    x = jnp.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)])
    x = x.reshape(n, *(length for half in halves for length in (half + 1, 2)), channels)
    # Even and odd voxels apart, so that every tap is a contiguous slice.
    x = permute(x, (*range(2, 2 * rank + 1, 2), 0, 1, 2 * rank + 1, *range(3, 2 * rank, 2)))
    taps = []
    for tap in product(range(4), repeat=rank):
        first, *rest = (slice(t // 2, t // 2 + half) for t, half in zip(tap, halves, strict=True))
        taps.append(x[(*(t % 2 for t in tap), slice(None), first, slice(None), *rest)])
    return jnp.concatenate(taps, 2).reshape(n * halves[0], len(taps) * channels, -1)


def convolve_and_pool(x: Array, kernel: Array) -> Array:
    """For even sizes, stride 1 and a border of 1."""
    rank, features = x.ndim - 2, kernel.shape[-1]
    kernel = jnp.moveaxis(kernel, -1, 0)
    placed = [
        jnp.pad(kernel, [(0, 0), *((p, 1 - p) for p in member), (0, 0)])
        for member in product(range(2), repeat=rank)
    ]
    u = jnp.stack(placed).reshape(2**rank * features, -1)

    def block(planes: Array) -> Array:
        y = u @ permute(planes, (1, 0, 2)).reshape(u.shape[1], -1)
        y = max_over(y.reshape(2**rank, -1), [0]).reshape(features, -1)
        return permute(y, (1, 0)).reshape(len(planes), -1)

    planes = _windows(x)
    y = in_chunks(block, planes, CHUNK_WINDOWS // planes.shape[-1])
    return y.reshape(len(x), *(size // 2 for size in x.shape[1:-1]), features)
