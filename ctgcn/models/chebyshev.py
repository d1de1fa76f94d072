"""Chebyshev graph convolution (Defferrard et al. 2016), and the two-layer network on it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jaxtyping import Float

# Multiplies node features by the scaled Laplacian, however that is stored.
Propagate = Callable[[Array], Array]


def chebyshev(
    propagate: Propagate,
    x: Float[Array | np.ndarray, "*nodes inputs"],
    weights: Float[Array | np.ndarray, "terms inputs outputs"],
) -> Float[Array, "*nodes outputs"]:
    """sum_k T_k(L~) x W_k, where T_0 = I, T_1 = L~ and T_k = 2 L~ T_k-1 - T_k-2.

    The graph is applied on the narrower side of the weights.
    """
    x, weights = jnp.asarray(x), jnp.asarray(weights)
    terms, inputs, outputs = weights.shape
    if terms == 1:
        return x @ weights[0]
    if inputs <= outputs:
        basis = [x, propagate(x)]
        while len(basis) < terms:
            basis.append(2 * propagate(basis[-1]) - basis[-2])
        return jnp.concatenate(basis, -1) @ weights.reshape(-1, outputs)
    # Clenshaw's recurrence sums the same series from the last term down.
    first, *middle, last = jnp.split(x @ jnp.concatenate(weights, -1), terms, -1)
    after = jnp.zeros_like(last)
    for term in reversed(middle):
        last, after = term + 2 * propagate(last) - after, last
    return first + propagate(last) - after


class ChebyshevGcn(nn.Module):
    """Two Chebyshev layers without biases, with a ReLU between them.

    Each layer is sum_k T_k(L~) x W_k for k from 0 to `order`, where T_0 = I, T_1 = L~ and
    T_k = 2 L~ T_k-1 - T_k-2.

    Args:
        hidden: the width between the layers.
        classes: how many logits each node gets.
        order: the highest power of the Laplacian. Order 3 has four terms: `K=4` in PyG.
        scalar_terms: Eq. 8 of Liang et al. 2021 read literally: one matrix per layer, and one
            learned coefficient per term that both layers share.
        start_at_zero: the second layer starts at zero, for a network that learns a correction.

    Example:
        >>> import jax, ctgcn
        >>> laplacian, x = ctgcn.dense_laplacian(1 - jnp.eye(5)), jnp.ones((5, 3))
        >>> network = ChebyshevGcn(hidden=8, classes=2, order=3)
        >>> network.apply(network.init(jax.random.key(0), laplacian, x), laplacian, x).shape
        (5, 2)
    """

    hidden: int
    classes: int
    order: int = 3
    scalar_terms: bool = False
    start_at_zero: bool = False

    @nn.compact
    def __call__(
        self,
        propagate: Propagate,
        x: Float[Array | np.ndarray, "*nodes inputs"],
        dropout: tuple[Array, Array] | None = None,
    ) -> Float[Array, "*nodes classes"]:
        """Logits. `dropout` holds the factors for each layer's input: 0 or 1 / (1 - rate)."""
        terms = self.order + 1
        init = nn.initializers.glorot_uniform(batch_axis=0)
        matrices = 1 if self.scalar_terms else terms
        first = self.param("first", init, (matrices, x.shape[-1], self.hidden))
        last = nn.initializers.zeros if self.start_at_zero else init
        second = self.param("second", last, (matrices, self.hidden, self.classes))
        if self.scalar_terms:
            theta = self.param("theta", lambda _: jnp.eye(terms)[0])[:, None, None]
            first, second = theta * first, theta * second
        keep_input, keep_hidden = dropout or (1.0, 1.0)
        x = nn.relu(chebyshev(propagate, x * keep_input, first))
        return chebyshev(propagate, x * keep_hidden, second)
