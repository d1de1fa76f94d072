"""Finds one image under two names, also when it was saved again in another format.

Anatomy looks alike from patient to patient, but noise does not. A fingerprint is the sign of the
in-plane Laplacian at fixed places. It outlasts rescaling, windowing to 8 bits and JPEG, and its
places are symmetric, so a mirrored or transposed copy only reorders it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

import numpy as np

PLACES, REACH = 256, 2
LEAST_EVIDENCE, LEAST_AGREEMENT = 512, 0.7
# Whether x and y are swapped, and whether each axis is then mirrored.
VIEWS = list(product((0, 1), repeat=4))


def _compose(a: Sequence[int], b: Sequence[int]) -> int:
    """The view that `a` becomes in an image seen through `b`."""
    x, y = (a[2], a[1]) if b[0] else (a[1], a[2])
    return VIEWS.index((a[0] ^ b[0], x ^ b[1], y ^ b[2], a[3] ^ b[3]))


REORDERINGS = np.array([[_compose(a, b) for a in VIEWS] for b in VIEWS])
_FRACTIONS = np.random.default_rng(0).random((3, PLACES))


def fingerprint(voxels: np.ndarray) -> np.ndarray:
    """(views, places) of -1, 0 or 1; all zero for a volume too small to tell by."""
    signs = np.zeros((len(VIEWS), PLACES), np.int8)
    room = np.array(voxels.shape)[:, None] - [[2 * REACH], [2 * REACH], [0]]
    if room.min() < 1 or room.prod() < LEAST_EVIDENCE:
        return signs
    for view, (swap, *mirror) in enumerate(VIEWS):
        index = (_FRACTIONS[[swap, 1 - swap, 2]] * room).astype(int)
        index = np.where(np.array(mirror)[:, None], room - 1 - index, index)
        x, y, z = index[0] + REACH, index[1] + REACH, index[2]
        around = [(x - REACH, y), (x + REACH, y), (x, y - REACH), (x, y + REACH)]
        values = np.array([voxels[i, j, z] for i, j in around], float)
        signs[view] = np.sign(values.sum(0) - 4 * voxels[x, y, z].astype(float))
    return signs


def same_image(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two fingerprints agree, where both have a sign, in any view."""
    products = a[REORDERINGS] * b
    evidence, agreement = np.abs(products).sum((1, 2)), products.sum((1, 2))
    return bool(((evidence >= LEAST_EVIDENCE) & (agreement >= LEAST_AGREEMENT * evidence)).any())


def _candidates(prints: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Pairs worth comparing. A sum over the views is the same in each, so one product finds them."""
    sums = np.array([signs.sum(0) for signs in prints], np.float32)
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)
    for start in range(0, len(sums), 1024):
        close = np.tril(sums[start : start + 1024] @ sums.T > 0.3, start - 1)
        yield from ((int(other), start + int(one)) for one, other in np.argwhere(close))


def find_duplicates(
    digests: Sequence[str], shapes: Sequence[Sequence[int]], prints: Sequence[np.ndarray]
) -> list[tuple[int, int]]:
    """Pairs of scans with the same network input, or the same grid and fingerprint."""
    first: dict[str, int] = {}
    pairs, by_grid = [], defaultdict[Hashable, list[int]](list)
    for index, (digest, (x, y, z)) in enumerate(zip(digests, shapes, strict=True)):
        if first.setdefault(digest, index) != index:
            pairs.append((first[digest], index))
        else:
            by_grid[min(x, y), max(x, y), z].append(index)
    for members in by_grid.values():
        found = ((members[a], members[b]) for a, b in _candidates([prints[i] for i in members]))
        pairs += [(a, b) for a, b in found if same_image(prints[a], prints[b])]
    return sorted(pairs)
