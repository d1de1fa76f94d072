"""The scaled Laplacian L~ = 2 L / lambda_max - I, where L = I - D^-1/2 A D^-1/2."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ctgcn.graphs.layout import EdgeValues, Layout


def scaled_laplacian(
    layout: Layout, weights: EdgeValues, sends: Array | None = None
) -> Callable[[Array], Array]:
    """The map x -> L~ x. A node without edges, padding included, gets a row of zeros.

    Given which slots send, lambda_max is that of each cluster's graph among them. Without them,
    or in a layout that has no eigenvalues, the bound 2 stands in for it.
    """
    degree = layout.degree(weights)
    linked = degree > 0
    scale = jnp.where(linked, lax.rsqrt(jnp.where(linked, degree, 1)), 0)

    def average(x: Array) -> Array:
        return scale * layout.multiply(weights, scale * x)

    least = None
    if sends is not None:
        least = layout.least_eigenvalue(weights, jnp.where(sends[:, None], scale, 0))
    if least is None:
        return lambda x: -average(x)
    gain = 2 / (1 - least)
    return lambda x: jnp.where(linked, (gain - 1) * x, 0) - gain * average(x)
