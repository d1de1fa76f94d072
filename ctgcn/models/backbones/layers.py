"""The pieces that the 2D networks share. Layers are named as PyTorch's weight files name them."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ctgcn.models.conv import Conv, ConvMaxPool
from ctgcn.models.norm import BatchNorm

# He's scale keeps the signal alive through VGG, which has no normalisation.
KERNEL_INIT = nn.initializers.he_uniform()


@dataclass(frozen=True)
class Layers:
    """Adds named layers to the Flax module that is being called, so a network is a function."""

    train: bool
    epsilon: float

    def conv(
        self, x: Array, name: str, features: int, width: int | tuple[int, int], **options: Any
    ) -> Array:
        """`Conv`, or with `pool=True` `ConvMaxPool`. By default it has no bias, and pads by half
        the width at any stride, as PyTorch's networks do.
        """
        widths = (width, width) if isinstance(width, int) else width
        options.setdefault("padding", tuple((w // 2, w // 2) for w in widths))
        options.setdefault("use_bias", False)
        layer = ConvMaxPool if options.pop("pool", False) else Conv
        return layer(features, widths, kernel_init=KERNEL_INIT, name=name, **options)(x)

    def norm(self, x: Array, name: str) -> Array:
        return BatchNorm(self.epsilon, name=name)(x, self.train)

    def conv_bn_relu(self, x: Array, name: str, *args: Any, **options: Any) -> Array:
        """`conv` with these arguments, batch normalisation and ReLU."""
        return nn.relu(self.norm(self.conv(x, f"{name}.conv", *args, **options), f"{name}.bn"))

    def dense(self, x: Array, name: str, features: int) -> Array:
        """A hidden layer with its ReLU."""
        return nn.relu(nn.Dense(features, kernel_init=KERNEL_INIT, name=name)(x))


def flatten(x: Array, grid: tuple[int, int]) -> Array:
    """PyTorch's adaptive average pool to `grid`, then PyTorch's flatten: channels first."""
    for axis, cells in enumerate(grid, 1):
        size = x.shape[axis]
        if size != cells:
            cell, pixel = np.ogrid[:cells, :size]
            inside = (cell * size // cells <= pixel) & (pixel * cells < (cell + 1) * size)
            shares = jnp.asarray(inside / inside.sum(1, keepdims=True), x.dtype)
            x = jnp.moveaxis(jnp.tensordot(shares, x, (1, axis)), 0, axis)
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)
