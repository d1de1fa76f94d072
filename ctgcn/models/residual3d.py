"""The two other backbones that Liang et al. 2021 compare: 3D ResNet-18 and PENet."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ctgcn.models import BATCH_MEMORY
from ctgcn.models.conv import Conv


class _Residual(nn.Module):
    outputs: int
    method: str = "auto"

    def conv(
        self, x: Array, features: int, width: int = 1, stride: Any = 1, groups: int = 1
    ) -> Array:
        layer = Conv(
            features, width, stride, width // 2, groups, method=self.method, use_bias=False
        )
        return layer(x)

    def stem(self, volumes: Array) -> Array:
        """Both networks come from video, and keep the slices as they would keep the frames."""
        return self.conv(volumes[..., None], 64, 7, (2, 2, 1))

    def classify(self, x: Array) -> tuple[Array, Array]:
        features = x.mean((1, 2, 3))
        return nn.Dense(self.outputs, name="head")(features), features


def _pool(x: Array) -> Array:
    return nn.max_pool(x, (3, 3, 3), (2, 2, 2), [(1, 1)] * 3)


class ResNet18(_Residual):
    """Hara et al. 2018, with projection shortcuts: 512 features."""

    @nn.compact
    def __call__(self, volumes: Array, train: bool = False) -> tuple[Array, Array]:
        def norm(x: Array) -> Array:
            return nn.BatchNorm(not train, momentum=BATCH_MEMORY, dtype=x.dtype)(x)

        x = _pool(nn.relu(norm(self.stem(volumes))))
        for width in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = 1 if width == x.shape[-1] else 2
            y = nn.relu(norm(self.conv(x, width, 3, stride)))
            shortcut = x if stride == 1 else norm(self.conv(x, width, 1, stride))
            x = nn.relu(shortcut + norm(self.conv(y, width, 3)))
        return self.classify(x)


class PeNet(_Residual):
    """Huang et al. 2020: ResNeXt-50 with group norm, squeeze-and-excitation, stochastic depth."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)

    @nn.compact
    def __call__(self, volumes: Array, train: bool = False) -> tuple[Array, Array]:
        def norm(x: Array, start: float = 1) -> Array:
            return nn.GroupNorm(None, 16, 1e-5, scale_init=nn.initializers.constant(start))(x)

        x = _pool(nn.leaky_relu(norm(self.stem(volumes))))
        widths = [128 * 2**stage for stage, count in enumerate(self.blocks) for _ in range(count)]
        for number, width in enumerate(widths):
            widens = x.shape[-1] != 2 * width
            stride = 2 if widens and number else 1
            y = nn.leaky_relu(norm(self.conv(x, width)))
            y = nn.leaky_relu(norm(self.conv(y, width, 3, stride, groups=32)))
            y = norm(self.conv(y, 2 * width), start=0)
            squeezed = nn.leaky_relu(nn.Dense(width // 8)(y.mean((1, 2, 3), keepdims=True)))
            y *= nn.sigmoid(nn.Dense(2 * width)(squeezed))
            shortcut = norm(self.conv(x, 2 * width, 1, stride)) if widens else x
            x = nn.leaky_relu(shortcut + y)
            if train:
                kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - number / len(widths) / 2)
                x = jnp.where(kept, x, shortcut)
        return self.classify(x)
