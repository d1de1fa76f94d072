"""The default 3D network as a user would write it: Flax's own layers, and the pool last."""

from flax import linen as nn
from jax import Array

from experiments.benchmark.workloads import COMPACT


class Plain(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> tuple[Array, Array]:
        x = x[..., None]
        for width in COMPACT["widths"]:
            x = nn.BatchNorm(not train)(nn.Conv(width, (3, 3, 3), use_bias=False)(x))
            x = nn.max_pool(nn.relu(x), (2, 2, 2), (2, 2, 2))
        features = x.mean((1, 2, 3))
        return nn.Dense(self.outputs)(features), features
