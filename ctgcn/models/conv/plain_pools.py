"""Lends our max-pool to a network that calls `flax.linen.max_pool`.

That is a function and not a layer, so Flax cannot intercept it. It is found in the traced network.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from ctgcn.models.conv.dispatch import max_pool
from ctgcn.models.conv.pooling import MOST_MEMBERS

T = TypeVar("T")


def _faster(step: JaxprEqn) -> JaxprEqn:
    """Our pool in place of XLA's, if `step` pools the spatial axes of a batch of images."""
    if step.primitive is not lax.reduce_window_max_p:
        return step
    x: Any = step.invars[0].aval
    y: Any = step.outvars[0].aval
    how = [step.params[name] for name in ("window_dimensions", "window_strides", "padding")]
    supported = (
        3 <= x.ndim <= 5
        and jnp.issubdtype(x.dtype, jnp.floating)
        and min(x.size, y.size) > 0
        and [(a[0], a[-1]) for a in how] == [(1, 1), (1, 1), ((0, 0), (0, 0))]
        and min(map(min, how[2])) >= 0
        and prod(how[0]) <= MOST_MEMBERS
        and {*step.params["base_dilation"], *step.params["window_dilation"]} == {1}
    )
    if not supported:
        return step
    widths, strides, padding = (a[1:-1] for a in how)
    pool = jax.jit(partial(max_pool, widths=widths, strides=strides, padding=padding))
    (call,) = jax.make_jaxpr(pool)(x).eqns
    return call.replace(invars=step.invars, outvars=step.outvars)


def with_fast_pooling(f: Callable[[Array], T]) -> Callable[[Array], T]:
    """`f` with the same values and gradients. Pools in a `jit`, `scan` or `remat` stay XLA's."""

    def faster(x: Array) -> T:
        traced, result = jax.make_jaxpr(f, return_shape=True)(x)
        program = traced.jaxpr.replace(eqns=list(map(_faster, traced.eqns)))
        leaves = jax.core.eval_jaxpr(program, traced.consts, x)
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return faster
