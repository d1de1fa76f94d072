"""Finds copies of the scans that a model of format 3 was trained on.

Such a model keeps the sign of each scan's in-plane Laplacian at 256 fixed places, in each of the 16
ways to mirror and transpose it. That finds a copy on the same grid alone.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from ctgcn.data.cohorts.cases import Cases

FILE = "noise.npz"
REACH, LEAST_EVIDENCE, CANDIDATES = 2, 512, 8
# The least agreement of the signs. An 8-bit copy may have been through JPEG.
LEAST_MATCH, LEAST_MATCH_8_BIT = 0.9, 0.4
# Whether x and y are swapped, and whether each axis is then mirrored.
VIEWS = list(product((0, 1), repeat=4))
_DRAWN = np.random.default_rng(0).random((3, 256))
_FRACTIONS = np.stack([_DRAWN[[swap, 1 - swap, 2]] for swap, *_ in VIEWS], 1)
_MIRRORED = np.array(VIEWS, bool).T[1:, :, None]


def _noise(voxels: np.ndarray) -> tuple[np.ndarray, bool]:
    """The signs as (views, places), and whether the values there fit in 8 bits."""
    room = (np.array(voxels.shape) - [2 * REACH, 2 * REACH, 0])[:, None, None]
    index = (_FRACTIONS * room).astype(int)
    x, y, z = np.where(_MIRRORED, room - 1 - index, index)
    cross = [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]
    values, *around = (voxels[x + i * REACH, y + j * REACH, z].astype(float) for i, j in cross)
    signs = np.sign(sum(around) - 4 * values).astype(np.int8)
    return signs, bool((values == values.round().clip(0, 255)).all())


def _grid(shape: Sequence[int]) -> list[int]:
    return [*sorted(shape[:2]), shape[2]]


def copies_of_saved(
    cases: Cases, saved: Mapping[str, np.ndarray], rows: Sequence[int]
) -> np.ndarray:
    """Which scans are copies of one of those `rows`. Scans on their grids are read again."""
    signs, eight_bit, shapes = (saved[name][list(rows)] for name in ("signs", "eight_bit", "grid"))
    grids, sums = np.array(list(map(_grid, shapes))), signs.sum(1, np.float32)
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)
    found = np.zeros(len(cases.table), bool)
    for row, shape in enumerate(cases.table["shape"]):
        # A scan that was too small to tell by has no signs.
        same_grid = np.flatnonzero((grids == _grid(shape)).all(1) & sums.any(1))
        if not len(same_grid):
            continue
        voxels = cases.scan(row).voxels
        views = [
            _noise(np.flip(voxels.swapaxes(0, v[0]), tuple(np.flatnonzero(v[1:])))) for v in VIEWS
        ]
        turned, is_eight_bit = np.array([view[0] for view in views]), views[0][1]
        # The sum over the views is the same however a copy is turned.
        for other in same_grid[np.argsort(-sums[same_grid] @ turned[0].sum(0))[:CANDIDATES]]:
            products = max(turned * signs[other], key=np.sum)
            evidence = np.count_nonzero(products)
            least = LEAST_MATCH_8_BIT if is_eight_bit or eight_bit[other] else LEAST_MATCH
            found[row] |= evidence >= LEAST_EVIDENCE and products.sum() >= least * evidence
    return found
