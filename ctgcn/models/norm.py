"""Batch normalisation."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax


class BatchNorm(nn.Module):
    """PyTorch's batch normalisation, with the variable names of `flax.linen.BatchNorm`.

        y = scale * (x - mean) / sqrt(var + epsilon) + bias

    It is applied as one gain and one shift, so the gradient needs no centred copy of the input.
    Training uses the batch's statistics for each channel, and scoring their running averages.

    Args:
        epsilon: added to the variance.
        momentum: the share of the running averages that each step keeps, as in Flax. As in
            PyTorch, the variance that is averaged is the unbiased one.

    Returns:
        When called on `(..., channels)`, an array of the same shape and type.

    Example:
        >>> import jax
        >>> x, layer = jnp.array([[1.0], [5.0]]), BatchNorm()
        >>> y, variables = layer.init_with_output(jax.random.key(0), x, train=True)
        >>> y.round(3).tolist()
        [[-1.0], [1.0]]
    """

    epsilon: float = 1e-5
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if train:
            rows = x.reshape(-1, *shape).astype(mean.dtype)
            mean = rows.mean(0)
            var = jnp.maximum((rows * rows).mean(0) - mean * mean, 0)
            if not self.is_initializing():
                unbiased = var * (len(rows) / max(len(rows) - 1, 1))
                for running, new in ((running_mean, mean), (running_var, unbiased)):
                    running.value = self.momentum * running.value + (1 - self.momentum) * new
        gain = scale * lax.rsqrt(var + self.epsilon)
        y = x * jnp.broadcast_to(gain, x.shape) + jnp.broadcast_to(bias - mean * gain, x.shape)
        return y.astype(x.dtype)  # the statistics stay float32 when the network does not
