"""Finds one image under two names, also when it was saved again in another format.

A fingerprint holds the values at fixed places, which show the anatomy, and the sign of the
in-plane Laplacian there, which shows the noise. A copy shares both, even after rescaling,
windowing or JPEG. The places are symmetric, so a mirrored or transposed copy only reorders them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

PLACES, REACH = 256, 2
LEAST_EVIDENCE, CANDIDATES = 512, 8
# The least agreement of noise and correlation of values. 8-bit copies may have been through JPEG.
LEAST_MATCH, LEAST_MATCH_8_BIT = (0.9, 0.999), (0.4, 0.99)
# Whether x and y are swapped, and whether each axis is then mirrored.
VIEWS = list(product((0, 1), repeat=4))


class Fingerprint(NamedTuple):
    signs: np.ndarray  # (views, places) of -1, 0 or 1
    values: np.ndarray  # (views, places), spread over 0 to 255
    eight_bit: np.ndarray


def _compose(a: Sequence[int], b: Sequence[int]) -> int:
    """The view that `a` becomes in an image seen through `b`."""
    x, y = (a[2], a[1]) if b[0] else (a[1], a[2])
    return VIEWS.index((a[0] ^ b[0], x ^ b[1], y ^ b[2], a[3] ^ b[3]))


REORDERINGS = np.array([[_compose(a, b) for a in VIEWS] for b in VIEWS])
_DRAWN = np.random.default_rng(0).random((3, PLACES))
_FRACTIONS = np.stack([_DRAWN[[swap, 1 - swap, 2]] for swap, *_ in VIEWS], 1)
_MIRRORED = np.array(VIEWS, bool).T[1:, :, None]


def digest(voxels: np.ndarray) -> str:
    """Names the voxels' values: the same in any format or number type, and on any machine."""
    checksums = [isal_zlib.crc32(np.ascontiguousarray(plane, "<f4")) for plane in voxels.T]
    return hashlib.sha256(repr((voxels.shape, checksums)).encode()).hexdigest()


def fingerprint(voxels: np.ndarray) -> Fingerprint:
    """All zero for a volume too small to tell by."""
    room = (np.array(voxels.shape) - [2 * REACH, 2 * REACH, 0])[:, None, None]
    values = laplacian = np.zeros((len(VIEWS), PLACES))
    if room.min() > 0 and room.prod() >= LEAST_EVIDENCE:
        index = (_FRACTIONS * room).astype(int)
        x, y, z = np.where(_MIRRORED, room - 1 - index, index)
        cross = [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]
        values, *around = (voxels[x + i * REACH, y + j * REACH, z].astype(float) for i, j in cross)
        laplacian = sum(around) - 4 * values
    spread = np.round((values - values.min()) * 255 / (np.ptp(values) or 1))
    eight_bit = np.array((values == np.clip(values.round(), 0, 255)).all())
    return Fingerprint(np.sign(laplacian).astype(np.int8), spread.astype(np.uint8), eight_bit)


def same_image(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether noise and anatomy agree, in the view that fits best."""
    noise, anatomy = LEAST_MATCH_8_BIT if a.eight_bit or b.eight_bit else LEAST_MATCH
    overlaps = a.signs.astype(np.float32) @ b.signs.T
    view = REORDERINGS[overlaps[REORDERINGS, np.arange(len(VIEWS))].sum(1).argmax()]
    products = a.signs[view] * b.signs
    evidence = np.count_nonzero(products)
    if evidence < LEAST_EVIDENCE or products.sum() < noise * evidence:
        return False
    if not (a.values.size and b.values.size):  # a model keeps the noise alone
        return True
    both = np.stack([a.values[view].ravel(), b.values.ravel()]).astype(float)
    # A window flattens both ends of the scale, and JPEG rings around them.
    inside = both[:, ((both > 4) & (both < 251)).all(0)]
    varied = inside.shape[1] > 2 and np.ptp(inside, axis=1).all()
    return bool(np.corrcoef(inside if varied else both)[0, 1] >= anatomy)


def _candidates(prints: Sequence[Fingerprint], first: int, known: int) -> Iterator[tuple[int, int]]:
    """For each scan from `first` on, the few earlier ones most like it among the first `known`.

    They are found by a sum that is the same in all views.
    """
    sums = np.array([one.signs.sum(0) for one in prints], np.float32)
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)
    for start in range(first, len(sums), 1024):
        for index, alike in enumerate(sums[start : start + 1024] @ sums[:known].T, start):
            close = np.flatnonzero(alike[:index] > 0.25)
            yield from ((int(i), index) for i in close[np.argsort(-alike[close])[:CANDIDATES]])


def _grid(shape: Sequence[int]) -> Hashable:
    return (*sorted(shape[:2]), shape[2])


def matches(
    prints: Sequence[Fingerprint],
    shapes: Sequence[Sequence[int]],
    known: Sequence[Fingerprint],
    known_shapes: Sequence[Sequence[int]],
) -> np.ndarray:
    """Which scans are copies of a known one."""
    found, count = np.zeros(len(prints), bool), len(known)
    for a, b in _candidates([*known, *prints], count, count):
        if _grid(known_shapes[a]) == _grid(shapes[b - count]):
            found[b - count] |= same_image(known[a], prints[b - count])
    return found


def equal_pairs(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Each repeat of a key, with the first that had it. An empty key equals nothing."""
    first: dict[Hashable, int] = {}
    pairs = ((first.setdefault(name, index), index) for index, name in enumerate(keys) if name)
    return [(a, b) for a, b in pairs if a != b]


def find_duplicates(
    digests: Sequence[str], shapes: Sequence[Sequence[int]], prints: Sequence[Fingerprint]
) -> list[tuple[int, int]]:
    """Pairs of scans with the same voxels, or the same grid and fingerprint."""
    pairs, by_grid = equal_pairs(digests), defaultdict[Hashable, list[int]](list)
    copies = {copy for _, copy in pairs}
    for index, shape in enumerate(shapes):
        if index not in copies:
            by_grid[_grid(shape)].append(index)
    for members in by_grid.values():
        alike = _candidates([prints[i] for i in members], 0, len(members))
        found = ((members[a], members[b]) for a, b in alike)
        pairs += [(a, b) for a, b in found if same_image(prints[a], prints[b])]
    return sorted(pairs)
