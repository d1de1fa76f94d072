"""The scaled Laplacian L~ = 2 L / lambda_max - I, where L = I - D^-1/2 A D^-1/2."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ctgcn.graphs.layout import EdgeValues, Layout


def scaled_laplacian(
    layout: Layout, weights: EdgeValues, sends: Array, exact: bool
) -> Callable[[Array], Array]:
    """The map x -> L~ x. A node without edges, padding included, gets a row of zeros.

    Only edges from the slots that send count. `exact` takes lambda_max from each cluster's graph
    among those. Otherwise, or in a layout that has no eigenvalues, the bound 2 stands in for it.
    """
    sending = sends[:, None].astype(float)
    degree = layout.multiply(weights, sending)
    linked = degree > 0
    scale = jnp.where(linked, lax.rsqrt(jnp.where(linked, degree, 1)), 0)

    def average(x: Array) -> Array:
        return scale * layout.multiply(weights, sending * scale * x)

    least = layout.least_eigenvalue(weights, sending * scale) if exact else None
    if least is None:
        return lambda x: -average(x)
    gain = 2 / (1 - least)
    return lambda x: jnp.where(linked, (gain - 1) * x, 0) - gain * average(x)
