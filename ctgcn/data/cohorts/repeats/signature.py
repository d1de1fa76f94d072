"""What is kept of each scan so that its repeats can be found."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import cv2
import numpy as np

from ctgcn.data.cohorts.repeats.keypoints import find_keypoints
from ctgcn.data.cohorts.repeats.noise import sample_noise
from ctgcn.data.cohorts.repeats.spots import find_spots

SIDE, MOST_SLICES = 128, 48
# A stack of up to this many slices has all of them described.
SHORT_STACK = 12
# Which slices of a taller one are. Every distance up to 16 lies between two of these marks, and
# they are symmetric. So a copy that lost slices at either end, or is upside down, still has a
# described slice in common with its original.
RULER = np.array([0, 1, 2, 5, 8, 11, 14, 15, 16])


class Signature(NamedTuple):
    """Points of a few slices. A model keeps them: no pixels, but enough for a blurred outline."""

    keypoints: np.ndarray
    spots: np.ndarray
    shape: np.ndarray  # of the thumbnails: slices, rows and columns

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in cls._fields))


def _shrunk(plane: np.ndarray) -> np.ndarray:
    # Copying in the order of memory is several times faster than copying a mirrored view.
    forwards = tuple(slice(None, None, -1 if step < 0 else 1) for step in plane.strides)
    size = [min(length, SIDE) for length in plane.shape[::-1]]
    pixels = np.ascontiguousarray(plane[forwards], np.float32)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)[forwards]


def _thumbnails(voxels: np.ndarray) -> np.ndarray:
    """Evenly spread slices as (slices, rows, columns) of bytes, stretched to their full range."""
    count = min(voxels.shape[2], MOST_SLICES)
    heights = ((np.arange(count) + 0.5) * voxels.shape[2] / count).astype(int)
    stack = np.stack([_shrunk(voxels[:, :, height].T) for height in heights])
    low, high = np.percentile(stack[:: -(-count // 8), ::2, ::2], [0.2, 99.8]).tolist()
    stack -= low
    stack *= 255 / (high - low or 1)
    return np.rint(stack.clip(0, 255, out=stack), out=stack).astype(np.uint8)


def _described_slices(count: int) -> np.ndarray:
    if count <= SHORT_STACK:
        return np.arange(count)
    span = min(count - 1, RULER[-1])
    return np.unique(RULER * span // RULER[-1]) + (count - 1 - span) // 2


def describe(voxels: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a scan's `Signature` and `Noise`, and `thumbnails`. A 2D image is one slice."""
    thumbnails = _thumbnails(voxels)
    slices = _described_slices(len(thumbnails))
    signature = Signature(
        find_keypoints(thumbnails, slices),
        find_spots(thumbnails, slices),
        np.array(thumbnails.shape),
    )
    return {"thumbnails": thumbnails, **signature._asdict(), **sample_noise(voxels)._asdict()}
