"""The ROI texture features in plain SciPy, as a peer for speed and a reference for tests.

It shares the one-dimensional passes between derivatives, crops after each, and solves for the
eigenvalues in closed form. `numpy.linalg.eigvalsh` would take longer than all the rest.
"""

from collections.abc import Sequence
from math import factorial, prod

import numpy as np
from scipy import ndimage

from ctgcn.imaging.lungs import Spacing
from ctgcn.imaging.texture import QUANTILES, ROI_SIZE, SCALES_MM, roi_slices

Box = tuple[slice, ...]


def _filter(image: np.ndarray, sigma: float, axis: int, order: int) -> np.ndarray:
    if sigma >= 1 or order == 0:
        return ndimage.gaussian_filter1d(image, sigma, axis, order, mode="nearest")
    # SciPy's derivatives are wrong below a voxel. Those of a locally fitted parabola are not.
    radius = max(1, int(4 * sigma + 0.5))
    x = np.arange(-radius, radius + 1)
    root = np.exp(-0.25 * (x / max(sigma, 0.15)) ** 2)
    fit = np.linalg.pinv(np.vander(x, 3, increasing=True) * root[:, None]) * root
    return ndimage.correlate1d(image, factorial(order) * fit[order], axis, mode="nearest")


def _around(box: Box, sigmas: np.ndarray, shape: Sequence[int]) -> Box:
    radii = np.maximum(1, (4 * sigmas + 0.5).astype(int))
    return tuple(
        slice(max(side.start - radius, 0), min(side.stop + radius, size))
        for side, radius, size in zip(box, radii, shape, strict=True)
    )


def _within(box: Box, outer: Box) -> Box:
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def _derivatives(voxels: np.ndarray, spacing: np.ndarray, box: Box, scale: float) -> dict:
    """Each derivative over the box, by its order along the three axes."""
    outer = _around(box, scale / spacing, voxels.shape)
    patch = np.array(voxels[outer], np.float32, order="C")
    # SciPy's truncated second derivative lets a little of the mean through.
    level = patch.mean()
    images: dict[tuple[int, ...], np.ndarray] = {(): patch - level}
    for axis, side in enumerate(_within(box, outer)):
        crop, step = (*[slice(None)] * axis, side), float(spacing[axis])
        images = {
            (*orders, order): _filter(image, scale / step, axis, order)[crop] / step**order
            for orders, image in images.items()
            for order in range(3 - sum(orders))
        }
    images[0, 0, 0] += level
    return images


def _responses(d: dict) -> list[np.ndarray]:
    xx, yy, zz = d[2, 0, 0], d[0, 2, 0], d[0, 0, 2]
    xy, xz, yz = d[1, 1, 0], d[1, 0, 1], d[0, 1, 1]
    q, off = (xx + yy + zz) / 3, xy**2 + xz**2 + yz**2
    a, b, c = xx - q, yy - q, zz - q
    p = np.sqrt((a**2 + b**2 + c**2 + 2 * off) / 6)
    det = a * (b * c - yz**2) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    phi = np.arccos(np.clip(det / np.maximum(2 * p * p**2, 1e-30), -1, 1)) / 3
    high, low = q + 2 * p * np.cos(phi), q + 2 * p * np.cos(phi + 2 * np.pi / 3)
    middle = 3 * q - high - low
    gradient = np.sqrt(d[1, 0, 0] ** 2 + d[0, 1, 0] ** 2 + d[0, 0, 1] ** 2)
    norm = np.sqrt(xx**2 + yy**2 + zz**2 + 2 * off)
    return [d[0, 0, 0], gradient, 3 * q, high, middle, low, high * middle * low, norm]


def _volume(box: Box) -> int:
    return prod(side.stop - side.start for side in box)


def roi_quantiles(
    voxels: np.ndarray,
    mask: np.ndarray,
    spacing: Spacing,
    centres: np.ndarray,
    size: int = ROI_SIZE,
) -> np.ndarray:
    """At each scale it filters ROI by ROI or the whole lung at once, whichever is less work."""
    steps = np.asarray(spacing, float)
    boxes = [roi_slices(centre, size, voxels.shape) for centre in centres]
    whole = tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )

    def work(box: Box, scale: float) -> int:
        outer = _around(box, scale / steps, voxels.shape)
        passes = enumerate((3, 6, 10))
        return sum(count * _volume(box[:axis] + outer[axis:]) for axis, count in passes)

    found = np.empty((len(boxes), len(SCALES_MM), 8, QUANTILES), np.float32)
    for index, scale in enumerate(SCALES_MM):
        at_once = work(whole, scale) < sum(work(box, scale) for box in boxes)
        shared = _derivatives(voxels, steps, whole, scale) if at_once else {}
        for roi, box in enumerate(boxes):
            images = shared or _derivatives(voxels, steps, box, scale)
            crop, inside = (
                _within(box, whole if shared else box),
                np.array(mask[box], bool, order="C"),
            )
            values = np.sort(_responses({key: im[crop][inside] for key, im in images.items()}))
            ranks = (np.arange(QUANTILES) + 0.5) / QUANTILES * values.shape[1]
            found[roi, index] = values[:, ranks.astype(int)]
    return found.reshape(len(boxes), -1, QUANTILES)
