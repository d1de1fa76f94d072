"""The gradient of trained image networks with respect to their input."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ctgcn.config import Config
from ctgcn.models.choice import image_network
from ctgcn.training.cnn import forward, head_size
from ctgcn.training.loop import Params
from ctgcn.training.replicas import Batched


def sensitivity(
    config: Config, params: Sequence[Params]
) -> Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]:
    """How much each value of an image moves the features along a direction, for each network."""
    network = image_network(config, head_size(params[0]))

    def one(_: None, item: tuple[Params, Array, Array]) -> Array:
        weights, image, direction = item
        return jnp.abs(
            jax.grad(lambda x: forward(network, config, weights, x[None])[1][0] @ direction)(image)
        )

    run = Batched(one, None, len(params))
    return lambda image, directions: np.mean(
        list(
            run(
                (p, image.astype("f"), d.astype("f"))
                for p, d in zip(params, directions, strict=True)
            )
        ),
        0,
    )
