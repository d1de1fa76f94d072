"""The transforms of Winograd's F(4, 3) (Lavin and Gray 2016), as element-wise loops.

Along one axis, a tile's four outputs are `OUTPUT @ ((KERNEL @ w) * (INPUT @ x))` for six inputs
`x`. Transformed arrays are (6^rank points, tiles, channels), the first axis's points outermost.

A loop writes its result in order, and reads each input again for every row of its matrix. So
where it can, the axis of rows lies just outside a short run of values, which stays in the cache.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ctgcn.models.conv.loops import LANES, linear, permute, unfused
from ctgcn.models.conv.pooling import maximum, unpooled

INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
LONGEST_RUN = 1024


def _combine(matrix: np.ndarray, terms: Sequence[Array], place: int) -> Array:
    """`matrix @ terms`, with the rows as a new axis at `place`."""
    place %= terms[0].ndim + 1
    shape = (*terms[0].shape[:place], len(matrix), *terms[0].shape[place:])
    others = [axis for axis in range(len(shape)) if axis != place]
    products = [
        lax.mul(
            lax.broadcast_in_dim(np.asarray(column, term.dtype), shape, [place]),
            lax.broadcast_in_dim(term, shape, others),
        )
        for column, term in zip(matrix.T, terms, strict=True)
        if column.any()
    ]
    return reduce(lax.add, products)


def _parts(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, k, axis, keepdims=False) for k in range(x.shape[axis])]


def _apply(matrix: np.ndarray, axis: int, place: int, x: Array) -> Array:
    return _combine(matrix, _parts(x, axis), place)


def transform_kernel(kernel: Array) -> Array:
    """(3, ..., in, out) -> (points, in, out)."""
    rank, u = kernel.ndim - 2, kernel
    forth, back = (partial(_apply, matrix, 1, 1) for matrix in (KERNEL, KERNEL.T))
    for done in range(rank):
        u = linear(forth, back, u.reshape(6**done, 3, -1))
    return u.reshape(6**rank, *kernel.shape[-2:])


def _shifted(x: Array, low: int, high: int) -> Array:
    """Padded with zeros, or cut, along the last axis but one."""
    if x.shape[-2] == 2 and low == -high:  # a branch in so short a loop would double its time
        kept = np.array([high > 0, low > 0], x.dtype).reshape(*[1] * (x.ndim - 2), 2, 1)
        return lax.index_in_dim(x, int(high > 0), x.ndim - 2) * kept
    edges = [(0, 0, 0)] * x.ndim
    edges[-2] = (low, high, 0)
    return lax.pad(x, np.zeros((), x.dtype), edges)


def _to_tiles(x: Array) -> Array:
    """(points, outer, tile, 4, inner) -> (points, 6, outer, tile, inner)."""
    own = _parts(x, 3)
    return _combine(INPUT, [_shifted(own[3], 1, -1), *own, _shifted(own[0], -1, 1)], 1)


def _from_tiles(g: Array) -> Array:
    """The transpose of `_to_tiles`. Only rows 0 and 5 of INPUT reach into a neighbouring tile."""
    reach, own = np.array([[0, 0, 0, INPUT[0, 0]], [INPUT[5, 5], 0, 0, 0]]), _parts(g, 1)
    terms = [*own, _shifted(own[0], -1, 1), _shifted(own[5], 1, -1)]
    return _combine(np.concatenate([INPUT[:, 1:5], reach]).T, terms, 3)


def _to_bordered_tiles(x: Array) -> Array:
    """(images, 4 x tile + 2, inner) -> (6, images, tile, inner)."""
    return _combine(INPUT, [lax.slice_in_dim(x, k, x.shape[1] - 5 + k, 4, 1) for k in range(6)], 0)


def _from_bordered_tiles(g: Array) -> Array:
    """Its transpose, as (images, tile + 1, 4, inner)."""
    own, overlap = _parts(g, 0), np.pad(INPUT[:, 4:], [(0, 0), (0, 2)])
    terms = [*(_shifted(a, 0, 1) for a in own), *(_shifted(a, 1, 0) for a in own)]
    return _combine(np.concatenate([INPUT[:, :4], overlap]).T, terms, 2)


def transform_input(x: Array) -> Array:
    """For (n, *sizes, channels): whole tiles, with a border along the first spatial axis."""
    *sizes, channels = x.shape[2:]
    x = unfused(_to_bordered_tiles, x.reshape(*x.shape[:2], -1))
    for axis, size in enumerate(sizes, 1):
        inner = prod(sizes[axis:]) * channels
        x = unfused(_to_tiles, x.reshape(6**axis, -1, size // 4, 4, inner))
    return x.reshape(6 ** (len(sizes) + 1), -1, channels)


def input_gradient(g: Array, shape: Sequence[int]) -> Array:
    """The transpose of `transform_input`, for an input of `shape`."""
    n, bordered, *sizes, channels = shape
    for axis, size in reversed(list(enumerate(sizes, 1))):
        inner = prod(sizes[axis:]) * channels
        g = unfused(_from_tiles, g.reshape(6**axis, 6, -1, size // 4, inner))
    g = unfused(_from_bordered_tiles, g.reshape(6, n, bordered // 4, -1))
    return g.reshape(n, -1, *sizes, channels)[:, :bordered]


class Outputs(NamedTuple):
    """The layout of the outputs between their transforms: (outer, *place in the tile, run)."""

    tiles: tuple[int, ...]  # the images, and then along each spatial axis
    features: int
    pool: bool

    @property
    def rank(self) -> int:
        return len(self.tiles) - 1

    @property
    def split(self) -> int:
        """How many axes of tiles are outside the run, which is whole vectors if it can be."""

        def merit(split: int) -> tuple[bool, bool, int]:
            run = prod(self.tiles[split:]) * self.features
            return run % LANES == 0, run <= LONGEST_RUN, -abs(run - LONGEST_RUN)

        return max(range(len(self.tiles) + 1), key=merit)

    def _order(self) -> tuple[list[int], list[int]]:
        """An image's axes as (n, tile, place, ..., features), and their order in this layout."""
        side, rank = 2 if self.pool else 4, self.rank
        shape = [self.tiles[0], *(a for t in self.tiles[1:] for a in (t, side)), self.features]
        tiles, places = [0, *range(1, 2 * rank, 2), 2 * rank + 1], range(2, 2 * rank + 1, 2)
        return shape, [*tiles[: self.split], *places, *tiles[self.split :]]

    def arrange(self, images: Array) -> Array:
        shape, order = self._order()
        arranged = permute(images.reshape(shape), order)
        return arranged.reshape(prod(self.tiles[: self.split]), *shape[2:-1:2], -1)

    def to_images(self, y: Array) -> Array:
        shape, order = self._order()
        y = permute(y.reshape([shape[axis] for axis in order]), np.argsort(order).tolist())
        return y.reshape(shape[0], *np.multiply(shape[1:-1:2], shape[2:-1:2]), -1)


