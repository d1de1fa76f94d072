"""Building blocks that keep XLA's CPU code on simple, vectorised loops."""

from collections.abc import Callable, Sequence
from math import isqrt
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

LANES = 16  # floats in the widest vectors
T = TypeVar("T")
ArrayMap = Callable[[Array], Array]


def unfused(f: Callable[..., T], *args: Any) -> T:
    """`f(*args)`, compiled apart from its neighbours on a CPU.

    XLA fuses a transpose or reshape into the loop that reads it, which then runs scalar and up
    to twenty times slower. It drops `optimization_barrier` before it fuses, but never fuses
    across a call that it is told not to inline.
    """
    call = jax.jit(f)
    return lax.platform_dependent(
        *args, cpu=lambda *a: set_xla_metadata(call(*a), inlineable="false"), default=call
    )


def linear(forward: ArrayMap, transpose: ArrayMap, x: Array) -> Array:
    """A linear map and its hand-written transpose, each one loop of its own."""
    f = jax.custom_vjp(lambda v: unfused(forward, v))
    f.defvjp(lambda v: (f(v), None), lambda _, g: (unfused(transpose, g),))
    return f(x)


def permute(x: Array, axes: Sequence[int]) -> Array:
    """A transpose that is carried out as a plain copy, in both directions."""
    back = tuple(np.argsort(axes))
    return linear(lambda v: v.transpose(axes), lambda g: g.transpose(back), x)


@jax.custom_vjp
def _matmul_to_fewer_columns(x: Array, w: Array) -> Array:
    return x @ w


def _matmul_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, w = saved
    return g @ w.T, unfused(jnp.transpose, g.T @ x)


_matmul_to_fewer_columns.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_backward)


def matmul(x: Array, w: Array) -> Array:
    """`x @ w`. The gradient of `w` is computed with its shorter side first: half again as fast."""
    return _matmul_to_fewer_columns(x, w) if w.shape[0] > w.shape[1] else x @ w


def divisors(length: int) -> list[int]:
    small = [n for n in range(1, isqrt(length) + 1) if length % n == 0]
    return sorted({*small, *(length // n for n in small)})


def nearest_divisor(length: int, wanted: float) -> int:
    return min(divisors(length), key=lambda n: max(n / wanted, wanted / n))


def chunk_size(length: int, most: int) -> int:
    """The largest size up to `most` that divides `length`."""
    return max(n for n in divisors(length) if n <= max(most, 1))


def _corner(x: Array, start: Sequence[Any]) -> list[Any]:
    return [*start, *[np.int32(0)] * (x.ndim - len(start))]


def cut(x: Array, start: Sequence[Any], sizes: Sequence[int]) -> Array:
    """A part along the leading axes, from a traced 32-bit `start`."""
    shape = (*sizes, *x.shape[len(sizes) :])
    return lax.dynamic_slice(x, _corner(x, start), shape, allow_negative_indices=False)


def paste(x: Array, part: Array, start: Sequence[Any]) -> Array:
    """`x` with `part` in the place that `cut` reads."""
    return lax.dynamic_update_slice(x, part, _corner(x, start), allow_negative_indices=False)
