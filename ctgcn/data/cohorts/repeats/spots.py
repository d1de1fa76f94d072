"""Spots: small round places that are brighter or darker than all around them.

They are vessels, texture and noise, which belong to one scan. The outlines of organs have none,
and that matters, because two chests can have the same outlines. A window may flatten a spot, but
it cannot move one or turn it over.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ctgcn.data.cohorts.repeats.keypoints import blurred, strongest

# `x` and `y` are pixels of the thumbnail. `sign` is 1 for a bright spot and -1 for a dark one.
SPOT = np.dtype([("slice", "u1"), ("x", "u1"), ("y", "u1"), ("sign", "i1")])
PER_SLICE, SIGMA = 200, 0.6
FLAT = 0.07  # of the 255 grey levels
# The least ratio of a spot's weakest contrast to its strongest, which rules out ridges. A spot
# that is looked for again gets more leeway, because no alignment is exact.
ROUND, STILL_ROUND = 0.25, 0.1
# The steepest slope under a spot, as a multiple of its contrast. This rules out bumps on edges.
STEEPEST = 1.2
# Any two chests share a few spots, so this many are counted as missed in every comparison.
HANDICAP = 20
CLIPPED = 3  # grey levels from black or white, where a window has wiped out the spots

# A pixel, and its neighbours on either side along the four lines through it.
_LINES = np.array([[1, 0], [0, 1], [1, 1], [1, -1]])
_STEPS = np.vstack([[0, 0], _LINES, -_LINES])


def _contrasts(values: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most by which a pixel exceeds its neighbours, given values at `_STEPS`."""
    contrasts = [
        (2 * values[0] - ahead - behind) / (2 * int(line @ line))
        for line, ahead, behind in zip(_LINES, values[1:5], values[5:], strict=True)
    ]
    return np.minimum.reduce(contrasts), np.maximum.reduce(contrasts)


def find_spots(thumbnails: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """The strongest `SPOT`s of those slices."""
    _, rows, columns = thumbnails.shape
    if min(rows, columns) < 3:
        return np.zeros(0, SPOT)
    smooth = blurred(np.dstack(list(thumbnails[slices])).astype(np.float32), SIGMA)
    values = [smooth[y : rows - 2 + y, x : columns - 2 + x] for x, y in _STEPS + 1]
    least, most = _contrasts(values)
    weakest, greatest = np.maximum(least, -most), np.maximum(most, -least)
    slope = np.maximum(abs(values[1] - values[5]), abs(values[2] - values[6])) / 2
    weakest *= (weakest > FLAT) & (weakest > ROUND * greatest) & (weakest * STEEPEST > slope)
    y, x, among = strongest(weakest, PER_SLICE)
    spots = np.zeros(len(x), SPOT)
    spots["slice"], spots["x"], spots["y"] = slices[among], x + 1, y + 1
    spots["sign"] = np.sign(least[y, x, among])
    return spots


def look_for(
    spots: np.ndarray, shape: np.ndarray, mapping: np.ndarray, thumbnails: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Looks for one scan's spots in slices of another.

    Args:
        spots: at least one.
        shape: of the thumbnails in which they were found.
        mapping: from places in those to places in `thumbnails`, as `align` gives it.
        thumbnails: the slices to look in.

    Returns:
        Two arrays of (slices, spots). The first is 1 where the spot is there, -1 where its opposite
        is, and else 0, so that chance sums to nothing. The second says where it could have been
        seen: not cropped away, and not flattened by a window.
    """
    size = np.array(thumbnails.shape[:0:-1])
    zoom = size[:, None] * mapping[:, :2] / shape[:0:-1]
    pixels = np.stack([spots["x"], spots["y"]], 1) + _STEPS[:, None] + 0.5
    mapped = pixels @ zoom.T + mapping[:, 2] * size
    inside = ((mapped > 0) & (mapped < size)).all((0, 2))
    x, y = np.ascontiguousarray(mapped.transpose(2, 0, 1) - 0.5, np.float32)
    sigma_x, sigma_y = SIGMA * np.abs(zoom).sum(1)

    def sampled(thumbnail: np.ndarray) -> np.ndarray:
        smooth = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), sigma_x, sigmaY=sigma_y)
        return cv2.remap(smooth, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    values = np.stack(list(map(sampled, thumbnails)), 1)
    least, most = _contrasts(list(values))
    clipped = np.abs(values.mean(0) - 127.5) > 127.5 - CLIPPED
    visible = inside & ~clipped & (np.maximum(most, -least) > FLAT)
    bright, dark = least > STILL_ROUND * abs(most), -most > STILL_ROUND * abs(least)
    return (bright.astype(np.int8) - dark) * spots["sign"] * visible, visible


def share_found(found: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """From about 0 for strangers to 0.9 for a copy, along the last axis of `look_for`'s results."""
    return found.sum(-1) / (visible.sum(-1) + HANDICAP)
