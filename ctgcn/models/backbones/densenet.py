"""DenseNet-121 (Huang et al. 2017)."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers
from ctgcn.models.conv.dispatch import max_pool_3x3

GROWTH = 32  # the channels that each dense layer adds


def _dense_layer(layers: Layers, x: Array, name: str) -> Array:
    y = layers.conv(nn.relu(layers.norm(x, f"{name}.norm1")), f"{name}.conv1", 4 * GROWTH, 1)
    y = layers.conv(nn.relu(layers.norm(y, f"{name}.norm2")), f"{name}.conv2", GROWTH, 3)
    return jnp.concatenate([x, y], -1)


def _transition(layers: Layers, x: Array, name: str) -> Array:
    n, height, width, channels = x.shape
    x = nn.relu(layers.norm(x, f"{name}.norm"))[:, : height // 2 * 2, : width // 2 * 2]
    # The average pool commutes with the 1x1 convolution, which costs a quarter after it.
    x = x.reshape(n, height // 2, 2, width // 2, 2, channels).mean((2, 4))
    return layers.conv(x, f"{name}.conv", channels // 2, 1)


def densenet121(layers: Layers, x: Array) -> Array:
    x = layers.norm(layers.conv(x, "features.conv0", 64, 7, strides=2), "features.norm0")
    x = nn.relu(max_pool_3x3(x, 2, [(1, 1)] * 2))
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            x = _transition(layers, x, f"features.transition{block}")
        for layer in range(depth):
            x = _dense_layer(layers, x, f"features.denseblock{block + 1}.denselayer{layer + 1}")
    return nn.relu(layers.norm(x, "features.norm5")).mean((1, 2))
