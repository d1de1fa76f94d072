"""The 3D-CNN of Liang et al. 2021, and a compact relative of it."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, ArrayLike, Float

from ctgcn.models.conv import ConvMaxPool
from ctgcn.models.norm import BatchNorm


class Cnn3d(nn.Module):
    """Blocks of a 3x3x3 convolution and a 2x2x2 max-pool; then a global pool and a linear head.

        x <- relu(max_pool(conv(x)))    for each width
        features = max of x over the voxels,    logits = features @ W + b

    Args:
        widths: each block's number of channels. The paper has (30, 60, 90, 120, 150, 150).
        outputs: the number of classes.
        compact: put batch normalisation before each ReLU, and take the mean over the voxels in
            place of the maximum.

    Returns:
        When called on volumes, the logits and the `widths[-1]` features that the head reads.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> network, volumes = Cnn3d((4, 8), outputs=2), jnp.ones((3, 8, 8, 4))
        >>> logits, features = network.apply(network.init(jax.random.key(0), volumes), volumes)
        >>> logits.shape, features.shape
        ((3, 2), (3, 8))
    """

    widths: Sequence[int]
    outputs: int
    compact: bool = False

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "batch x y z"], train: bool = False
    ) -> tuple[Float[Array, "batch outputs"], Float[Array, "batch features"]]:
        h = jnp.expand_dims(x, -1)
        for index, width in enumerate(self.widths):
            # The ReLU commutes with the pool, and costs an eighth after it.
            h = ConvMaxPool(width, (3, 3, 3), use_bias=not self.compact, name=f"conv{index}")(h)
            h = nn.relu(BatchNorm(name=f"norm{index}")(h, train) if self.compact else h)
        features = h.mean((1, 2, 3)) if self.compact else h.max((1, 2, 3))
        return nn.Dense(self.outputs, name="head")(features), features
