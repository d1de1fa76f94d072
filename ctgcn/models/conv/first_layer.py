"""A 3-wide convolution of few input channels together with its max-pool: a network's first layer.

Patches are gathered a few planes at a time, as in im2col, with the members of each 2-wide pooling
window as separate columns. The product is pooled while it is in the cache, so the unpooled image
is never stored.
"""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv.loops import in_chunks, permute, unfused
from ctgcn.models.conv.pooling import max_over

# Windows in one product: its result then stays in the core's own cache.
CHUNK_WINDOWS = 512


def _input_positions(size: int) -> np.ndarray:
    """(tap, member, window): the position that is read along a padded axis.

    Along an odd axis the last window has one member twice, which leaves its maximum as it is.
    """
    outputs = np.minimum(np.arange(0, size, 2) + np.arange(2)[:, None], size - 1)
    return np.arange(3)[:, None, None] + outputs


def convolve_and_pool(x: Array, kernel: Array) -> Array:
    """For stride 1 and a padding of 1, in 2D or 3D."""
    n, *sizes, channels = x.shape
    rank, features, halves = len(sizes), kernel.shape[-1], [-(-size // 2) for size in sizes]
    x = jnp.pad(jnp.moveaxis(x, -1, -2), [(0, 0), *[(1, 1)] * (rank - 1), (0, 0), (0, 0)])
    # A product with zeros and ones copies the last axis, so that each read along it is one row.
    copy = np.arange(1, sizes[-1] + 1)[:, None] == _input_positions(sizes[-1]).ravel()
    rows = jnp.matmul(
        x.reshape(-1, sizes[-1]), copy.astype(x.dtype), precision=lax.Precision.HIGHEST
    )
    rows = rows.reshape(-1, halves[-1])
    # Row numbers as (middle tap, last tap, channel, middle member, last member, middle window).
    middle = _input_positions(sizes[1]) if rank == 3 else np.zeros((1, 1, 1), int)
    last = np.arange(6 * channels).reshape(channels, 3, 2).swapaxes(0, 1)
    inner = middle[:, None, None, :, None] * last.size + last[None, :, :, None, :, None]
    inner = inner.reshape(1, -1, 1, 2 ** (rank - 1), 1, middle.shape[-1]).astype(np.int32)
    planes = _input_positions(sizes[0]).transpose(2, 0, 1)
    first = np.arange(n)[:, None, None, None] * (sizes[0] + 2) + planes
    starts = first.reshape(-1, 3, 2) * (len(rows) // n // (sizes[0] + 2))
    u = kernel.reshape(-1, features).T

    def block(planes: Array) -> Array:
        index = planes.transpose(1, 2, 0).reshape(3, 1, 2, 1, -1, 1) + inner
        patches = unfused(lambda a, i: jnp.take(a, i, 0, mode="clip"), rows, index.ravel())
        y = max_over((u @ patches.reshape(u.shape[1], -1)).reshape(features, 2**rank, -1), [1])
        return permute(y, (1, 0)).reshape(len(planes), -1)

    y = in_chunks(block, jnp.asarray(starts, jnp.int32), CHUNK_WINDOWS // prod(halves[1:]))
    return y.reshape(n, *halves, features)
