"""Finds copies and neighbouring slices among 2D images that name no patient."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctgcn.imaging.slices import resize

SIDE, MARGIN, SIGMA = 48, 3, 1.5
FAINT = 0.02  # detail weaker than this share of the image's range is mostly noise
ALIKE = 0.7  # the least correlation of two images' detail
BLOCK = 256


def thumbnail(image: np.ndarray) -> np.ndarray:
    """All that the search needs of a grey image: 48x48 bytes, stretched to their full range."""
    small = resize(np.asarray(image, np.float32), (SIDE, SIDE))
    return np.rint((small - small.min()) / (np.ptp(small) or 1) * 255).astype(np.uint8)


def _detail(small: np.ndarray) -> np.ndarray:
    """Edges at even contrast, as a unit vector. All chests share their coarse shape."""
    grey = small.astype(np.float32) / 255
    edges = grey - cv2.GaussianBlur(grey, (0, 0), SIGMA)
    edges /= np.sqrt(cv2.GaussianBlur(edges**2, (0, 0), SIGMA)) + FAINT
    edges = edges[MARGIN:-MARGIN, MARGIN:-MARGIN].ravel()  # frames and captions are shared too
    edges -= edges.mean()
    return edges / max(float(np.linalg.norm(edges)), 1e-3)


def near_duplicates(thumbnails: Sequence[np.ndarray] | np.ndarray) -> list[tuple[int, int]]:
    """Pairs (earlier, later) of alike images: just enough to connect each group of them.

    So there are fewer pairs than images, even if all are copies of one. A blank image matches none.
    """
    details = np.array([_detail(small) for small in thumbnails])
    group, pairs = np.arange(len(details)), []
    for start in range(0, len(details), BLOCK):
        block = details[start : start + BLOCK] @ details[: start + BLOCK].T
        for later, likeness in enumerate(block, start):
            alike = np.flatnonzero(likeness[:later] >= ALIKE)
            alike = alike[np.argsort(-likeness[alike], kind="stable")]
            joined, closest = np.unique(group[alike], return_index=True)
            pairs += [(int(earlier), later) for earlier in alike[closest]]
            group[np.isin(group, joined)] = later
    return pairs
