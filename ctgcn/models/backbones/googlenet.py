"""GoogLeNet (Szegedy et al. 2015) as torchvision has it: normalised, with 3x3 in place of 5x5."""

import jax.numpy as jnp
from jax import Array

from ctgcn.models.backbones.layers import Layers
from ctgcn.models.conv.dispatch import max_pool_3x3
from ctgcn.models.conv.pooling import max_pool_2

# Channels of: the 1x1 branch; each 3x3 branch's reduction and output; the pool's projection.
BLOCKS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def _inception_block(layers: Layers, x: Array, name: str, widths: tuple[int, ...]) -> Array:
    branches = [layers.conv_bn_relu(x, f"{name}.branch1", widths[0], 1)]
    for branch, (narrow, wide) in (("branch2", widths[1:3]), ("branch3", widths[3:5])):
        y = layers.conv_bn_relu(x, f"{name}.{branch}.0", narrow, 1)
        branches.append(layers.conv_bn_relu(y, f"{name}.{branch}.1", wide, 3))
    pooled = max_pool_3x3(x, 1, [(1, 1)] * 2)
    branches.append(layers.conv_bn_relu(pooled, f"{name}.branch4.1", widths[5], 1))
    return jnp.concatenate(branches, -1)


def _halve(x: Array) -> Array:
    """A 3x3 max-pool of stride 2 whose last window may hang over the edge."""
    return max_pool_3x3(x, 2, [(0, 1 - size % 2) for size in x.shape[1:3]])


def googlenet(layers: Layers, x: Array) -> Array:
    x = _halve(layers.conv_bn_relu(x, "conv1", 64, 7, strides=2))
    x = layers.conv_bn_relu(layers.conv_bn_relu(x, "conv2", 64, 1), "conv3", 192, 3)
    for name, widths in BLOCKS.items():
        if name in ("3a", "4a"):
            x = _halve(x)
        elif name == "5a":
            x = max_pool_2(x)
        x = _inception_block(layers, x, f"inception{name}", widths)
    return x.mean((1, 2))
