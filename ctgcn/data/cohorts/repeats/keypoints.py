"""Keypoints: places that can be found again in a cropped or resized copy, each with a hash.

The hash is the signs of the 8x8 lowest cosine frequencies of the patch around the place.
"""

import cv2
import numpy as np

# `x` and `y` are in 256ths of the width and height. `view` is one of `VIEWS`.
KEYPOINT = np.dtype([("slice", "u1"), ("x", "u1"), ("y", "u1"), ("view", "u1"), ("hash", "<u8")])
# Each slice is searched as a square of each of these sides, because a crop enlarges what is left.
SIDES = (100, 80, 64, 50, 40)
PER_IMAGE, PER_SLICE = 160, 56
BORDER = 4
PATCH, PATCH_STEP = 12, 1.5  # samples along a side, and pixels between them
# Hashes of one place differ by fewer bits than this, and those of unrelated places by about 30.
MOST_BITS = 18
MOST_ZOOM, MOST_SHEAR = 3, 0.4

# The eight ways to mirror and transpose an image, as matrices. Bit 0 of a view mirrors x, bit 1
# mirrors y, and bit 2 then swaps the two.
VIEWS = np.array([np.diag([1 - 2 * (v & 1), 1 - (v & 2)])[:: -1 if v & 4 else 1] for v in range(8)])
# TURN[a, b] is the view that leads from a patch hashed in view a to the same one hashed in view b.
TURN = np.array([[(b.T @ a == VIEWS).all((1, 2)).argmax() for b in VIEWS] for a in VIEWS])

_OFFSETS = np.arange(PATCH, dtype=np.float32) - (PATCH - 1) / 2
_COSINES = np.cos(np.pi * np.outer(range(8), np.arange(PATCH) + 0.5) / PATCH)
_BASIS = (_COSINES * np.exp(-0.5 * (3 * _OFFSETS / PATCH) ** 2)).astype(np.float32)


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (size, size), sigma).reshape(image.shape)


def squared(image: np.ndarray, side: int) -> np.ndarray:
    method = cv2.INTER_AREA if side < min(image.shape) else cv2.INTER_LINEAR
    return cv2.resize(image.astype(np.float32), (side, side), interpolation=method)


def _detail(images: np.ndarray) -> np.ndarray:
    """Mid-sized detail at even contrast, which windowing hardly changes."""
    detail = blurred(images, 1.2) - blurred(images, 2.4)
    return detail / (np.sqrt(blurred(detail * detail, 3)) + 1)


def strongest(strength: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Row, column and slice of each slice's `count` highest peaks above 0. Slices come last."""
    around = cv2.dilate(strength, np.ones((3, 3), np.uint8)).reshape(strength.shape)
    peaks = np.flatnonzero((strength == around) & (strength > 0))
    slices = peaks % strength.shape[2]
    order = np.lexsort((-strength.ravel()[peaks], slices))
    rank = np.arange(len(order)) - np.searchsorted(slices[order], slices[order])
    return np.unravel_index(peaks[order[rank < count]], strength.shape)


def _blobs(detail: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and slice of the peaks of the Hessian's determinant, to a fraction of a pixel."""
    smooth = blurred(detail, 1)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    strength = (xx * yy - xy * xy).reshape(detail.shape) - 1e-3
    y, x, slices = strongest(strength[BORDER:-BORDER, BORDER:-BORDER], count)
    y, x = y + BORDER, x + BORDER

    def vertex(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        bend = np.minimum(before + after - 2 * strength[y, x, slices], -1e-9)
        return ((before - after) / (2 * bend)).clip(-0.5, 0.5)

    across = vertex(strength[y, x - 1, slices], strength[y, x + 1, slices])
    down = vertex(strength[y - 1, x, slices], strength[y + 1, x, slices])
    return x + across, y + down, slices


def _patches(detail: np.ndarray, x: np.ndarray, y: np.ndarray, slices: np.ndarray) -> np.ndarray:
    # The slices go one below the other, with blank rows between them, to be sampled at once.
    side, _, count = detail.shape
    tall = np.zeros((count, side + PATCH, side), np.float32)
    tall[:, :side] = detail.transpose(2, 0, 1)
    across, down = (offsets.ravel() * PATCH_STEP for offsets in np.meshgrid(_OFFSETS, _OFFSETS))
    columns = np.add.outer(x.astype(np.float32), across)
    rows = np.add.outer((y + slices * (side + PATCH)).astype(np.float32), down)
    samples = cv2.remap(tall.reshape(-1, side), columns, rows, cv2.INTER_LINEAR)
    return samples.reshape(-1, PATCH, PATCH)


def _hashes(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's view and hash. The patch itself picks the view, so mirroring keeps the hash."""
    spectra = _BASIS @ patches @ _BASIS.T
    across, down = spectra[:, :1, 3:4], spectra[:, 3:4, :1]
    mirror_x, mirror_y, swap = across < 0, down < 0, abs(across) < abs(down)
    odd = np.arange(8) % 2 == 1  # mirroring negates the odd frequencies
    bits = (spectra > 0) ^ (mirror_x & odd) ^ (mirror_y & odd[:, None])
    bits = np.where(swap, bits.transpose(0, 2, 1), bits)
    hashes = np.packbits(bits.reshape(-1, 64), axis=1).view("<u8")
    return (mirror_x + 2 * mirror_y + 4 * swap).ravel(), hashes.ravel()


def find_keypoints(thumbnails: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """The `KEYPOINT`s of those slices."""
    # Enlarging a small image adds nothing to find.
    sides = [side for side in SIDES if side <= 1.3 * max(thumbnails.shape[1:])] or [SIDES[-1]]
    wanted, found = max(PER_IMAGE // len(slices), PER_SLICE), [np.zeros(0, KEYPOINT)]
    for side in sides:
        detail = _detail(np.dstack([squared(thumbnails[number], side) for number in slices]))
        x, y, among = _blobs(detail, wanted * side // sum(sides))
        if len(x):
            points = np.zeros(len(x), KEYPOINT)
            points["slice"] = slices[among]
            points["x"], points["y"] = (np.array([x, y]) + 0.5) * 256 / side
            points["view"], points["hash"] = _hashes(_patches(detail, x, y, among))
            found.append(points)
    return np.concatenate(found)


def places(points: np.ndarray) -> np.ndarray:
    """(x, y) of each keypoint, from 0 to 1 across the image."""
    return (np.stack([points["x"], points["y"]], 1) + np.float32(0.5)) / 256


def align(first: np.ndarray, second: np.ndarray, view: int) -> np.ndarray | None:
    """The 2x3 affine map from the `places` of one slice's keypoints to another's, if one fits."""
    bits = np.bitwise_count(first["hash"][:, None] ^ second["hash"])
    bits[TURN[first["view"][:, None], second["view"]] != view] = 64
    close = bits.min(1) <= MOST_BITS
    if close.sum() < 3:
        return None
    source, target = places(first[close]), places(second[bits.argmin(1)[close]])
    mapping, _ = cv2.estimateAffine2D(source, target, ransacReprojThreshold=0.02, maxIters=200)
    if mapping is None or not np.isfinite(mapping).all():
        return None
    (zoom_x, shear_x), (shear_y, zoom_y) = VIEWS[view].T @ mapping[:, :2]
    plausible = all(1 / MOST_ZOOM < zoom < MOST_ZOOM for zoom in (zoom_x, zoom_y))
    return mapping if plausible and abs(shear_x) + abs(shear_y) < MOST_SHEAR else None
