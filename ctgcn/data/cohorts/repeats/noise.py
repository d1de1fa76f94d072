"""Tells a copy on the same grid by its noise: the sign of the in-plane Laplacian at fixed places.

The places are symmetric, so a mirrored or transposed copy only reorders them. Saved models hold
these signs, so the places must never change.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

PLACES, REACH, LEAST_EVIDENCE = 256, 2, 512
# The least agreement of noise and correlation of values. 8-bit copies may have been through JPEG.
LEAST_MATCH, LEAST_MATCH_8_BIT = (0.9, 0.999), (0.4, 0.99)
LEAST_NOISE_ALONE = 0.97  # smooth phantoms, which have no noise, agree by up to 0.95
# Whether x and y are swapped, and whether each axis is then mirrored.
_VIEWS = list(product((0, 1), repeat=4))


class Noise(NamedTuple):
    grid: np.ndarray  # the scan's shape
    signs: np.ndarray  # (views, places) of -1, 0 or 1
    eight_bit: np.ndarray
    values: np.ndarray | None = None  # at those places, from 0 to 255. A model does not keep them

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in cls._fields))


def _compose(a: Sequence[int], b: Sequence[int]) -> int:
    """The view that `a` becomes in an image seen through `b`."""
    x, y = (a[2], a[1]) if b[0] else (a[1], a[2])
    return _VIEWS.index((a[0] ^ b[0], x ^ b[1], y ^ b[2], a[3] ^ b[3]))


_REORDERINGS = np.array([[_compose(a, b) for a in _VIEWS] for b in _VIEWS])
_DRAWN = np.random.default_rng(0).random((3, PLACES))
_FRACTIONS = np.stack([_DRAWN[[swap, 1 - swap, 2]] for swap, *_ in _VIEWS], 1)
_MIRRORED = np.array(_VIEWS, bool).T[1:, :, None]


def sample_noise(voxels: np.ndarray) -> Noise:
    """All zero for a scan that is too small to tell by."""
    room = (np.array(voxels.shape) - [2 * REACH, 2 * REACH, 0])[:, None, None]
    values = laplacian = np.zeros((len(_VIEWS), PLACES))
    if room.min() > 0 and room.prod() >= LEAST_EVIDENCE:
        index = (_FRACTIONS * room).astype(int)
        x, y, z = np.where(_MIRRORED, room - 1 - index, index)
        cross = [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]
        values, *around = (voxels[x + i * REACH, y + j * REACH, z].astype(float) for i, j in cross)
        laplacian = sum(around) - 4 * values
    return Noise(
        np.array(voxels.shape),
        np.sign(laplacian).astype(np.int8),
        np.array((values == values.round().clip(0, 255)).all()),
        np.round((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8),
    )


def is_copy(a: Noise, b: Noise, lenient: bool) -> bool:
    """Whether grid, noise and values agree, in the view that fits best.

    `lenient` lets lossy copies through. It is for pairs that are known to repeat each other.
    """
    if sorted(a.grid[:2]) != sorted(b.grid[:2]) or a.grid[2] != b.grid[2]:
        return False
    noise, anatomy = LEAST_MATCH_8_BIT if a.eight_bit or b.eight_bit else LEAST_MATCH
    noise = noise if lenient else LEAST_NOISE_ALONE
    agreements = a.signs.astype(np.float32) @ b.signs.T.astype(np.float32)
    view = _REORDERINGS[agreements[_REORDERINGS, np.arange(len(_VIEWS))].sum(1).argmax()]
    products = a.signs[view] * b.signs
    evidence = np.count_nonzero(products)
    if evidence < LEAST_EVIDENCE or products.sum() < noise * evidence:
        return False
    if a.values is None or b.values is None:
        return True
    both = np.stack([a.values[view].ravel(), b.values.ravel()]).astype(float)
    # A window flattens both ends of the scale, and JPEG rings around them.
    inside = both[:, ((both > 4) & (both < 251)).all(0)]
    varied = inside.shape[1] > 2 and np.ptp(inside, axis=1).all()
    return bool(np.corrcoef(inside if varied else both)[0, 1] >= anatomy)
