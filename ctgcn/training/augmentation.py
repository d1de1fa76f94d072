"""Random mirrors and shifts of training images."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


def augment(key: Array, batch: Array, flat: bool = False) -> Array:
    """Along each axis, mirrors half of the images and shifts each by up to a sixteenth.

    A `flat` one is never turned upside down, and its last axis is of channels.
    """
    draws = jax.random.uniform(key, (3, 2, len(batch), 1))
    for axis, size in enumerate(batch.shape[1 : 3 if flat else 4]):
        mirror, shift = draws[axis]
        mirror += flat and axis == 0
        reach, index = size // 16, jnp.arange(size)[None]
        index = jnp.where(mirror < 0.5, size - 1 - index, index)
        index += (shift * (2 * reach + 1)).astype(int) - reach
        batch = jax.vmap(partial(jnp.take, axis=axis, mode="clip"))(batch, index)
    return batch
