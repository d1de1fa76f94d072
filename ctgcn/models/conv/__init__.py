"""The one convolution under every model. The weights are the same whichever way it is computed."""

from collections.abc import Sequence
from math import prod

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ctgcn.models.conv import native, patches, sliding, windows, winograd
from ctgcn.models.conv.pooling import max_pool
from ctgcn.models.conv.stages import product

Padding = str | int | Sequence[tuple[int, int]]
# In 2D, Winograd needs this many pixels in the batch to repay the transform of its kernel, and
# this many multiplications to repay the second that it takes to compile.
LEAST_PIXELS, LEAST_PRODUCTS = 768, 2e8


def _window(
    sizes: tuple[int, ...], widths: tuple[int, ...], steps: tuple[int, ...], padding: Padding
) -> sliding.Window:
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(sizes, widths, steps, padding)
    elif isinstance(padding, int):
        padding = [(padding, padding)] * len(sizes)
    return sliding.Window(sizes, widths, steps, tuple((int(a), int(b)) for a, b in padding))


def _left_to_xla(method: str) -> bool:
    return method == "native" or (method == "auto" and jax.default_backend() != "cpu")


def sliding_max(x: Array, width: int, stride: int, padding: Padding, method: str = "auto") -> Array:
    """A 2D max-pool whose windows may overlap. The arguments are as for `conv`."""
    window = _window(x.shape[1:-1], (width, width), (stride, stride), padding)
    if _left_to_xla(method):
        return nn.max_pool(x, window.widths, window.stride, window.borders)
    return sliding.largest(x, window)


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
            CPU runs several times faster. "auto" takes
            "matmul" on a CPU where that pays, and "native" elsewhere. On a CPU neither has a
            forward-mode derivative.
    """
    if method not in ("auto", "native", "matmul"):
        raise ValueError(f"method must be auto, native or matmul, not {method!r}")
    rank, sizes, widths = x.ndim - 2, x.shape[1:-1], kernel.shape[:-2]
    if len(widths) != rank or x.shape[-1] != groups * kernel.shape[-2] or kernel.shape[-1] % groups:
        raise ValueError(f"kernel {kernel.shape} in {groups} groups does not fit input {x.shape}")
    steps = (stride,) * rank if isinstance(stride, int) else tuple(stride)
    window = _window(sizes, widths, steps, padding)
    borders = window.borders

    plain = groups == 1 and {*widths} == {3} and {*steps} == {1} and {*borders} == {(1, 1)}
    pointwise = groups == 1 and {*widths} == {1} and {*borders} == {(0, 0)}
    few_channels = x.shape[-1] <= 4
    by_windows = plain and few_channels and pool
    # Winograd must halve the products, padding included. Half precision cannot carry it.
    pays = prod(size * min(3, 2 * size - 1) / (6 * -(-size // 4)) for size in sizes) > 2
    by_winograd = plain and not few_channels and pays and jnp.finfo(x.dtype).bits >= 32
    # In 2D without groups, XLA's CPU code beats a product over patches.
    xla_is_good = method == "auto" and rank == 2 and groups == 1
    if xla_is_good and by_winograd:
        pixels = x.size // x.shape[-1]
        by_winograd = pixels >= LEAST_PIXELS and (pool or pixels * kernel.size >= LEAST_PRODUCTS)

    def by_xla() -> Array:
        if groups == 1 and jax.default_backend() == "cpu":
            return native.convolve_on_cpu(x, kernel, window)
        return native.convolve(x, kernel, steps, borders, feature_group_count=groups)

    if _left_to_xla(method):
        return nn.max_pool(by_xla(), (2,) * rank, (2,) * rank, "SAME") if pool else by_xla()
    if by_windows:
        return windows.convolve_and_pool(x, kernel)
    if by_winograd:
        return winograd.convolve(x, kernel, pool)
    if pointwise:
        x = lax.slice(x, (0,) * x.ndim, x.shape, (1, *steps, 1))
        y = product(x.reshape(-1, x.shape[-1]), kernel.reshape(kernel.shape[-2:]))
        y = y.reshape(*x.shape[:-1], -1)
    elif xla_is_good:
        y = by_xla()
    elif rank == 2 and groups == x.shape[-1] == kernel.shape[-1]:
        y = sliding.depthwise(x, kernel[:, :, 0], window)
    else:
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
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        widths = (self.width,) * (x.ndim - 2) if isinstance(self.width, int) else self.width
        shape = (*widths, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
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
