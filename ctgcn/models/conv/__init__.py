"""The one convolution under every model. The weights are the same whichever way it is computed."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ctgcn.models.conv import patches, windows, winograd
from ctgcn.models.conv.pooling import max_pool

Padding = str | int | Sequence[tuple[int, int]]


def conv(
    x: Array,
    kernel: Array,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = "SAME",
    groups: int = 1,
    pool: bool = False,
    method: str = "auto",
) -> Array:
    """Cross-correlation, as `lax.conv_general_dilated` computes it, in 2D or 3D.

    Args:
        x: (batch, *sizes, channels).
        kernel: (*widths, channels / groups, features).
        stride: one step for all axes, or one for each.
        padding: "SAME", "VALID", one border for all sides, or (low, high) for each axis.
        groups: how many groups the channels fall into.
        pool: follow with a 2-wide max-pool that rounds up; the fast paths merge the two.
        method: "native" is XLA's convolution. "matmul" rewrites it as matrix products, which a
            CPU runs several times faster; it has no forward-mode derivative. "auto" takes
            "matmul" on a CPU where that pays, and "native" elsewhere.
    """
    if method not in ("auto", "native", "matmul"):
        raise ValueError(f"method must be auto, native or matmul, not {method!r}")
    rank, sizes, widths = x.ndim - 2, x.shape[1:-1], kernel.shape[:-2]
    if len(widths) != rank or x.shape[-1] != groups * kernel.shape[-2] or kernel.shape[-1] % groups:
        raise ValueError(f"kernel {kernel.shape} in {groups} groups does not fit input {x.shape}")
    steps = (stride,) * rank if isinstance(stride, int) else tuple(stride)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(sizes, widths, steps, padding)
    elif isinstance(padding, int):
        padding = [(padding, padding)] * rank
    borders = [(int(low), int(high)) for low, high in padding]

    strided_2d = rank == 2 and groups == 1 and max(steps) > 1  # XLA's CPU code is good at these
    if method == "native" or (method == "auto" and (jax.default_backend() != "cpu" or strided_2d)):
        axes = "DHW"[-rank:]
        layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        y = lax.conv_general_dilated(x, kernel, steps, borders, None, None, layout, groups)
        return nn.max_pool(y, (2,) * rank, (2,) * rank, "SAME") if pool else y

    plain = groups == 1 and {*widths} == {3} and {*steps} == {1} and {*borders} == {(1, 1)}
    few_channels = x.shape[-1] <= 4
    if plain and few_channels and pool and not any(size % 2 for size in sizes):
        return windows.convolve_and_pool(x, kernel)
    # Below four voxels a tile is mostly padding; half precision cannot carry the transforms.
    if plain and not few_channels and min(sizes) >= 4 and jnp.finfo(x.dtype).bits >= 32:
        return winograd.convolve(x, kernel, pool)
    y = patches.convolve(x, kernel, steps, borders, groups)
    return max_pool(y) if pool else y


class Conv(nn.Module):
    """`conv` with its kernel and bias, named and shaped as in `flax.linen.Conv`."""

    features: int
    width: int | tuple[int, ...] = 3
    stride: int | tuple[int, ...] = 1
    padding: Padding = "SAME"
    groups: int = 1
    pool: bool = False
    method: str = "auto"
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        widths = (self.width,) * (x.ndim - 2) if isinstance(self.width, int) else self.width
        shape = (*widths, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        y = conv(
            x,
            kernel,
            stride=self.stride,
            padding=self.padding,
            groups=self.groups,
            pool=self.pool,
            method=self.method,
        )
        if not self.use_bias:
            return y
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return y + jnp.broadcast_to(bias, y.shape)
