"""The two other backbones that Liang et al. 2021 compare: 3D ResNet-18 and PENet."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, ArrayLike, Float

from ctgcn.models.conv import Conv
from ctgcn.models.norm import BatchNorm


def _conv(
    x: Array, features: int, width: int = 1, strides: int | tuple[int, ...] = 1, groups: int = 1
) -> Array:
    size, padding = (width,) * 3, width // 2
    return Conv(features, size, strides, padding, feature_group_count=groups, use_bias=False)(x)


def _stem(volumes: ArrayLike) -> Array:
    """Both networks come from video, and keep the slices as they would keep the frames."""
    return _conv(jnp.expand_dims(volumes, -1), 64, 7, (2, 2, 1))


def _pool(x: Array) -> Array:
    return nn.max_pool(x, (3, 3, 3), (2, 2, 2), [(1, 1)] * 3)


class ResNet18(nn.Module):
    """The 3D ResNet-18 of Hara et al. 2018, with projection shortcuts. Each of its 8 blocks is

        x <- relu(shortcut(x) + norm(conv(relu(norm(conv(x))))))

    Args:
        outputs: the number of classes.

    Returns:
        When called on volumes, the logits and the 512 features that the head reads.

    Example:
        >>> volumes, key = jnp.ones((3, 16, 16, 8)), jax.random.key(0)
        >>> (logits, features), _ = jax.eval_shape(ResNet18(2).init_with_output, key, volumes)
        >>> logits.shape, features.shape
        ((3, 2), (3, 512))
    """

    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "batch x y z"], train: bool = False
    ) -> tuple[Float[Array, "batch outputs"], Float[Array, "batch 512"]]:
        h = _pool(nn.relu(BatchNorm()(_stem(x), train)))
        for width in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = 1 if width == h.shape[-1] else 2
            y = nn.relu(BatchNorm()(_conv(h, width, 3, stride), train))
            shortcut = h if stride == 1 else BatchNorm()(_conv(h, width, 1, stride), train)
            h = nn.relu(shortcut + BatchNorm()(_conv(y, width, 3), train))
        features = h.mean((1, 2, 3))
        return nn.Dense(self.outputs, name="head")(features), features


class PeNet(nn.Module):
    """PENet (Huang et al. 2020): a 3D ResNeXt-50 with group normalisation. Each block is

        x <- leaky_relu(shortcut(x) + y * sigmoid(mlp(mean(y)))),    y = bottleneck(x)

    where the sigmoid is squeeze-and-excitation. Training skips blocks at random, up to half of
    the time for the last (stochastic depth), and so needs a "dropout" key.

    Args:
        outputs: the number of classes.
        blocks: the number of blocks in each stage.

    Returns:
        When called on volumes, the logits and the features that the head reads: 2048 by default.

    Example:
        >>> volumes, key = jnp.ones((3, 16, 16, 8)), jax.random.key(0)
        >>> (logits, features), _ = jax.eval_shape(PeNet(2).init_with_output, key, volumes)
        >>> logits.shape, features.shape
        ((3, 2), (3, 2048))
    """

    outputs: int
    blocks: tuple[int, ...] = (3, 4, 6, 3)

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "batch x y z"], train: bool = False
    ) -> tuple[Float[Array, "batch outputs"], Float[Array, "batch features"]]:
        def norm(h: Array, scale: int = 1) -> Array:
            return nn.GroupNorm(None, 16, 1e-5, scale_init=nn.initializers.constant(scale))(h)

        h = _pool(nn.leaky_relu(norm(_stem(x))))
        widths = [128 * 2**stage for stage, count in enumerate(self.blocks) for _ in range(count)]
        for number, width in enumerate(widths):
            widens = h.shape[-1] != 2 * width
            stride = 2 if widens and number else 1
            y = nn.leaky_relu(norm(_conv(h, width)))
            y = nn.leaky_relu(norm(_conv(y, width, 3, stride, groups=32)))
            y = norm(_conv(y, 2 * width), scale=0)
            squeezed = nn.leaky_relu(nn.Dense(width // 8)(y.mean((1, 2, 3), keepdims=True)))
            y *= nn.sigmoid(nn.Dense(2 * width)(squeezed))
            shortcut = norm(_conv(h, 2 * width, 1, stride)) if widens else h
            h = nn.leaky_relu(shortcut + y)
            if train:
                kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - number / len(widths) / 2)
                h = jnp.where(kept, h, shortcut)
        features = h.mean((1, 2, 3))
        return nn.Dense(self.outputs, name="head")(features), features
