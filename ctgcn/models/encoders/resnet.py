"""ResNet-18 (He et al. 2016) for 2D images. Layers are named as in timm's weight files."""

from functools import partial

from flax import linen as nn
from jaxtyping import Array, ArrayLike, Float

from ctgcn.models.conv import Conv
from ctgcn.models.conv.dispatch import max_pool_3x3
from ctgcn.models.encoders.images import Encoding, standardised, with_channels
from ctgcn.models.norm import BatchNorm


def _conv(x: Array, name: str, features: int, width: int, stride: int = 1) -> Array:
    layer = partial(Conv, use_bias=False, kernel_init=nn.initializers.he_uniform(), name=name)
    return layer(features, (width, width), stride, padding=width // 2)(x)


class ResNet18(nn.Module):
    """A 7x7 convolution and a max-pool, then 8 residual blocks:

        x <- relu(shortcut(x) + norm(conv(relu(norm(conv(x))))))

    Returns:
        When called on grey or RGB images from 0 to 1, an `Encoding` of the last map's mean and
        the map itself. It has a cell for every 32x32 pixels, rounding up.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> slices, key = jnp.ones((3, 224, 280)), jax.random.key(0)
        >>> (pooled, patches), _ = jax.eval_shape(ResNet18().init_with_output, key, slices)
        >>> pooled.shape, patches.shape
        ((3, 512), (3, 7, 9, 512))
    """

    @nn.compact
    def __call__(self, x: Float[ArrayLike, "batch ..."], train: bool = False) -> Encoding:
        def norm(h: Array, name: str) -> Array:
            return BatchNorm(name=name)(h, train)

        h = norm(_conv(standardised(with_channels(x)), "conv1", 64, 7, 2), "bn1")
        h = nn.relu(max_pool_3x3(h, 2, [(1, 1)] * 2))
        for index, width in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
            name, stride = f"layer{index // 2 + 1}.{index % 2}", width // h.shape[-1]
            y = nn.relu(norm(_conv(h, f"{name}.conv1", width, 3, stride), f"{name}.bn1"))
            y = norm(_conv(y, f"{name}.conv2", width, 3), f"{name}.bn2")
            if stride > 1:
                h = norm(_conv(h, f"{name}.downsample.0", width, 1, stride), f"{name}.downsample.1")
            h = nn.relu(h + y)
        return Encoding(h.mean((1, 2)), h)
