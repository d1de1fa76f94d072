"""Other views of an image: random ones for training, and mirrored ones for scoring."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ctgcn.models.conv.loops import unfused

# The share of each axis that a strong crop keeps.
LEAST_KEPT, MOST_KEPT = 0.7, 1.05
CONTRAST, BRIGHTNESS = 0.25, 0.1


def _mirror_and_shift(key: Array, batch: Array, is_2d: bool) -> Array:
    """Along each axis, mirrors half of the images and shifts each by up to a sixteenth."""
    draws = jax.random.uniform(key, (3, 2, len(batch), 1))
    for axis, size in enumerate(batch.shape[1 : 3 if is_2d else 4]):
        mirror, shift = draws[axis]
        mirror += is_2d and axis == 0  # never upside down
        reach, index = size // 16, jnp.arange(size)[None]
        index = jnp.where(mirror < 0.5, size - 1 - index, index)
        index += (shift * (2 * reach + 1)).astype(int) - reach
        # Fused, the gathers would all be done one voxel at a time.
        batch = unfused(jax.vmap(partial(jnp.take, axis=axis, mode="clip")), batch, index)
    return batch


def _crop(key: Array, batch: Array) -> Array:
    """A random part of each image, stretched linearly to the whole."""
    zoom, *draws = jax.random.uniform(key, (5, len(batch), 1))
    for axis, size in enumerate(batch.shape[1:3], 1):
        stretch, place = draws[2 * axis - 2 : 2 * axis]
        kept = LEAST_KEPT + (MOST_KEPT - LEAST_KEPT) * (3 * zoom + stretch) / 4
        pixel = jnp.arange(size, dtype=jnp.float32)
        source = (pixel[None] * kept + place * (1 - kept) * (size - 1)).clip(0, size - 1)
        weights = jnp.maximum(1 - jnp.abs(source[..., None] - pixel[None, None]), 0)
        moved = jnp.einsum("nij,nj...->ni...", weights, jnp.moveaxis(batch, axis, 1))
        batch = jnp.moveaxis(moved, 1, axis)
    return batch


def _expose(key: Array, batch: Array) -> Array:
    gain, offset = jax.random.uniform(key, (2, len(batch), 1, 1, 1), minval=-1)
    return ((batch - 0.5) * (1 + CONTRAST * gain) + 0.5 + BRIGHTNESS * offset).clip(0, 1)


def _turn(key: Array, batch: Array) -> Array:
    """Swaps the two in-plane axes of half of the volumes. With the mirrors, that is every turn."""
    if batch.shape[1] != batch.shape[2]:
        return batch
    return jnp.where(
        jax.random.bernoulli(key, shape=(len(batch), 1, 1, 1)), batch.swapaxes(1, 2), batch
    )


@dataclass(frozen=True)
class Augmentation:
    """Mirrors each image at random and shifts it by up to a sixteenth, along each axis.

    Args:
        is_2d: the batch is (images, height, width, channels), from 0 to 1. Those are never
            turned upside down. Otherwise it is (volumes, x, y, z).
        strong: volumes also get quarter turns; they are never zoomed or brightened, since size
            and density are evidence. 2D images are also cropped and vary in exposure.

    Example:
        >>> Augmentation(strong=True)(jax.random.key(0), jnp.ones((2, 8, 8, 4))).shape
        (2, 8, 8, 4)
    """

    is_2d: bool = False
    strong: bool = False

    def __call__(self, key: Array, batch: Array) -> Array:
        batch = _mirror_and_shift(key, batch, self.is_2d)
        if not self.strong:
            return batch
        first, second = (jax.random.fold_in(key, number) for number in (2, 3))
        if self.is_2d:
            return _expose(second, _crop(first, batch.astype(jnp.float32)))
        return _turn(first, batch)

    def describe(self, shape: tuple[int, ...]) -> str:
        if self.strong and self.is_2d:
            return "random mirroring, shifts, crops, contrast and brightness"
        turns = ", quarter turns" if self.strong and shape[0] == shape[1] else ""
        return f"random mirroring{turns} and shifts"


@dataclass(frozen=True)
class Mirrors:
    """The views to average an answer over: a 2D image and its mirror, or four of a volume.

    Example:
        >>> Mirrors()(jnp.ones((2, 8, 8, 4))).shape
        (4, 2, 8, 8, 4)
    """

    is_2d: bool = False

    def __call__(self, batch: Array) -> Array:
        axes = [(), (2,)] if self.is_2d else [(), (1, 2), (1, 3), (2, 3)]
        return jnp.stack([jnp.flip(batch, some) for some in axes])
