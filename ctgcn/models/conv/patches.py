"""Any convolution as one matrix product over its patches."""

from collections.abc import Sequence
from itertools import product
from math import prod

import jax.numpy as jnp
from jax import Array, lax

from ctgcn.models.conv.stages import in_chunks

CHUNK_FLOATS = 2**22


def convolve(
    x: Array, kernel: Array, stride: Sequence[int], padding: Sequence[tuple[int, int]], groups: int
) -> Array:
    """The convolution. Taps that only ever meet padding are left out."""
    outputs, live = [], []
    for size, width, step, (low, high) in zip(
        x.shape[1:-1], kernel.shape[:-2], stride, padding, strict=True
    ):
        count = (size + low + high - width) // step + 1
        outputs.append(count)
        live.append(range(max(0, low - (count - 1) * step), min(width, low + size)))
    kernel = kernel[tuple(slice(taps.start, taps.stop) for taps in live)]
    inputs, features = kernel.shape[-2:]
    matrix = kernel.reshape(-1, groups, features // groups)

    def block(chunk: Array) -> Array:
        chunk = jnp.pad(chunk, [(0, 0), *padding, (0, 0)])
        taps = []
        for tap in product(*live):
            ends = [t + (n - 1) * s + 1 for t, n, s in zip(tap, outputs, stride, strict=True)]
            cut = lax.slice(chunk, (0, *tap, 0), (len(chunk), *ends, x.shape[-1]), (1, *stride, 1))
            taps.append(cut.reshape(-1, groups, inputs))
        y = jnp.einsum("pgk,kgo->pgo", jnp.concatenate(taps, -1), matrix)
        return y.reshape(len(chunk), *outputs, features)

    return in_chunks(block, x, CHUNK_FLOATS // (len(matrix) * groups * prod(outputs)))
