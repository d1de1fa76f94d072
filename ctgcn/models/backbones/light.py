"""The light ConvNets of the radiograph study. Its layer table is missing: the widths are ours."""

from flax import linen as nn
from jax import Array

from ctgcn.models.backbones.layers import Layers, flatten

SIZE = (40, 80)


def light(widths: tuple[int, ...], hidden: tuple[int, ...], layers: Layers, x: Array) -> Array:
    """Pooled 3x3 convolutions with `widths` channels, then dense layers of `hidden` units."""
    for index, width in enumerate(widths):
        # Normalisation and ReLU cost a quarter after the pool.
        x = layers.conv(x, f"convs.{index}", width, 3, pool=True)
        x = nn.relu(layers.norm(x, f"norms.{index}"))
    shrink = 2 ** len(widths)
    x = flatten(x, (-(-SIZE[0] // shrink), -(-SIZE[1] // shrink)))
    for index, width in enumerate(hidden):
        x = layers.dense(x, f"hidden.{index}", width)
    return x
