"""MobileNet-v2 (Sandler et al. 2018), with timm's layer names."""

from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers

# Channels, blocks and the first block's stride.
STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _inverted_residual(layers: Layers, x: Array, name: str, features: int, stride: int) -> Array:
    wide = 6 * x.shape[-1]
    y = nn.relu6(layers.norm(layers.conv(x, f"{name}.conv_pw", wide, 1), f"{name}.bn1"))
    y = layers.conv(y, f"{name}.conv_dw", wide, 3, strides=stride, feature_group_count=wide)
    y = nn.relu6(layers.norm(y, f"{name}.bn2"))
    y = layers.norm(layers.conv(y, f"{name}.conv_pwl", features, 1), f"{name}.bn3")
    return x + y if x.shape == y.shape else y


def mobilenet_v2(layers: Layers, x: Array) -> Array:
    x = nn.relu6(layers.norm(layers.conv(x, "conv_stem", 32, 3, strides=2), "bn1"))
    x = layers.conv(x, "blocks.0.0.conv_dw", 32, 3, feature_group_count=32)
    x = nn.relu6(layers.norm(x, "blocks.0.0.bn1"))
    x = layers.norm(layers.conv(x, "blocks.0.0.conv_pw", 16, 1), "blocks.0.0.bn2")
    for stage, (features, blocks, stride) in enumerate(STAGES, 1):
        for block in range(blocks):
            x = _inverted_residual(
                layers, x, f"blocks.{stage}.{block}", features, 1 if block else stride
            )
    return nn.relu6(layers.norm(layers.conv(x, "conv_head", 1280, 1), "bn2")).mean((1, 2))
