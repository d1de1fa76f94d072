"""XLA's own convolution, with gradients that stay quick inside a training loop on a CPU.

XLA's CPU code is quick in one order of axes only, and turns a gradient's convolutions to that
order only outside loops. Inside one they run up to a hundred times slower. Here they are written
in it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ctgcn.models.conv.sliding import Window
from ctgcn.models.conv.stages import permute


def convolve(x: Array, kernel: Array, stride: Sequence[int], borders: Any, **more: Any) -> Array:
    axes = "DHW"[2 - x.ndim :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    return lax.conv_general_dilated(x, kernel, stride, borders, dimension_numbers=layout, **more)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_on_cpu(x: Array, kernel: Array, window: Window) -> Array:
    """Without groups."""
    return convolve(x, kernel, window.stride, window.borders)


def _backward(window: Window, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rank, to_input, to_kernel = x.ndim - 2, [], []
    for size, width, step, (low, high) in zip(*window, strict=True):
        spare = (size + low + high - width) % step  # what the last window does not reach
        to_input.append((width - 1 - low, width - 1 - high + spare))
        to_kernel.append((low, high - spare))
    ones, middle, last = (1,) * rank, tuple(range(1, rank + 1)), rank + 1
    back = permute(jnp.flip(kernel, range(rank)), (*range(rank), last, rank))
    dx = convolve(g, back, ones, to_input, lhs_dilation=window.stride)
    # With the batch as the channels, and the output's gradient as the kernel.
    pair = permute(x, (last, *middle, 0)), permute(g, (*middle, 0, last))
    return dx, permute(
        convolve(*pair, ones, to_kernel, rhs_dilation=window.stride), (*middle, 0, last)
    )


convolve_on_cpu.defvjp(
    lambda x, kernel, window: (convolve_on_cpu(x, kernel, window), (x, kernel)), _backward
)
