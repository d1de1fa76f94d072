"""ResNet-50 (He et al. 2016), with the stride on the 3x3 convolution as in torchvision."""

from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers
from ctgcn.models.conv.dispatch import max_pool_3x3


def _bottleneck(layers: Layers, x: Array, name: str, width: int, stride: int) -> Array:
    y = nn.relu(layers.norm(layers.conv(x, f"{name}.conv1", width, 1), f"{name}.bn1"))
    y = layers.conv(y, f"{name}.conv2", width, 3, strides=stride)
    y = nn.relu(layers.norm(y, f"{name}.bn2"))
    y = layers.norm(layers.conv(y, f"{name}.conv3", 4 * width, 1), f"{name}.bn3")
    if x.shape != y.shape:
        x = layers.conv(x, f"{name}.downsample.0", 4 * width, 1, strides=stride)
        x = layers.norm(x, f"{name}.downsample.1")
    return nn.relu(x + y)


def resnet50(layers: Layers, x: Array) -> Array:
    x = layers.norm(layers.conv(x, "conv1", 64, 7, strides=2), "bn1")
    x = nn.relu(max_pool_3x3(x, 2, [(1, 1)] * 2))
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            x = _bottleneck(layers, x, f"layer{stage + 1}.{block}", 64 * 2**stage, stride)
    return x.mean((1, 2))
