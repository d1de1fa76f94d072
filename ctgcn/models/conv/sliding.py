"""Depthwise convolution and overlapping max-pooling of 2D images, as sums over shifted views.

There is one view for each tap, that is, each position in the kernel. Both operations are
element-wise loops with the channels innermost. The gradients are written as gathers: XLA's own are
scatters and interior pads, which a CPU runs one element at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv.loops import unfused


class Window(NamedTuple):
    """How a kernel of `widths` slides over images of `sizes`: one entry for each spatial axis.

    `views` and `gather` are for 2D images and no dilation.
    """

    sizes: tuple[int, ...]
    widths: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def outputs(self) -> list[int]:
        """The output's size along each axis."""
        return [
            (size + sum(padding) - (width - 1) * gap - 1) // step + 1
            for size, width, step, padding, gap in zip(*self, strict=True)
        ]

    def views(self, padded: Array) -> list[Array]:
        """For each tap, the pixel that it meets at each output."""
        n, height, width, channels = padded.shape
        rows, columns = height - self.widths[0] + 1, width - self.widths[1] + 1
        return [
            lax.slice(
                padded, (0, i, j, 0), (n, i + rows, j + columns, channels), (1, *self.strides, 1)
            )
            for i, j in np.ndindex(*self.widths)
        ]

    def gather(self, term: Callable[..., Array], table: Array, *outputs: Array) -> Array:
        """For each pixel, the sum of `term(entry, *values)` over the outputs that it feeds.

        `entry` is from `table`, (*widths, channels or 1), at the tap that joins the two, and is
        zero where there is none. `values` are those of `outputs`.
        """
        (down, across), ((top, _), (left, _)) = self.strides, self.padding
        # The image is cut into cells of one step each; a window covers `tall` x `wide` cells.
        tall, wide = -(-self.widths[0] // down), -(-self.widths[1] // across)
        rows, columns = -(-(top + self.sizes[0]) // down), -(-(left + self.sizes[1]) // across)
        spare = [(0, tall * down - self.widths[0]), (0, wide * across - self.widths[1])]
        table = pad_images(table[None], spare).reshape(tall, down, wide, across, -1)
        n, height, width, channels = outputs[0].shape
        edges = [(tall - 1, rows - height), (wide - 1, columns - width)]

        def total(table: Array, *padded: Array) -> Array:
            terms = [
                term(
                    table[None, None, tall - 1 - i, :, None, wide - 1 - j],
                    *(p[:, i : i + rows, None, j : j + columns, None] for p in padded),
                )
                for i, j in np.ndindex(tall, wide)
            ]
            return reduce(jnp.add, terms)

        cells = unfused(total, table, *(pad_images(output, edges) for output in outputs))
        image = cells.reshape(n, rows * down, columns * across, channels)
        return image[:, top : top + self.sizes[0], left : left + self.sizes[1]]


def pad_images(x: Array, borders: Sequence[tuple[int, int]], fill: float = 0) -> Array:
    """Adds (low, high) borders along each spatial axis. A negative one cuts."""
    edges = [(low, high, 0) for low, high in ((0, 0), *borders, (0, 0))]
    return lax.pad(x, jnp.asarray(fill, x.dtype), edges)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Array, kernel: Array, window: Window) -> Array:
    """Each channel with its own filter. `kernel` is (*widths, channels)."""
    return _depthwise_forward(x, kernel, window)[0]


def _depthwise_forward(
    x: Array, kernel: Array, window: Window
) -> tuple[Array, tuple[Array, Array]]:
    def weigh(padded: Array, kernel: Array) -> Array:
        taps = kernel.reshape(-1, 1, 1, 1, kernel.shape[-1])
        return reduce(jnp.add, (v * taps[i] for i, v in enumerate(window.views(padded))))

    padded = pad_images(x, window.padding)
    return unfused(weigh, padded, kernel), (padded, kernel)


def _depthwise_backward(
    window: Window, saved: tuple[Array, Array], g: Array
) -> tuple[Array, Array]:
    padded, kernel = saved
    n, rows, columns, channels = g.shape

    # Row by row, so that the running sums stay in the cache: ten times faster than a reduction.
    def add_row(index: Array, sums: list[Array]) -> list[Array]:
        image, row = index // rows, index % rows
        start = (image, row * window.strides[0], 0, 0)
        strip = lax.dynamic_slice(padded, start, (1, window.widths[0], *padded.shape[2:]))
        line = lax.dynamic_slice(g, (image, row, 0, 0), (1, 1, columns, channels))
        return [total + view * line for total, view in zip(sums, window.views(strip), strict=True)]

    zeros = [jnp.zeros((1, 1, columns, channels), jnp.promote_types(g.dtype, jnp.float32))]
    sums = lax.fori_loop(0, n * rows, add_row, zeros * prod(window.widths))
    to_kernel = jnp.stack(sums).sum((1, 2, 3)).reshape(kernel.shape).astype(kernel.dtype)
    return window.gather(jnp.multiply, kernel, g), to_kernel


depthwise.defvjp(_depthwise_forward, _depthwise_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Array, window: Window) -> Array:
    """Each window's maximum. Like PyTorch, a tie's gradient goes to the first."""
    padded = pad_images(x, window.padding, -np.inf)
    return unfused(lambda v: reduce(jnp.maximum, window.views(v)), padded)


def _max_pool_forward(x: Array, window: Window) -> tuple[Array, Array]:
    def first_equal(padded: Array, best: Array) -> Array:
        argmax = jnp.zeros(best.shape, jnp.int32)
        for number, view in reversed(list(enumerate(window.views(padded), 1))):
            argmax = jnp.where(view == best, number, argmax)
        return argmax.astype(jnp.int8)

    best = max_pool(x, window)
    return best, unfused(first_equal, pad_images(x, window.padding, -np.inf), best)


def _max_pool_backward(window: Window, argmax: Array, g: Array) -> tuple[Array]:
    numbers = jnp.arange(1, prod(window.widths) + 1, dtype=jnp.int8).reshape(*window.widths, 1)
    return (
        window.gather(lambda tap, chosen, g: jnp.where(tap == chosen, g, 0), numbers, argmax, g),
    )


max_pool.defvjp(_max_pool_forward, _max_pool_backward)
