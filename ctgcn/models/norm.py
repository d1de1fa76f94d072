"""Batch normalisation."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ctgcn.models import BATCH_MEMORY

MOMENTUM = 1 - BATCH_MEMORY


class BatchNorm(nn.Module):
    """PyTorch's batch normalisation, with the variables of `flax.linen.BatchNorm`.

    It is applied as one gain and one shift, so the gradient needs no centred copy of the input.
    """

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        kept_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        kept_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = kept_mean.value, kept_var.value
        if train:
            rows = x.reshape(-1, *shape).astype(mean.dtype)
            mean = rows.mean(0)
            var = jnp.maximum((rows * rows).mean(0) - mean * mean, 0)
            if not self.is_initializing():
                unbiased = var * (len(rows) / max(len(rows) - 1, 1))
                kept_mean.value = (1 - MOMENTUM) * kept_mean.value + MOMENTUM * mean
                kept_var.value = (1 - MOMENTUM) * kept_var.value + MOMENTUM * unbiased
        gain = scale * lax.rsqrt(var + self.epsilon)
        y = x * jnp.broadcast_to(gain, x.shape) + jnp.broadcast_to(bias - mean * gain, x.shape)
        return y.astype(x.dtype)  # the statistics stay float32 when the network does not
