"""VGG16 and VGG19 (Simonyan and Zisserman 2015)."""

from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers, flatten


def vgg(depths: tuple[int, ...], layers: Layers, x: Array) -> Array:
    index = 0  # PyTorch numbers the ReLUs and pools too
    for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=True):
        rows, columns = x.shape[1] // 2, x.shape[2] // 2
        for left in reversed(range(depth)):
            x = nn.relu(layers.conv(x, f"features.{index}", width, 3, use_bias=True, pool=not left))
            index += 2
        x = x[:, :rows, :columns]  # the fused pool rounds up, and VGG's rounds down
        index += 1
    x = layers.dense(flatten(x, (7, 7)), "pre_logits.fc1", 4096)
    return layers.dense(x, "pre_logits.fc2", 4096)
