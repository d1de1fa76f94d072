"""Winograd's convolution for 3-wide kernels at stride 1 with a padding of 1.

Over three axes it takes an eighth of the direct multiplications, as one batched matrix product
between `transforms`. These make the data several times larger, so it is taken a slab at a time:
a few planes of one image, or a few small images.
"""

from functools import partial
from itertools import product
from math import log, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv import transforms
from ctgcn.models.conv.loops import cut, divisors, paste, unfused
from ctgcn.models.conv.pooling import member_of, with_member

# In a slab. Fewer starve the matrix product; more fall out of the cache.
LEAST_TILES, MOST_TILES = 64, 256
CACHED_FLOATS = 2**19
CHANNEL_MULTIPLE = 8  # the loops over channels are then whole vectors
# The transforms magnify rounding: an accelerator's default precision would be 1 to 8% off.
_times = partial(jnp.matmul, precision="highest")


class _Slabs(NamedTuple):
    """How a batch is divided."""

    batch: int
    sizes: tuple[int, ...]
    outputs: transforms.Outputs  # of one slab

    @property
    def side(self) -> int:
        """Of a tile's outputs."""
        return 2 if self.outputs.pool else 4

    def firsts(self) -> Array:
        """Each slab's first image and first plane of tiles."""
        images, planes, *_ = self.outputs.tiles
        grid = np.mgrid[: self.batch : images, : -(-self.sizes[0] // 4) : planes]
        return jnp.asarray(grid.reshape(2, -1).T, jnp.int32)

    def of_input(self, x: Array, first: Array) -> Array:
        images, planes, *_ = self.outputs.tiles
        return cut(x, (first[0], 4 * first[1]), (images, 4 * planes + 2))

    def of_output(self, y: Array, first: Array) -> Array:
        images, planes, *_ = self.outputs.tiles
        return cut(y, (first[0], self.side * first[1]), (images, self.side * planes))

    def short_windows(self, first: Array) -> list[Array | None]:
        """Along each axis of odd size, marks the pooling windows that have no second member."""
        tiles, found = self.outputs.tiles, list[Array | None]()
        shape = (tiles[0], *(2 * count for count in tiles[1:]), self.outputs.features)
        for axis, size in enumerate(self.sizes):
            if not (self.outputs.pool and size % 2):
                found.append(None)
                continue
            window = lax.broadcasted_iota(jnp.int32, shape, 1 + axis)
            window += 0 if axis else 2 * first[1]
            found.append(self.outputs.arrange(window == size // 2))
        return found


def _plan(n: int, sizes: tuple[int, ...], channels: int, features: int, pool: bool) -> _Slabs:
    planes, *rest = (-(-size // 4) for size in sizes)
    # Each slab reads the whole kernel, which should be the smaller part of what it reads.
    amortised = min(2 * channels * features // (channels + features), MOST_TILES)
    cached = CACHED_FLOATS // (6 ** len(sizes) * (channels + features))
    wanted = max(amortised, cached, LEAST_TILES) / prod(rest)
    choices = product(divisors(n), divisors(planes))
    # Of equally good slabs the first has fewest images, and so fewest borders.
    tiles = *min(choices, key=lambda pair: abs(log(prod(pair) / wanted))), *rest
    return _Slabs(n, tuple(sizes), transforms.Outputs(tiles, features, pool))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _layer(slabs: _Slabs, marked: bool, x: Array, u: Array) -> Array:
    def add_slab(y: Array, first: Array) -> tuple[Array, None]:
        products = _times(transforms.transform_input(slabs.of_input(x, first)), u)
        short = slabs.short_windows(first)
        own = transforms.transform_output(products, slabs.outputs, short, marked)
        return paste(y, own, (first[0], slabs.side * first[1])), None

    sizes = (size // 4 * slabs.side for size in x.shape[1:-1])
    return lax.scan(add_slab, jnp.zeros((len(x), *sizes, u.shape[-1]), x.dtype), slabs.firsts())[0]


def _forward(slabs: _Slabs, _: bool, x: Array, u: Array) -> tuple[Array, Any]:
    y = _layer(slabs, True, x, u)
    return y, (x, u, y if slabs.outputs.pool else None)


def _backward(slabs: _Slabs, _: bool, saved: Any, g: Array) -> tuple[Array, Array]:
    """Transforming the input again costs no more than storing it would."""
    x, u, y = saved

    def add_slab(totals: tuple[Array, Array], first: Array) -> tuple[Any, None]:
        own = slabs.of_output(g, first)
        if y is not None:
            own = with_member(own, member_of(slabs.of_output(y, first)))
        own, slab = transforms.transform_gradient(own, slabs.outputs), slabs.of_input(x, first)
        # XLA's fast product takes no transposed left side.
        du = _times(unfused(jnp.matrix_transpose, transforms.transform_input(slab)), own)
        dx = transforms.input_gradient(_times(own, u.mT), slab.shape)
        dx += slabs.of_input(totals[0], first)  # neighbours share their borders
        return (paste(totals[0], dx, (first[0], 4 * first[1])), totals[1] + du), None

    return lax.scan(add_slab, (jnp.zeros_like(x), jnp.zeros_like(u)), slabs.firsts())[0]


_layer.defvjp(_forward, _backward)


def convolve(x: Array, kernel: Array, pool: bool) -> Array:
    """The convolution, and with `pool` its 2-wide max-pool."""
    sizes, (channels, features) = x.shape[1:-1], kernel.shape[-2:]
    edges = [(0, -size % 4) for size in sizes]
    spare = [(0, -count % CHANNEL_MULTIPLE) for count in (channels, features)]
    kernel = jnp.pad(kernel, [*[(0, 0)] * len(sizes), *spare])
    slabs = _plan(len(x), sizes, kernel.shape[-2], kernel.shape[-1], pool)
    x = jnp.pad(x, [(0, 0), (1, edges[0][1] + 1), *edges[1:], spare[0]])
    y = _layer(slabs, False, x, transforms.transform_kernel(kernel))
    return y[:, *(slice(-(-size // 2) if pool else size) for size in sizes), :features]
