"""Building blocks that keep XLA's CPU code on simple, vectorised loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxpr_as_fun

LANES = 16  # floats in the widest vectors
T = TypeVar("T")
ArrayMap = Callable[[Array], Array]


def unfused(f: Callable[..., T], *args: Any) -> T:
    """`f(*args)`, compiled apart from its neighbours on a CPU.

    XLA fuses a transpose or reshape into the loop that reads it, which then runs scalar and up
    to twenty times slower. It drops `optimization_barrier` before it fuses, but never fuses
    across a call that it is told not to inline.
    """
    traced, result = jax.make_jaxpr(f, return_shape=True)(*args)
    inline = jaxpr_as_fun(traced)  # traced outside the mark, which the calls in `f` would inherit

    def apart(*leaves: Any) -> Any:
        with set_xla_metadata(inlineable="false"):
            return jax.jit(inline)(*leaves)

    leaves = lax.platform_dependent(*jax.tree.leaves(args), cpu=apart, default=inline)
    return jax.tree.unflatten(jax.tree.structure(result), leaves)


def linear(forward: ArrayMap, transpose: ArrayMap, x: Array) -> Array:
    """A linear map and its hand-written transpose, each one loop of its own."""
    f = jax.custom_vjp(lambda v: unfused(forward, v))
    f.defvjp(lambda v: (f(v), None), lambda _, g: (unfused(transpose, g),))
    return f(x)


def permute(x: Array, axes: Sequence[int]) -> Array:
    """A transpose that is carried out as a plain copy, in both directions."""
    back = tuple(np.argsort(axes))
    return linear(lambda v: v.transpose(axes), lambda g: g.transpose(back), x)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _matmul_to_fewer_columns(x: Array, w: Array, precision: str | None) -> Array:
    return jnp.matmul(x, w, precision=precision)


def _matmul_backward(precision: str | None, saved: Any, g: Array) -> tuple[Array, Array]:
    (x, w), times = saved, partial(jnp.matmul, precision=precision)
    return times(g, w.mT), unfused(jnp.matrix_transpose, times(g.mT, x))


_matmul_to_fewer_columns.defvjp(
    lambda x, w, precision: (jnp.matmul(x, w, precision=precision), (x, w)), _matmul_backward
)


def matmul(x: Array, w: Array, precision: str | None = None) -> Array:
    """`x @ w`. The gradient of `w` is computed with its shorter side first: half again as fast."""
    if w.shape[-2] > w.shape[-1]:
        return _matmul_to_fewer_columns(x, w, precision)
    return jnp.matmul(x, w, precision=precision)


def divisors(length: int) -> list[int]:
    return [n for n in range(1, length + 1) if length % n == 0]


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
