"""A 3-wide convolution of few input channels together with its max-pool: a network's first layer.

So few channels starve a matrix product. Here each pooled value is one element-wise expression
with the features innermost, which keeps the kernel in registers and never stores the unpooled
image. The gradient finds each window's largest member in the value's lowest bits: see `pooling`.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

from ctgcn.models.conv import im2col
from ctgcn.models.conv.loops import LANES, chunk_size, cut, unfused
from ctgcn.models.conv.pooling import maximum, member_of, unpooled, with_member
from ctgcn.models.conv.sliding import Window

# Of the output's gradient, which every tap of the kernel reads from the core's own cache.
CHUNK_FLOATS = 2**17
SUMMED_WINDOWS = 8  # in one expression, before a reduction adds up the rest


def _padded(x: Array) -> Array:
    """With a border of zeros, and to even sizes."""
    return jnp.pad(x, [(0, 0), *((1, 1 + size % 2) for size in x.shape[1:-1]), (0, 0)])


def _pooled(sizes: Sequence[int], marked: bool, padded: Array, kernel: Array) -> Array:
    rank, halves = len(sizes), [-(-size // 2) for size in sizes]

    def at(*place: int) -> Array:
        """Each window's input at this place of its 4-wide neighbourhood, and in this channel."""
        ends = (start + 2 * half - 1 for start, half in zip(place, (*halves, 1), strict=True))
        return lax.slice(padded, (0, *place), (len(padded), *ends), (1, *[2] * rank, 1))

    shape = (len(padded), *halves, kernel.shape[-1])
    places = np.ndindex(*[4] * rank, padded.shape[-1])
    inputs = {place: jnp.broadcast_to(at(*place), shape) for place in places}
    taps = {tap: jnp.broadcast_to(kernel[tap], shape) for tap in np.ndindex(*kernel.shape[:-1])}

    def output(member: tuple[int, ...]) -> Array:
        terms = (lax.mul(inputs[*np.add(tap, (*member, 0))], w) for tap, w in taps.items())
        y = reduce(lax.add, terms)
        for axis, size in enumerate(sizes):
            if member[axis] and size % 2:
                y = jnp.where(lax.broadcasted_iota(int, shape, 1 + axis) < size // 2, y, -jnp.inf)
        return y

    return maximum([output(member) for member in np.ndindex(*[2] * rank)], marked)


def _at_argmax(candidates: list[Array], marked: Array) -> Array:
    """The candidate that each value's mark names, chosen bit by bit."""
    candidates = [jnp.broadcast_to(one, marked.shape) for one in candidates]
    bit, member = 1, member_of(marked)
    while len(candidates) > 1:
        is_second = member & bit != 0
        candidates = list(map(partial(lax.select_n, is_second), candidates[::2], candidates[1::2]))
        bit *= 2
    return candidates[0]


def _tap_gradient(tap: int, shifted: Array, marked: Array) -> Array:
    """Partial sums for `tap` of the last axis. `shifted` has moved the others' taps to 0."""
    rank, windows = shifted.ndim - 2, marked.shape[-2]
    step = chunk_size(windows, SUMMED_WINDOWS)
    shape = (*marked.shape[:-2], windows // step, shifted.shape[-1], marked.shape[-1])

    def term(first: int) -> Array:
        def at(*member: int) -> Array:
            start = (0, *member[:-1], 2 * first + member[-1] + tap, 0)
            end = (*shifted.shape[:-2], 2 * windows + tap, shifted.shape[-1])
            value = lax.slice(shifted, start, end, (1, *[2] * (rank - 1), 2 * step, 1))
            return lax.broadcast_in_dim(value, shape, range(rank + 2))

        g = lax.slice_in_dim(marked, first, None, step, rank)
        g = lax.broadcast_in_dim(g, shape, (*range(rank + 1), rank + 2))
        return g * _at_argmax([at(*member) for member in np.ndindex(*[2] * rank)], g)

    return reduce(lax.add, map(term, range(step)))


def _kernel_gradient(padded: Array, y: Array, g: Array) -> Array:
    """Only the largest member of each window has a gradient, so only its inputs are read."""
    (n, *sizes, channels), features = padded.shape, g.shape[-1]
    images = chunk_size(n, CHUNK_FLOATS // g[0].size)
    planes = chunk_size(g.shape[1], CHUNK_FLOATS // g[0, 0].size)
    extent = (images, 2 * planes, *(size - 2 for size in sizes[1:-1]))
    taps = np.array(list(np.ndindex(*[3] * (len(sizes) - 1))), np.int32)

    def chunk(first: Array) -> Array:
        own_y, own_g = (cut(a, list(first), (images, planes)) for a in (y, g))
        marked = with_member(own_g, member_of(own_y))

        def row_of_taps(tap: Array) -> Array:
            shifted = cut(padded, (first[0], 2 * first[1] + tap[0], *tap[1:]), extent)
            sums = (unfused(partial(_tap_gradient, last), shifted, marked) for last in range(3))
            return jnp.stack([one.reshape(-1, channels * features).sum(0) for one in sums])

        return lax.map(row_of_taps, taps)

    firsts = np.mgrid[:n:images, : g.shape[1] : planes].reshape(2, -1).T.astype(np.int32)
    return lax.map(chunk, firsts).sum(0).reshape(*[3] * len(sizes), channels, features)


def _input_gradient(sizes: tuple[int, ...], kernel: Array, y: Array, g: Array) -> Array:
    """For saliency maps, and for a layer that is not a network's first."""
    rank = len(sizes)
    g = unpooled(with_member(g, member_of(y)))[:, *map(slice, sizes)]
    window = Window(sizes, (3,) * rank, (1,) * rank, ((1, 1),) * rank, (1,) * rank)
    return im2col.input_gradient(window, 1, kernel, g)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _layer(marked: bool, x: Array, kernel: Array) -> Array:
    return unfused(partial(_pooled, x.shape[1:-1], marked), _padded(x), kernel)


def _forward(_: bool, x: CustomVJPPrimal, kernel: CustomVJPPrimal) -> tuple[Array, Any]:
    y = _layer(True, x.value, kernel.value)
    return y, (y, x.value, kernel.value if x.perturbed else None)


def _backward(_: bool, saved: Any, g: Array) -> tuple[Array | None, Array]:
    y, x, kernel = saved
    dx = None if kernel is None else _input_gradient(x.shape[1:-1], kernel, y, g)
    return dx, _kernel_gradient(_padded(x), y, g)


_layer.defvjp(_forward, _backward, symbolic_zeros=True)


def convolve_and_pool(x: Array, kernel: Array) -> Array:
    """For stride 1 and a padding of 1, in 2D or 3D."""
    features, wide = kernel.shape[-1], jnp.promote_types(x.dtype, jnp.float32)
    # A loop over part of a vector is several times slower.
    kernel = jnp.pad(kernel, [(0, 0)] * (kernel.ndim - 1) + [(0, -features % LANES)])
    y = _layer(False, x.astype(wide), kernel.astype(wide))
    return y[..., :features].astype(x.dtype)
