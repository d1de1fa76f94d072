"""Any convolution as one matrix product: each output's patch of inputs becomes a row (im2col)."""

from itertools import product
from math import prod

import jax
import jax.numpy as jnp
from jax import Array, lax

from ctgcn.models.conv.loops import chunk_size
from ctgcn.models.conv.sliding import Window

CHUNK_FLOATS = 2**22


def convolve(x: Array, kernel: Array, window: Window, groups: int) -> Array:
    """The convolution. Taps of the kernel that only ever meet padding are left out."""
    outputs, used, offsets = window.outputs, [], []
    for size, width, step, (low, _), gap, count in zip(*window, outputs, strict=True):
        taps = [t for t in range(width) if -(count - 1) * step <= t * gap - low < size] or [0]
        used.append(slice(taps[0], taps[-1] + 1))
        offsets.append([t * gap for t in taps])
    inputs, features = kernel.shape[-2:]
    matrix = kernel[tuple(used)].reshape(-1, groups, features // groups)

    def block(chunk: Array) -> Array:
        chunk = jnp.pad(chunk, [(0, 0), *window.padding, (0, 0)])
        columns, steps = [], (1, *window.strides, 1)
        for at in product(*offsets):
            ends = [a + (n - 1) * s + 1 for a, n, s in zip(at, outputs, steps[1:-1], strict=True)]
            cut = lax.slice(chunk, (0, *at, 0), (len(chunk), *ends, x.shape[-1]), steps)
            columns.append(cut.reshape(-1, groups, inputs))
        y = jnp.einsum("pgk,kgo->pgo", jnp.concatenate(columns, -1), matrix)
        return y.reshape(len(chunk), *outputs, features)

    size = chunk_size(len(x), CHUNK_FLOATS // (len(matrix) * groups * prod(outputs)))
    if size == len(x):
        return block(x)
    # Cutting the patches again for the gradient costs no more than storing them.
    y = lax.map(jax.checkpoint(block, prevent_cse=False), x.reshape(-1, size, *x.shape[1:]))
    return y.reshape(len(x), *y.shape[2:])
