"""From a scan's voxels to a network's input."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

AIR = -1000
SLAB_VOXELS = 2**18
# A grid that leans by less than this, about half a degree, counts as upright.
UPRIGHT = 0.01


def _weights(size: int, target: int) -> np.ndarray:
    """(target, size): a triangle filter, widened when shrinking so that nothing aliases."""
    step = size / target
    centres = (np.arange(target) + 0.5) * step - 0.5
    weights = np.maximum(1 - np.abs(np.arange(size) - centres[:, None]) / max(step, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _bands(weights: np.ndarray) -> list[tuple[np.ndarray, slice]]:
    """A few rows of the filter at a time, without the zeros on either side of them."""
    bands = []
    for band in np.split(weights, range(8, len(weights), 8)):
        used = np.flatnonzero(band.any(0))
        reach = slice(used[0], used[-1] + 1)
        bands.append((band[:, reach].copy(), reach))
    return bands


def resize(voxels: np.ndarray, shape: Sequence[int], floor: float | None = None) -> np.ndarray:
    """Linear resampling with anti-aliasing, after raising values to `floor`.

    It takes a few slices at a time, so no float copy of the whole scan is made, and equal
    voxels give equal bits however they lie in memory.
    """
    x, y, z = map(_weights, voxels.shape, shape)
    slices = voxels.T
    count = max(1, SLAB_VOXELS // slices[0].size)
    small, bands = np.empty((len(slices), len(y), len(x)), np.float32), _bands(y)
    for start in range(0, len(slices), count):
        slab = np.array(slices[start : start + count], np.float32, order="C")
        if floor is not None:
            np.maximum(slab, floor, out=slab)
        rows = [weights @ slab[:, reach] for weights, reach in bands]
        small[start : start + count] = np.concatenate(rows, 1) @ x.T
    return np.ascontiguousarray(np.tensordot(z, small, 1).T)


def _leans(edges: np.ndarray) -> bool:
    return bool(np.abs(edges / np.linalg.norm(edges, axis=0) - np.eye(3)).max() > UPRIGHT)


def _upright_box(edges: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map from indices of the upright box around a leaning volume to indices of that volume.

    Both have `size` voxels. The volume's three `edges` are the columns.
    """
    corners = np.array(list(product((0, 1), repeat=3))) @ edges.T
    to_index = size[:, None] * np.linalg.inv(edges)
    matrix = to_index * (np.ptp(corners, axis=0) / size)
    return matrix, to_index @ corners.min(0) + matrix.sum(1) / 2 - 0.5


def _straighten(voxels: np.ndarray, edges: np.ndarray, fill: float) -> np.ndarray:
    matrix, offset = _upright_box(edges, np.array(voxels.shape))
    return ndimage.affine_transform(
        voxels, matrix, offset, order=1, mode="grid-constant", cval=fill
    )


def from_network_grid(values: np.ndarray, affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Undoes the geometry of `network_input` for a scan of this `affine` and `shape`."""
    edges = affine[:3, :3] * shape
    if _leans(edges):
        finer = resize(values, [2 * size for size in values.shape])
        matrix, offset = _upright_box(edges, np.array(finer.shape))
        back = np.linalg.inv(matrix)
        values = ndimage.affine_transform(finer, back, -back @ offset, order=1, mode="nearest")
    x, y, z = map(_weights, values.shape, shape)
    return (y @ np.tensordot(z, values.T, 1) @ x.T).T


def network_input(
    voxels: np.ndarray, affine: np.ndarray, hounsfield: bool, shape: Sequence[int]
) -> np.ndarray:
    """The scan's whole field, upright in the patient, at `shape`, with mean 0 and deviation 1.

    Scanners differ in how far below air they go, so Hounsfield units stop at air.
    """
    floor = AIR if hounsfield else None
    edges = affine[:3, :3] * voxels.shape
    if _leans(edges):
        finer = resize(voxels, [2 * size for size in shape], floor)
        voxels = _straighten(finer, edges, AIR if hounsfield else finer.min())
    small = resize(voxels, shape, floor)
    centred = small - small.mean()
    return centred / max(centred.std(), 1e-6 * np.abs(small).max(), np.finfo(np.float32).tiny)
