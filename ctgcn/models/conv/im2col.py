"""Any convolution as one matrix product: each output's patch of inputs becomes a row (im2col)."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

from ctgcn.models.conv.loops import LANES, cut, nearest_divisor, permute, unfused
from ctgcn.models.conv.sliding import Window, pad_images

# In one product. Fewer rows would not repay reading the kernel.
CHUNK_FLOATS, LEAST_ROWS = 2**17, 512
SHORT_PATCH = 32  # up to which a product is slower than a plain loop


def _patches(x: Array, window: Window, groups: int) -> tuple[Array, Callable[[Array], Array]]:
    """Where each patch starts, in chunks; and a function from a chunk to (groups, rows, patch)."""
    x = pad_images(x, window.padding)
    steps, channels = [prod(x.shape[axis:]) for axis in range(1, x.ndim)], x.shape[-1]

    def grid(counts: list[int], gaps: list[int], library: Any) -> Any:
        axes = (library.arange(n, dtype="int32") * gap for n, gap in zip(counts, gaps, strict=True))
        return reduce(add, library.meshgrid(*axes, indexing="ij", sparse=True)).ravel()

    strides = [step * by for step, by in zip(steps, (1, *window.strides), strict=True)]
    firsts = grid([len(x), *window.outputs], strides, jnp)
    # Neighbouring taps along the last axis are copied as one run.
    joined = window.widths[-1] if window.dilation[-1] == 1 else 1
    gaps = [step * by for step, by in zip(steps[1:], window.dilation, strict=True)]
    runs = grid([*window.widths[:-1], window.widths[-1] // joined], gaps, np)

    @partial(jnp.vectorize, excluded={0}, signature="()->(run)")
    def read(flat: Array, start: Array) -> Array:
        return cut(flat, [start], [joined * channels])

    def of_chunk(firsts: Array) -> Array:
        rows = unfused(read, x.ravel(), firsts[:, None] + runs[None])
        rows = rows.reshape(len(firsts), -1, groups, channels // groups)
        return jnp.moveaxis(rows, 2, 0).reshape(groups, len(firsts), -1)

    wanted = max(CHUNK_FLOATS // (prod(window.widths) * channels), LEAST_ROWS)
    return firsts.reshape(-1, nearest_divisor(len(firsts), wanted)), of_chunk


def _by_group(matrix: Array, groups: int) -> Array:
    return matrix.reshape(-1, groups, matrix.shape[-1] // groups).swapaxes(0, 1)


def _sum_of_views(window: Window, padded: Array, kernel: Array) -> Array:
    """One element-wise loop, with the features innermost."""
    shape, terms = (len(padded), *window.outputs, kernel.shape[-1]), []
    spans = np.subtract(window.outputs, 1) * window.strides + 1
    for *tap, channel in np.ndindex(*kernel.shape[:-1]):
        start = np.multiply(tap, window.dilation)
        box = (0, *start, channel), (len(padded), *(start + spans), channel + 1)
        view = lax.slice(padded, *box, (1, *window.strides, 1))
        terms.append(jnp.broadcast_to(view, shape) * jnp.broadcast_to(kernel[*tap, channel], shape))
    return reduce(add, terms)


def _product(window: Window, groups: int, x: Array, kernel: Array) -> Array:
    short = prod(kernel.shape[:-1]) <= SHORT_PATCH and kernel.shape[-1] % (LANES // 2) == 0
    if short and groups == 1 and x.itemsize >= 4:
        return unfused(partial(_sum_of_views, window), pad_images(x, window.padding), kernel)
    (chunks, patches), matrix = _patches(x, window, groups), _by_group(kernel, groups)
    y = lax.map(lambda chunk: (patches(chunk) @ matrix).swapaxes(0, 1), chunks)
    return y.reshape(len(x), *window.outputs, -1)


def kernel_gradient(window: Window, groups: int, x: Array, g: Array) -> Array:
    """Cutting the patches again costs no more than storing them would."""
    chunks, patches = _patches(x, window, groups)
    features, wide = g.shape[-1], jnp.promote_types(g.dtype, jnp.float32)

    def add_chunk(total: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
        # XLA's fast product takes no transposed left side.
        own = permute(given[1], (1, 2, 0))
        return total + jnp.matmul(own, patches(given[0]), preferred_element_type=wide), None

    patch = prod(window.widths) * x.shape[-1] // groups
    zeros = jnp.zeros((groups, features // groups, patch), wide)
    total, _ = lax.scan(add_chunk, zeros, (chunks, g.reshape(*chunks.shape, groups, -1)))
    total = permute(total.reshape(features, patch), (1, 0))
    return total.reshape(*window.widths, -1, features).astype(g.dtype)


def _by_cell(kernel: Array, strides: tuple[int, ...], groups: int) -> Array:
    """The kernel from each output's gradient to the input's, for each place in a cell.

    Returns:
        (*cells that it spans, features / groups, groups x places in a cell x inputs), flipped.
    """
    rank, (*widths, inputs, features) = len(strides), kernel.shape
    pairs = [n for width, step in zip(widths, strides, strict=True) for n in (width // step, step)]
    cells, places, last = range(0, 2 * rank, 2), range(1, 2 * rank, 2), 2 * rank
    kernel = jnp.flip(kernel.reshape(*pairs, inputs, groups, -1), cells)
    kernel = permute(kernel, (*cells, last + 2, last + 1, *places, last))
    return kernel.reshape(*pairs[::2], features // groups, -1)


def input_gradient(window: Window, groups: int, kernel: Array, g: Array) -> Array:
    """A convolution of `g` at stride 1. Each output is a cell of the input, a stride wide."""
    rank, taps, gaps, borders, inside = len(window.sizes), [], [], [], []
    for size, width, step, (low, _), gap, outputs in zip(*window, window.outputs, strict=True):
        spread = gap if step > 1 else 1  # with a stride too, the gaps are written as zeros
        span = (width - 1) * spread + 1
        taps.append((0, -span % step, spread - 1))
        gaps.append(gap // spread)
        first, stop = low // step, -(-(low + size) // step)
        borders.append(((span - 1) // step * gaps[-1] - first, stop - outputs))
        inside.append(slice(low % step, low % step + size))
    kernel = lax.pad(kernel, np.zeros((), kernel.dtype), [*taps, (0, 0, 0), (0, 0, 0)])
    kernel = _by_cell(kernel, window.strides, groups)
    back = Window(g.shape[1:-1], kernel.shape[:-2], (1,) * rank, tuple(borders), tuple(gaps))
    dx = _layer(back, groups, g, kernel)
    dx = dx.reshape(len(g), *back.outputs, groups, *window.strides, -1)
    spatial = [i for axis in range(1, rank + 1) for i in (axis, rank + 1 + axis)]
    dx = permute(dx, (0, *spatial, rank + 1, dx.ndim - 1))
    return dx.reshape(len(g), *np.multiply(back.outputs, window.strides), -1)[:, *inside]


def _forward(window: Window, groups: int, x: CustomVJPPrimal, kernel: CustomVJPPrimal) -> Any:
    saved = x.value if kernel.perturbed else None, kernel.value if x.perturbed else None
    return _layer(window, groups, x.value, kernel.value), saved


def _backward(
    window: Window, groups: int, saved: Any, g: Array
) -> tuple[Array | None, Array | None]:
    x, kernel = saved
    return (
        None if kernel is None else input_gradient(window, groups, kernel, g),
        None if x is None else kernel_gradient(window, groups, x, g),
    )


_layer = jax.custom_vjp(_product, nondiff_argnums=(0, 1))
_layer.defvjp(_forward, _backward, symbolic_zeros=True)


def convolve(x: Array, kernel: Array, window: Window, groups: int) -> Array:
    """The convolution. Taps of the kernel that only ever meet padding are left out."""
    used, borders = [], []
    for size, width, step, (low, high), gap, count in zip(*window, window.outputs, strict=True):
        taps = [t for t in range(width) if -(count - 1) * step <= t * gap - low < size] or [0]
        used.append(slice(taps[0], taps[-1] + 1))
        borders.append((low - taps[0] * gap, high - (width - 1 - taps[-1]) * gap))
    kernel = kernel[*used]
    window = window._replace(widths=kernel.shape[:-2], padding=tuple(borders))
    return _layer(window, groups, x, kernel)
