"""Max-pooling of width and stride 2, alone and as the last step of a convolution.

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

from ctgcn.models.conv.loops import permute, unfused

MEMBER_BITS = 0b111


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


def marked_maximum(members: Sequence[Array]) -> Array:
    """The maximum, `with_member` that holds it: one of XLA's loops has only one result."""
    best = reduce(lax.max, members)
    return with_member(best, _argmax(members, best, _bits(best).dtype))


@jax.custom_vjp
def _maximum(members: Array) -> Array:
    """Over the first axis. Only the argmax is kept for the gradient: one byte per output."""
    return unfused(lambda v: reduce(lax.max, v), members)


def _maximum_forward(members: Array) -> tuple[Array, tuple[Array, Array]]:
    best = _maximum(members)
    argmax = unfused(lambda v, b: _argmax(list(v), b, np.dtype("int32")).astype("int8"), members, best)
    return best, (argmax, jnp.arange(len(members), dtype="int8"))


def _maximum_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array]:
    return (unfused(lambda a, n, g: jnp.where(a[None] == n[:, None], g[None], 0), *saved, g),)


_maximum.defvjp(_maximum_forward, _maximum_backward)


def max_pool_2(x: Array) -> Array:
    """Halves every spatial axis, rounding up."""
    n, *sizes, channels = x.shape
    if max(sizes) == 1:
        return x
    pairs = [(-(-size // 2), min(size, 2)) for size in sizes]
    edges = [(0, outer * inner - size) for (outer, inner), size in zip(pairs, sizes, strict=True)]
    x = jnp.pad(x, [(0, 0), *edges, (0, 0)], constant_values=-jnp.inf)
    x = x.reshape(n, *(length for pair in pairs for length in pair), channels)
    x = permute(x, (*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim, 2)))
    shape = x.shape[len(sizes) :]
    return _maximum(x.reshape(-1, prod(shape))).reshape(shape)
