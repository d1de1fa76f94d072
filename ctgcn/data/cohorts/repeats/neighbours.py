"""Tells 2D images that look like nearby slices of one scan. These need no aligning."""

from collections.abc import Iterable, Sequence

import numpy as np

from ctgcn.data.cohorts.duplicates import Pair
from ctgcn.data.cohorts.repeats.keypoints import blurred, squared

SIDE, BORDER, FLAT = 96, 4, 0.05
# Neighbouring slices resemble each other by at least this much, and by this multiple of what is
# usual in their cohort. Where all images have one outline, a resemblance says nothing.
LEAST_RESEMBLANCE, TIMES_USUAL = 0.4, 5
SAMPLED_PAIRS = 500


def edges(thumbnail: np.ndarray) -> np.ndarray:
    """1 where a pixel is brighter than its surroundings, -1 where darker, and 0 where flat."""
    smooth = blurred(squared(thumbnail, SIDE), 0.8)
    detail = (smooth - blurred(smooth, 1))[BORDER:-BORDER, BORDER:-BORDER]  # less any frame
    return (np.sign(detail) * (np.abs(detail) > FLAT)).astype(np.int8).ravel()


def _resemblance(first: np.ndarray, second: np.ndarray) -> float:
    norm = np.sqrt(np.count_nonzero(first) * np.count_nonzero(second))
    return float((first * second).sum() / max(norm, 1))


def neighbours(images: Sequence[np.ndarray], pairs: Iterable[Pair]) -> set[Pair]:
    """Those of the pairs that resemble each other. `images` are the `edges` of a whole cohort."""
    rng = np.random.default_rng(0)
    drawn = (rng.choice(len(images), 2, replace=False) for _ in range(SAMPLED_PAIRS))
    usual = np.median([_resemblance(images[a], images[b]) for a, b in drawn])
    least = max(LEAST_RESEMBLANCE, TIMES_USUAL * float(usual))
    return {(a, b) for a, b in pairs if _resemblance(images[a], images[b]) >= least}
