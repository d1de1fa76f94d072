"""The 3D-CNN of Liang et al. 2021, and a compact relative of it."""

from typing import Annotated

from flax import linen as nn
from jax import Array

from ctgcn.models.conv import Conv
from ctgcn.models.norm import BatchNorm


class Cnn3d(nn.Module):
    """Blocks of a 3x3x3 convolution, ReLU and 2x2x2 max-pool; then a global pool and a head.

    A `compact` one has batch normalisation in each block, and ends in a mean, not a maximum.
    """

    widths: tuple[int, ...]
    outputs: int
    method: str = "auto"
    compact: bool = False

    @nn.compact
    def __call__(
        self, volumes: Annotated[Array, "batch x y z"], train: bool = False
    ) -> tuple[Annotated[Array, "batch outputs"], Annotated[Array, "batch features"]]:
        x = volumes[..., None]
        for index, width in enumerate(self.widths):
            # Bias and ReLU commute with the pool, and cost an eighth after it.
            x = Conv(
                width, pool=True, method=self.method, use_bias=not self.compact, name=f"conv{index}"
            )(x)
            x = nn.relu(BatchNorm(name=f"norm{index}")(x, train) if self.compact else x)
        features = x.mean((1, 2, 3)) if self.compact else x.max((1, 2, 3))
        return nn.Dense(self.outputs, name="head")(features), features