def _pooled(marked: bool, y: Array, *short: Array | None) -> Array:
    """The last transform and the pool, from (6, outer, *the other axes' outputs, run)."""
    rank, members = len(short), []
    for member in np.ndindex(*[2] * rank):
        own = lax.slice(y, (0, 0, *member[:-1], 0), y.shape, (1, 1, *[2] * (rank - 1), 1))
        value = _apply(OUTPUT[member[-1] :: 2], 0, -2, own)
        for is_second, marks in zip(member, short, strict=True):
            if is_second and marks is not None:
                value = jnp.where(marks, -jnp.inf, value)
        members.append(value)
    return maximum(members, marked)


def transform_output(
    y: Array, layout: Outputs, short: Sequence[Array | None], marked: bool
) -> Array:
    """From the products to images, which may be pooled.

    Args:
        short: for each axis of odd size, marks the windows that have no second member along it.
        marked: as for `pooling.maximum`.
    """
    y = y.reshape(*[6] * layout.rank, prod(layout.tiles[: layout.split]), -1)
    for _ in range(layout.rank - layout.pool):
        y = unfused(partial(_apply, OUTPUT, 0, -2), y)
    return layout.to_images(unfused(partial(_pooled, marked), y, *short) if layout.pool else y)


def transform_gradient(g: Array, layout: Outputs) -> Array:
    """The transpose of `transform_output`. A pooled gradient is marked as its value was."""
    g = layout.arrange(g)
    if layout.pool:
        g = unpooled(g)
    for _ in range(layout.rank - 1):
        g = unfused(partial(_apply, OUTPUT.T, 1, -2), g)

    def last(g: Array) -> Array:
        return _combine(OUTPUT.T, [jnp.moveaxis(part, 0, -2) for part in _parts(g, 1)], -3)

    return unfused(last, g).reshape(6**layout.rank, -1, layout.features)
