"""Max-pooling, alone and as the last step of a convolution.

A window's members are numbered in the order of the array, so the last axis has the lowest bit.
Like PyTorch, a tie's gradient goes to the first.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv import sliding
from ctgcn.models.conv.loops import unfused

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
    """The largest of a window's members.

    If `marked`, the result's lowest bits say which member that is, for the gradient. A separate
    argmax would compute the members again, since each of XLA's loops has only one result.
    """
    best = reduce(lax.max, members)
    return with_member(best, _argmax(members, best, _bits(best).dtype)) if marked else best


def _to_member(widths: Sequence[int], member: Array | None, g: Array) -> Array:
    """Widens the middle axes: each value goes to its `member`, or else to the one of its mark."""
    n, *sizes, channels = g.shape
    within = range(2, 2 * len(sizes) + 1, 2)
    numbers = np.arange(prod(widths), dtype=np.int32).reshape(widths)
    numbers = np.expand_dims(numbers, [0, *range(1, 2 * len(sizes) + 2, 2)])

    def spread(member: Array | None, g: Array) -> Array:
        member = member_of(g) if member is None else member.astype("int32")
        return jnp.where(jnp.expand_dims(member, within) == numbers, jnp.expand_dims(g, within), 0)

    return unfused(spread, member, g).reshape(n, *np.multiply(sizes, widths), channels)


def unpooled(marked: Array) -> Array:
    """Doubles the middle axes: each value goes to the member that it names, and zero to others."""
    return _to_member([2] * (marked.ndim - 2), None, marked)


def _members(widths: tuple[int, ...], x: Array) -> list[Array]:
    return [lax.slice(x, (0, *at, 0), x.shape, (1, *widths, 1)) for at in np.ndindex(*widths)]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _largest(widths: tuple[int, ...], x: Array) -> Array:
    """Of whole windows. Only the argmax is kept for the gradient: one byte per output."""
    return unfused(lambda v: reduce(lax.max, _members(widths, v)), x)


def _largest_forward(widths: tuple[int, ...], x: Array) -> tuple[Array, Array]:
    def argmax(x: Array, best: Array) -> Array:
        return _argmax(_members(widths, x), best, np.dtype("int32")).astype("int8")

    best = _largest(widths, x)
    return best, unfused(argmax, x, best)


def _largest_backward(widths: tuple[int, ...], argmax: Array, g: Array) -> tuple[Array]:
    return (_to_member(widths, argmax, g),)


_largest.defvjp(_largest_forward, _largest_backward)


def max_pool_blocks(x: Array, widths: Sequence[int]) -> Array:
    """Over windows that lie side by side. The last may be cut short."""
    sizes = x.shape[1:-1]
    widths = tuple(map(min, widths, sizes))
    edges = [(0, -size % width) for size, width in zip(sizes, widths, strict=True)]
    return _largest(widths, jnp.pad(x, [(0, 0), *edges, (0, 0)], constant_values=-jnp.inf))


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
