"""Binary morphology with balls measured in millimetres.

A ball is a few shifted copies of runs along the last axis, which is far quicker than a
structuring element or a distance transform.
"""

from itertools import product

import numpy as np
from scipy import ndimage


def _shifted(offsets: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(max(n, 0), max(size + n, 0)) for n, size in zip(offsets, shape, strict=True))


def _add(into: np.ndarray, mask: np.ndarray, *offsets: int) -> None:
    back = tuple(-n for n in offsets)
    into[_shifted(offsets, mask.shape)] |= mask[_shifted(back, mask.shape)]


def dilate(mask: np.ndarray, radius: float = 1, spacing: np.ndarray | None = None) -> np.ndarray:
    """Without a spacing the radius is in voxels."""
    a, b, c = (1, 1, 1) if spacing is None else spacing
    runs = [mask]
    for n in range(1, int(radius / c) + 1):
        runs.append(runs[-1].copy())
        _add(runs[-1], mask, 0, 0, n)
        _add(runs[-1], mask, 0, 0, -n)
    grown = np.zeros_like(mask)
    for i, j in product(*(range(-int(radius / s), int(radius / s) + 1) for s in (a, b))):
        left = radius**2 - (i * a) ** 2 - (j * b) ** 2
        if left >= 0:
            _add(grown, runs[int(left**0.5 / c)], i, j, 0)
    return grown


def erode(mask: np.ndarray, radius: float = 1, spacing: np.ndarray | None = None) -> np.ndarray:
    """The array's border does not erode."""
    return ~dilate(~mask, radius, spacing)


def close(mask: np.ndarray, radius: float, spacing: np.ndarray) -> np.ndarray:
    """Fills the dents and holes into which the ball does not fit."""
    margins = (radius / spacing).astype(int) + 1
    padded = np.pad(mask, [(n, n) for n in margins])
    closed = erode(dilate(padded, radius, spacing), radius, spacing)
    return closed[tuple(slice(n, -n) for n in margins)]


def pieces(mask: np.ndarray, by_slice: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Connected pieces: their labels, and each label's voxels (0 for the background)."""
    joins = ndimage.generate_binary_structure(3, 1)
    joins[[0, 2], 1, 1] = not by_slice
    labels, count = ndimage.label(mask, joins)
    return labels, np.bincount(labels[mask], minlength=count + 1)


def fill_slices(mask: np.ndarray) -> np.ndarray:
    """Fills what each slice along the first axis encloses."""
    labels, _ = pieces(np.pad(~mask, [(0, 0), (1, 1), (1, 1)], constant_values=True), True)
    return (labels != labels[:, :1, :1])[:, 1:-1, 1:-1]


def slice_hulls(mask: np.ndarray) -> np.ndarray:
    """The convex hull of each slice along the first axis, as a polygon of up to 64 sides."""
    rows, columns = np.arange(mask.shape[1]), np.arange(mask.shape[2])
    used = np.asarray(mask.any(2))
    slopes = np.tan(np.linspace(-np.pi / 2, np.pi / 2, 33)[1:-1])
    lean = slopes[:, None, None] * rows
    between = np.maximum.accumulate(used, 1) & np.maximum.accumulate(used[:, ::-1], 1)[:, ::-1]
    hull = np.repeat(between[..., None], len(columns), 2)
    for side in (slice(None), slice(None, None, -1)):
        first = np.where(used, mask[..., side].argmax(2), np.inf)
        start = ((first + lean).min(2, keepdims=True) - lean).max(0)
        hull[..., side] &= columns >= start[..., None] - 1e-6
    return hull
