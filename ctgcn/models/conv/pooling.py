"""Max-pooling, alone and as the last step of a convolution.

A window's members are numbered in the order of the array, so the last axis has the lowest bit.
Like PyTorch, a tie's gradient goes to the first.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv import sliding
from ctgcn.models.conv.loops import permute, unfused

MEMBER_BITS = 0b111
MOST_MEMBERS = 127  # an argmax is kept in one byte


def _argmax(members: Sequence[Array], best: Array, dtype: np.dtype) -> Array:
    found = jnp.zeros(best.shape, dtype)
    for number, value in reversed(list(enumerate(members))):
        found = lax.select(lax.eq(value, best), lax.full_like(found, number), found)
    return found


def _bits(x: Array) -> Array:
    return x.view(f"int{8 * x.itemsize}")


def member_of(marked: Array) -> Array:
    """The number that `with_member` left in each value."""
    return _bits(marked) & MEMBER_BITS


@jax.custom_jvp
def with_member(x: Array, member: Array) -> Array:
    """`x` with a number in its three lowest bits, which moves a float32 by under a millionth."""
    return (_bits(x) & ~MEMBER_BITS | member).view(x.dtype)


with_member.defjvps(lambda tangent, *_: tangent, None)


def maximum(members: Sequence[Array], marked: bool) -> Array:
    """If `marked` for a gradient, `with_member` that holds it: XLA's loops have only one result."""
    best = reduce(lax.max, members)
    return with_member(best, _argmax(members, best, _bits(best).dtype)) if marked else best


def unpooled(marked: Array) -> Array:
    """Doubles the middle axes: each value goes to the member that it names, and zero to others."""
    n, *sizes, channels = marked.shape
    numbers = np.arange(2 ** len(sizes), dtype=np.int32).reshape(1, *[1, 2] * len(sizes), 1)

    def spread(marked: Array) -> Array:
        marked = jnp.expand_dims(marked, range(2, 2 * len(sizes) + 1, 2))
        return jnp.where(member_of(marked) == numbers, marked, 0)

    return unfused(spread, marked).reshape(n, *(2 * size for size in sizes), channels)


@jax.custom_vjp
def _largest(members: Array) -> Array:
    """Over the first axis. Only the argmax is kept for the gradient: one byte per output."""
    return unfused(lambda v: reduce(lax.max, v), members)


def _largest_forward(members: Array) -> tuple[Array, tuple[Array, Array]]:
    best = _largest(members)
    argmax = unfused(
        lambda v, b: _argmax(list(v), b, np.dtype("int32")).astype("int8"), members, best
    )
    return best, (argmax, jnp.arange(len(members), dtype="int8"))


def _largest_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array]:
    return (unfused(lambda a, n, g: jnp.where(a[None] == n[:, None], g[None], 0), *saved, g),)


_largest.defvjp(_largest_forward, _largest_backward)


def max_pool_blocks(x: Array, widths: Sequence[int]) -> Array:
    """Over windows that lie side by side. The last may be cut short."""
    n, *sizes, channels = x.shape
    pairs = [
        (-(-size // width), min(size, width)) for size, width in zip(sizes, widths, strict=True)
    ]
    if all(inner == 1 for _, inner in pairs):
        return x
    edges = [(0, outer * inner - size) for (outer, inner), size in zip(pairs, sizes, strict=True)]
    x = jnp.pad(x, [(0, 0), *edges, (0, 0)], constant_values=-jnp.inf)
    x = x.reshape(n, *(length for pair in pairs for length in pair), channels)
    x = permute(x, (*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim, 2)))
    shape = x.shape[len(sizes) :]
    return _largest(x.reshape(-1, prod(shape))).reshape(shape)


def max_pool_2(x: Array) -> Array:
    """Halves every spatial axis, rounding up."""
    return max_pool_blocks(x, [2] * (x.ndim - 2))


def max_pool(x: Array, window: sliding.Window) -> Array:
    """Over any windows of at most `MOST_MEMBERS` values, in one to three dimensions."""
    sizes, widths, strides, padding, _ = window
    if widths == strides and all(
        low == 0 and high < w for (low, high), w in zip(padding, widths, strict=True)
    ):
        covered = (
            slice(count * width) for count, width in zip(window.outputs, widths, strict=True)
        )
        return max_pool_blocks(x[:, *covered], widths)
    if len(sizes) == 2:
        return sliding.max_pool(x, window)
    # The last axis alone, as images of one row. Then the other two, with the last as channels.
    row = (1, sizes[-1]), (1, widths[-1]), (1, strides[-1]), ((0, 0), padding[-1])
    y = sliding.max_pool(x.reshape(-1, 1, *x.shape[-2:]), sliding.Window(*row, (1, 1)))
    if len(sizes) == 3:
        plane = sliding.Window(sizes[:2], widths[:2], strides[:2], padding[:2], (1, 1))
        y = sliding.max_pool(y.reshape(*x.shape[:3], -1), plane)
    return y.reshape(len(x), *window.outputs, x.shape[-1])
