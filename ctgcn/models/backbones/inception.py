"""Inception-v3 (Szegedy et al. 2016), without its auxiliary classifier.

The blocks are lettered as in torchvision: A, C and E keep the size, and the reductions halve it.
"""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers
from ctgcn.models.conv.dispatch import convolve, max_pool_3x3

Step = tuple[int, int | tuple[int, int]]  # channels and kernel widths
ROW, COLUMN = (1, 7), (7, 1)


def _unpadded(layers: Layers, x: Array, name: str, features: int) -> Array:
    """An unpadded 3x3 convolution, cut from a padded one, which Winograd computes faster."""
    y = layers.conv(x, f"{name}.conv", features, 3)[:, 1:-1, 1:-1]
    return nn.relu(layers.norm(y, f"{name}.bn"))


def _branch(layers: Layers, x: Array, name: str, *steps: Step, halve: bool = False) -> Array:
    """Convolutions one after another. With `halve`, the last has stride 2 and no padding."""
    for number, step in enumerate(steps, 1):
        options = {"strides": 2, "padding": 0} if halve and number == len(steps) else {}
        x = layers.conv_bn_relu(x, f"{name}_{number}" if len(steps) > 1 else name, *step, **options)
    return x


def _join(
    layers: Layers, x: Array, name: str, plain: int, middle: list[Array], pooled: int
) -> Array:
    """Concatenates a 1x1 branch of `plain` channels, `middle`, and a pooled branch of `pooled`."""
    # The average pool commutes with the 1x1 convolution, and has fewer channels after it.
    y = layers.conv(x, f"{name}.branch_pool.conv", pooled, 1)
    average = jnp.full((3, 3, 1, pooled), 1 / 9, y.dtype)
    y = convolve(y, average, (1, 1), "SAME", feature_group_count=pooled)
    y = nn.relu(layers.norm(y, f"{name}.branch_pool.bn"))
    return jnp.concatenate([layers.conv_bn_relu(x, f"{name}.branch1x1", plain, 1), *middle, y], -1)


def _block_a(layers: Layers, x: Array, name: str, pooled: int) -> Array:
    middle = [
        _branch(layers, x, f"{name}.branch5x5", (48, 1), (64, 5)),
        _branch(layers, x, f"{name}.branch3x3dbl", (64, 1), (96, 3), (96, 3)),
    ]
    return _join(layers, x, name, 64, middle, pooled)


def _block_c(layers: Layers, x: Array, name: str, c: int) -> Array:
    twice: list[Step] = [(c, 1), (c, COLUMN), (c, ROW), (c, COLUMN), (192, ROW)]
    middle = [
        _branch(layers, x, f"{name}.branch7x7", (c, 1), (c, ROW), (192, COLUMN)),
        _branch(layers, x, f"{name}.branch7x7dbl", *twice),
    ]
    return _join(layers, x, name, 192, middle, 192)


def _block_e(layers: Layers, x: Array, name: str) -> Array:
    forks = {
        "branch3x3_2": layers.conv_bn_relu(x, f"{name}.branch3x3_1", 384, 1),
        "branch3x3dbl_3": _branch(layers, x, f"{name}.branch3x3dbl", (448, 1), (384, 3)),
    }
    middle = [
        layers.conv_bn_relu(y, f"{name}.{fork}{side}", 384, width)
        for fork, y in forks.items()
        for side, width in (("a", (1, 3)), ("b", (3, 1)))
    ]
    return _join(layers, x, name, 320, middle, 192)


def _reduction(layers: Layers, x: Array, name: str, **branches: list[Step]) -> Array:
    outputs = [
        _branch(layers, x, f"{name}.{key}", *steps, halve=True) for key, steps in branches.items()
    ]
    return jnp.concatenate([*outputs, max_pool_3x3(x)], -1)


def inception_v3(layers: Layers, x: Array) -> Array:
    x = layers.conv_bn_relu(x, "Conv2d_1a_3x3", 32, 3, strides=2, padding=0)
    x = _unpadded(layers, x, "Conv2d_2a_3x3", 32)
    x = max_pool_3x3(layers.conv_bn_relu(x, "Conv2d_2b_3x3", 64, 3))
    x = layers.conv_bn_relu(x, "Conv2d_3b_1x1", 80, 1)
    x = max_pool_3x3(_unpadded(layers, x, "Conv2d_4a_3x3", 192))
    for letter, pooled in zip("bcd", (32, 64, 64), strict=True):
        x = _block_a(layers, x, f"Mixed_5{letter}", pooled)
    x = _reduction(
        layers, x, "Mixed_6a", branch3x3=[(384, 3)], branch3x3dbl=[(64, 1), (96, 3), (96, 3)]
    )
    for letter, channels in zip("bcde", (128, 160, 160, 192), strict=True):
        x = _block_c(layers, x, f"Mixed_6{letter}", channels)
    long: list[Step] = [(192, 1), (192, ROW), (192, COLUMN), (192, 3)]
    x = _reduction(layers, x, "Mixed_7a", branch3x3=[(192, 1), (320, 3)], branch7x7x3=long)
    return _block_e(layers, _block_e(layers, x, "Mixed_7b"), "Mixed_7c").mean((1, 2))
