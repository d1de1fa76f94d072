"""The four-layer network on graphs of lung regions."""

from collections.abc import Callable

import jax.numpy as jnp
import jraph
from flax import linen as nn
from jax import Array
from jaxtyping import Float

from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.graphs.nearest import Nearest
from ctgcn.graphs.population import links
from ctgcn.graphs.regions import patient_mean, to_nodes
from ctgcn.models.chebyshev import chebyshev

LAYERS = 4


def clique_weights(weights: Float[Array, "terms inputs outputs"]) -> tuple[Array, Array]:
    """Wa and Wb, so that a Chebyshev layer on a clique is `x Wa + mean(x) Wb`.

    With its own lambda_max, a clique's L~ is -1 on the mean and +1 on the rest. There T_k is
    (-1)^k and 1.
    """
    return weights.sum(0), -2 * weights[1::2].sum(0)


class RegionNetwork(nn.Module):
    """Logits for each region. Each hidden layer is half as wide as the last."""

    hidden: int
    classes: int
    order: int
    layer: str = "chebyshev"
    equal: bool = False  # whether all graphs have one size

    def _on_cliques(
        self, graphs: jraph.GraphsTuple, owner: Array, x: Array, weights: Array
    ) -> Array:
        mean = patient_mean(graphs, owner, self.equal)(x)
        if self.layer == "plain":  # with loops, a clique's normalised adjacency is its mean
            return to_nodes(mean @ weights[0], owner, self.equal)
        own, shared = clique_weights(weights)
        return x @ own + to_nodes(mean @ shared, owner, self.equal)

    def _on_edges(self, layout: Nearest, x: Array, weights: Array, index: int) -> Array:
        everyone = jnp.ones(len(x), bool)
        (edge,) = links(layout, everyone)
        if self.layer == "chebyshev":
            return chebyshev(
                scaled_laplacian(layout, [edge * 1.0], everyone, exact=False), x, weights
            )
        y = x @ weights[0]
        scores = jnp.zeros((len(x), 1 + edge.shape[1]))
        if self.layer == "attention":  # one head of Velickovic et al. 2018
            asks, offers = nn.Dense(2, use_bias=False, name=f"attention{index}")(y).T
            (others,) = layout.pairs(lambda _, sender: sender, offers)
            scores = nn.leaky_relu(asks[:, None] + jnp.column_stack([offers, others]), 0.2)
        shares = nn.softmax(scores, where=jnp.column_stack([everyone, edge]))
        return shares[:, :1] * y + layout.multiply([shares[:, 1:]], y)

    @nn.compact
    def __call__(
        self,
        graphs: jraph.GraphsTuple,
        owner: Array,
        drop: Callable[[int, Array], Array] = lambda _, x: x,
    ) -> Float[Array, "regions classes"]:
        """`drop` gets each layer's number and input."""
        terms, x = self.order + 1 if self.layer == "chebyshev" else 1, graphs.nodes
        # The terms add up, so each starts smaller.
        init = nn.initializers.variance_scaling(1 / terms, "fan_avg", "uniform", batch_axis=0)
        for index in range(LAYERS):
            width = self.classes if index == LAYERS - 1 else max(self.hidden >> index, 1)
            weights = self.param(f"weights{index}", init, (terms, x.shape[-1], width))
            x = drop(index, nn.relu(x) if index else x)
            if graphs.senders is None:
                x = self._on_cliques(graphs, owner, x, weights)
            else:
                x = self._on_edges(Nearest(graphs), x, weights, index)
            x += self.param(f"bias{index}", nn.initializers.zeros, (1, width))
        return x
