"""The scaled Laplacian L~ = 2 L / lambda_max - I, where L = I - D^-1/2 A D^-1/2."""

from collections.abc import Callable
from typing import Annotated

import jax.numpy as jnp
from jax import Array, lax


def scaled_laplacian(
    adjacency: Annotated[Array, "blocks n n"], exact: bool
) -> Callable[[Array], Array]:
    """The map x -> L~ x. A node without edges, padding included, gets a row of zeros.

    `exact` takes each block's own lambda_max; otherwise the bound 2 stands in for it.
    """
    degree = adjacency.sum(-1, keepdims=True)
    linked = degree > 0
    scale = jnp.where(linked, lax.rsqrt(jnp.where(linked, degree, 1)), 0)

    def average(x: Array) -> Array:
        return scale * (adjacency @ (scale * x))

    if not exact:
        return lambda x: -average(x)
    smallest = jnp.linalg.eigvalsh(scale * adjacency * scale.mT)[:, :1, None]
    gain = 2 / (1 - smallest)
    return lambda x: jnp.where(linked, (gain - 1) * x, 0) - gain * average(x)
