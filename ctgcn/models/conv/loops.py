"""Building blocks that keep XLA's CPU code on simple, vectorised loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")
ArrayMap = Callable[[Array], Array]


def unfused(f: Callable[..., T], *args: Any) -> T:
    """`f(*args)`, compiled apart from its neighbours.

    XLA fuses a transpose or reshape into the loop that reads it, which then runs scalar and up
    to twenty times slower. It drops `optimization_barrier` before it fuses, but never fuses
    across a conditional, and the barrier hides that this one always takes its first branch.
    """
    result = jax.eval_shape(f, *args)

    def never(*_: Any) -> T:
        return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), result)

    return lax.cond(lax.optimization_barrier(jnp.bool_(True)), f, never, *args)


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


def chunk_size(length: int, most: int) -> int:
    """The largest size up to `most` that divides `length`."""
    return max(n for n in range(1, min(max(most, 1), length) + 1) if length % n == 0)


def in_chunks(block: ArrayMap, x: Array, size: int) -> Array:
    """`block` over at most `size` samples at a time, so that its large intermediates stay few.

    Only a pool's argmax is kept for the gradient: recomputing the input transform costs no
    more than storing it.
    """
    size = chunk_size(len(x), size)
    if size == len(x):
        return block(x)
    keep = jax.checkpoint_policies.save_only_these_names("argmax")
    chunks = x.reshape(-1, size, *x.shape[1:])
    y = lax.map(jax.checkpoint(block, policy=keep, prevent_cse=False), chunks)
    return y.reshape(len(x), *y.shape[2:])
