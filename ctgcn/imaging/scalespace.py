"""Gaussian scale-space filters, with scales and derivatives in millimetres."""

from functools import lru_cache

import numpy as np

from ctgcn.imaging.lungs import Spacing

FILTERS = (
    *("gaussian", "gradient magnitude", "laplacian"),
    *("largest eigenvalue", "middle eigenvalue", "smallest eigenvalue"),
    *("gaussian curvature", "hessian norm"),
)
REACH_SIGMAS = 4
# In voxels. The kernels have become finite differences by then, and below it they underflow.
LEAST_SIGMA = 0.15
CHUNK_VOXELS = 2**14


def _kernels(sigma: float) -> np.ndarray:
    """(3, taps): the weights of a Gaussian and of its first two derivatives, in voxels.

    The derivatives are scaled by the samples' own moments instead of the Gaussian's, so that
    they are exact on a parabola however narrow the Gaussian is.
    """
    radius = max(1, int(REACH_SIGMAS * sigma + 0.5))
    x = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 * (x / max(sigma, LEAST_SIGMA)) ** 2)
    bell /= bell.sum()
    slope, curve = x * bell, (x**2 - bell @ x**2) * bell
    return np.stack([bell, slope / (slope @ x), 2 * curve / (curve @ x**2)])


@lru_cache(256)
def _bands(scale: float, step: float, length: int, before: int, after: int) -> np.ndarray:
    """(3, length, before + length + after): the kernels as matrices. The outer voxels repeat."""
    kernels = _kernels(scale / step) / step ** np.arange(3)[:, None]
    width, rows = before + length + after, np.arange(length)[:, None]
    columns = rows + before + np.arange(kernels.shape[1]) - kernels.shape[1] // 2
    bands = np.zeros((3, length, width))
    for band, kernel in zip(bands, kernels, strict=True):
        np.add.at(band, (rows, columns.clip(0, width - 1)), np.tile(kernel, (length, 1)))
    return bands.astype(np.float32)


def _derivatives(
    voxels: np.ndarray, spacing: Spacing, box: tuple[slice, ...], scale: float
) -> np.ndarray:
    """(10, voxels of the box): L, Lx, Lxx, Ly, Lxy, Lyy, Lz, Lxz, Lyz, Lzz, with x fastest."""
    bands, around = [], []
    for side, size, step in zip(box, voxels.shape, map(float, spacing), strict=True):
        radius = max(1, int(REACH_SIGMAS * (scale / step) + 0.5))
        before, after = min(radius, side.start), min(radius, size - side.stop)
        bands.append(_bands(scale, step, side.stop - side.start, before, after))
        around.append(slice(side.start - before, side.stop + after))
    x, y, z = bands
    # Files store x fastest, so this copy reads memory in order.
    patch = np.array(voxels[tuple(around)].T, np.float32, order="C")
    # Without their common level, the voxels lose fewer digits to cancellation.
    level = patch[tuple(size // 2 for size in patch.shape)]
    patch -= level
    found = np.empty((10, z.shape[1] * y.shape[1], x.shape[1]), np.float32)
    rows = iter(found)
    for in_z in range(3):
        planes = (z[in_z] @ patch.reshape(len(patch), -1)).reshape(-1, *patch.shape[1:])
        for in_y in range(3 - in_z):
            lines = (y[in_y] @ planes).reshape(-1, patch.shape[2])
            for in_x in range(3 - in_z - in_y):
                np.matmul(lines, x[in_x].T, out=next(rows))
    found[0] += level
    return found.reshape(10, -1)


def _invariants(derivatives: np.ndarray, out: np.ndarray) -> None:
    """The eigenvalues are the roots of a cubic, in their trigonometric form."""
    value, x, xx, y, xy, yy, z, xz, yz, zz = derivatives
    trace = xx + yy + zz
    mean = trace / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    xy2, xz2, yz2 = xy * xy, xz * xz, yz * yz
    spread = a * a + b * b + c * c + 2 * (xy2 + xz2 + yz2)
    radius = np.sqrt(spread * (2 / 3))
    determinant = a * (b * c - yz2) - b * xz2 - c * xy2 + 2 * xy * xz * yz
    cosine = 4 * determinant / np.maximum(radius * radius * radius, 1e-30)
    angle = np.arccos(cosine.clip(-1, 1)) / 3
    largest = mean + radius * np.cos(angle)
    smallest = mean + radius * np.cos(angle + 2 * np.pi / 3)
    # Rounding must not disorder equal eigenvalues.
    middle = np.minimum(np.maximum(trace - largest - smallest, smallest), largest)
    out[0], out[1], out[2] = value, np.sqrt(x * x + y * y + z * z), trace
    out[3], out[4], out[5] = largest, middle, smallest
    out[6], out[7] = largest * middle * smallest, np.sqrt(spread + trace * mean)


def responses(
    voxels: np.ndarray, mask: np.ndarray, spacing: Spacing, box: tuple[slice, ...], scale: float
) -> np.ndarray:
    """(FILTERS, n) at the n voxels of `box` that lie in the mask, with x running fastest."""
    derivatives = _derivatives(voxels, spacing, box, scale)
    wanted = np.flatnonzero(mask[box].T)
    found = np.empty((len(FILTERS), len(wanted)), np.float32)
    for start in range(0, len(wanted), CHUNK_VOXELS):
        chunk = slice(start, start + CHUNK_VOXELS)
        _invariants(derivatives.take(wanted[chunk], 1), found[:, chunk])
    return found
