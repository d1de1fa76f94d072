"""What an encoder takes and gives."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

# The mean and the standard deviation of red, green and blue.
Colours = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET: Colours = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Encoding(NamedTuple):
    """An encoder's features of each image."""

    pooled: Float[Array, "batch features"]  # of the whole image
    patches: Float[Array, "batch rows columns features"]  # of each square, laid out as the image


def with_channels(x: ArrayLike) -> Float[Array, "batch height width channels"]:
    """Grey or RGB images, with a last axis of 1 or 3."""
    images = jnp.asarray(x)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or 0 in images.shape[1:]:
        raise ValueError(
            "images must be (batch, height, width) or (batch, height, width, 1 or 3), "
            f"not {jnp.shape(x)}"
        )
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"images must be floats from 0 to 1, not {images.dtype}")
    return images


def standardised(
    images: Array, colours: Colours = IMAGENET
) -> Float[Array, "batch height width 3"]:
    """As the pretrained weights expect. A single channel is repeated."""
    mean, deviation = np.array(colours, images.dtype).reshape(2, 1, 1, 1, 3)
    return (images - mean) / deviation
