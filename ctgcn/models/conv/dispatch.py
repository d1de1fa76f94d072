"""Chooses how a convolution or a max-pool is computed. docs/speed.md has the table of cases."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ctgcn.models.conv import first_layer, im2col, native, pooling, sliding, winograd
from ctgcn.models.conv.loops import matmul

# Set by `fast_convolutions`, for one thread, and part of the key of JAX's caches. None acts as
# "auto" but is a key of its own, because outside the context Flax's layers are traced as they are.
ALGORITHM = jax.make_user_context(None)
# In 2D, Winograd needs this many pixels in the batch to repay the transform of its kernel, and
# this many multiplications to repay the second that it takes to compile.
MIN_PIXELS, MIN_PRODUCTS = 768, 2e8


def _by_platform(
    on_cpu: Callable[..., Array], elsewhere: Callable[..., Array], *args: Any
) -> Array:
    """Both are traced. The choice is made when the program is lowered for a device."""
    return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)


def max_pool(
    x: Array, widths: Sequence[int], strides: Sequence[int], padding: Sequence[Any]
) -> Array:
    """`flax.linen.max_pool` of `(batch, *sizes, channels)`, with (low, high) for each axis."""
    how = tuple(widths), tuple(strides), tuple(map(tuple, padding))
    own = partial(pooling.max_pool, window=sliding.Window(x.shape[1:-1], *how, (1,) * len(widths)))
    by_xla = partial(nn.max_pool, window_shape=how[0], strides=how[1], padding=padding)
    if ALGORITHM.value in ("native", "matmul"):
        return by_xla(x) if ALGORITHM.value == "native" else own(x)
    return _by_platform(own, by_xla, x)


def max_pool_3x3(x: Array, stride: int = 2, padding: Sequence[Any] = ((0, 0), (0, 0))) -> Array:
    return max_pool(x, (3, 3), (stride, stride), padding)


def convolve(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    pool: bool = False,
    **options: Any,
) -> Array:
    """`lax.conv_general_dilated` with the channels last, as `flax.linen.Conv` calls it.

    Args:
        x: (batch, *sizes, channels).
        kernel: (*widths, channels / groups, features).
        strides: the step along each spatial axis.
        padding: "SAME", "VALID", or (low, high) for each spatial axis.
        pool: follow with a max-pool of width and stride 2 that rounds up.
        **options: `lhs_dilation`, `rhs_dilation`, `feature_group_count` and `precision`.
    """
    options.pop("dimension_numbers", None)
    by_xla = partial(native.convolve, strides=strides, padding=padding, **options)
    output = jax.eval_shape(by_xla, x, kernel)  # refuses what JAX refuses, in its words
    sizes, widths, rank = x.shape[1:-1], kernel.shape[:-2], x.ndim - 2
    dilation = tuple(options.get("rhs_dilation", (1,) * rank))
    if isinstance(padding, str):
        spans = [(width - 1) * gap + 1 for width, gap in zip(widths, dilation, strict=True)]
        padding = lax.padtype_to_pads(sizes, spans, strides, padding)
    borders = tuple((int(low), int(high)) for low, high in padding)
    window = sliding.Window(sizes, widths, tuple(strides), borders, dilation)
    groups = options.get("feature_group_count", 1)
    padded = (size + low + high for size, (low, high) in zip(sizes, borders, strict=True))
    padded_size = len(x) * prod(padded) * x.shape[-1]
    supported = (
        1 <= rank <= 3
        and jnp.issubdtype(x.dtype, jnp.floating)
        and min(x.size, output.size) > 0
        and padded_size < 2**31  # im2col counts in 32 bits
        and min(map(min, borders)) >= 0
        and {*options.get("lhs_dilation", [1])} == {1}
    )

    def pooled(convolution: Callable[..., Array], x: Array, kernel: Array) -> Array:
        y = convolution(x, kernel)
        return nn.max_pool(y, (2,) * rank, (2,) * rank, "SAME") if pool else y

    on_cpu = elsewhere = partial(pooled, by_xla)
    if supported and ALGORITHM.value != "native":
        on_cpu = partial(_by_shape, window=window, groups=groups, pool=pool)
        # A layer's own precision is XLA's to keep. A CPU has only one.
        if ALGORITHM.value == "matmul" and options.get("precision") is None:
            elsewhere = on_cpu
    elif supported and groups == 1:
        on_cpu = partial(pooled, partial(native.convolve_on_cpu, window=window))
    return on_cpu(x, kernel) if on_cpu is elsewhere else _by_platform(on_cpu, elsewhere, x, kernel)


def _by_shape(x: Array, kernel: Array, window: sliding.Window, groups: int, pool: bool) -> Array:
    """The fastest algorithm on a CPU."""
    sizes, widths, strides, borders, dilation = window
    rank, channels = len(sizes), x.shape[-1]
    three_wide = (groups, {*widths}, {*strides, *dilation}, {*borders}) == (1, {3}, {1}, {(1, 1)})
    if three_wide and channels <= 4 and pool and rank > 1:
        return first_layer.convolve_and_pool(x, kernel)

    # In 1D and 2D without groups, XLA's CPU code is as fast as im2col, and compiles sooner.
    xla_is_good = ALGORITHM.value != "matmul" and rank <= 2 and groups == 1
    pixels = x.size // channels
    large = pixels >= MIN_PIXELS and (pool or pixels * kernel.size >= MIN_PRODUCTS)
    # Winograd must halve the products, padding included. Half precision is too coarse for it.
    saving = prod(size * min(3, 2 * size - 1) / (6 * -(-size // 4)) for size in sizes)
    pays = saving > 2 and channels > 4 and (large or not xla_is_good)
    if three_wide and pays and jnp.finfo(x.dtype).bits >= 32:
        return winograd.convolve(x, kernel, pool)

    if (groups, {*widths}, {*borders}) == (1, {1}, {(0, 0)}):
        x = lax.slice(x, (0,) * x.ndim, x.shape, (1, *strides, 1))
        y = matmul(x.reshape(-1, channels), kernel.reshape(channels, -1)).reshape(*x.shape[:-1], -1)
    elif xla_is_good:
        y = native.convolve_on_cpu(x, kernel, window)
    elif dilation == (1, 1) and groups == channels == kernel.shape[-1]:
        y = sliding.depthwise(x, kernel[:, :, 0], window)
    else:
        y = im2col.convolve(x, kernel, window, groups)
    return pooling.max_pool_2(y) if pool else y
