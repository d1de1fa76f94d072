"""XLA's own convolution, with gradients that stay fast inside a training loop on a CPU.

XLA's CPU code is fast in one order of axes only, and transposes a gradient's convolutions to that
order only outside loops. Inside one they run up to a hundred times slower. Here the input's
gradient is written in the fast order, and the kernel's is a matrix product, which is faster still.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ctgcn.models.conv import im2col
from ctgcn.models.conv.loops import permute
from ctgcn.models.conv.sliding import Window


def convolve(x: Array, kernel: Array, strides: Sequence[int], padding: Any, **more: Any) -> Array:
    """`lax.conv_general_dilated` with the channels last."""
    last = x.ndim - 1
    if not isinstance(padding, str) and any(min(pair) < 0 for pair in padding):
        # With some negative paddings XLA's CPU code reads past the end of the input.
        gaps = more.pop("lhs_dilation", None) or [1] * len(padding)
        edges = [(low, high, gap - 1) for (low, high), gap in zip(padding, gaps, strict=True)]
        x, padding = lax.pad(x, x.dtype.type(0), [(0, 0, 0), *edges, (0, 0, 0)]), "VALID"
    image = (0, last, *range(1, last))
    layout = lax.ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout, **more)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_on_cpu(x: Array, kernel: Array, window: Window) -> Array:
    """A convolution without groups."""
    return convolve(x, kernel, window.strides, window.padding, rhs_dilation=window.dilation)


def _backward(window: Window, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rank, borders = x.ndim - 2, []
    for size, width, step, (low, high), gap in zip(*window, strict=True):
        reach = (width - 1) * gap
        spare = (size + low + high - reach - 1) % step  # what the last window does not reach
        borders.append((reach - low, reach - high + spare))
    flipped = permute(jnp.flip(kernel, range(rank)), (*range(rank), rank + 1, rank))
    spread = {"lhs_dilation": window.strides, "rhs_dilation": window.dilation}
    dx = convolve(g, flipped, (1,) * rank, borders, **spread)
    return dx, im2col.kernel_gradient(window, 1, x, g)


convolve_on_cpu.defvjp(
    lambda x, kernel, window: (convolve_on_cpu(x, kernel, window), (x, kernel)), _backward
)
