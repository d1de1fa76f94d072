"""Max-pooling that keeps only the argmax for its gradient: one byte per output."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from ctgcn.models.conv.loops import permute, unfused


def max_over(y: Array, axes: Sequence[int], ignored: Sequence[np.ndarray] = ()) -> Array:
    """The maximum over a few short outer axes. Like PyTorch, a tie's gradient goes to the first.

    Each of `ignored` marks values to pass over. It broadcasts to `y`.
    """
    shape = [n if axis in axes else 1 for axis, n in enumerate(y.shape)]
    numbers = np.arange(prod(shape), dtype=np.int8).reshape(shape)

    def candidate(v: Array, index: Sequence[int]) -> Array:
        def part(a: Any) -> Any:
            return a[
                tuple(i % a.shape[k] if k in axes else slice(None) for k, i in enumerate(index))
            ]

        marks = [part(mask) for mask in ignored if part(mask).any()]
        return reduce(lambda kept, mark: jnp.where(mark, -jnp.inf, kept), marks, part(v))

    def candidates(v: Array) -> list[Array]:
        return [candidate(v, index) for index in np.ndindex(*shape)]

    def first_equal(v: Array, best: Array) -> Array:
        argmax = jnp.zeros(best.shape, jnp.int32)
        for number, value in reversed(list(enumerate(candidates(v)))):
            argmax = jnp.where(value == best, number, argmax)
        return argmax.astype(jnp.int8)

    def to_argmax(argmax: Array, g: Array) -> Array:
        return jnp.where(jnp.expand_dims(argmax, axes) == numbers, jnp.expand_dims(g, axes), 0)

    @jax.custom_vjp
    def maximum(v: Array) -> Array:
        return unfused(lambda v: reduce(jnp.maximum, candidates(v)), v)

    def forward(v: Array) -> tuple[Array, Array]:
        best = maximum(v)
        return best, checkpoint_name(unfused(first_equal, v, best), "argmax")

    maximum.defvjp(forward, lambda argmax, g: (unfused(to_argmax, argmax, g),))
    return maximum(y)


def max_pool_2(x: Array) -> Array:
    """A max-pool of width and stride 2: halves every spatial axis, rounding up."""
    n, *sizes, channels = x.shape
    if max(sizes) == 1:
        return x
    pairs = [(-(-size // 2), min(size, 2)) for size in sizes]
    edges = [(0, outer * inner - size) for (outer, inner), size in zip(pairs, sizes, strict=True)]
    x = jnp.pad(x, [(0, 0), *edges, (0, 0)], constant_values=-jnp.inf)
    x = x.reshape(n, *(length for pair in pairs for length in pair), channels)
    x = permute(x, (*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim, 2)))
    shape = x.shape[len(sizes) :]
    return max_over(x.reshape(-1, prod(shape)), [0]).reshape(shape)
