"""Decides whether a scan repeats another. docs/repeats.md gives the margins."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctgcn.data.cohorts.repeats.candidates import Candidate
from ctgcn.data.cohorts.repeats.keypoints import align
from ctgcn.data.cohorts.repeats.signature import Signature
from ctgcn.data.cohorts.repeats.spots import look_for, share_found

COMPARED = 4  # of each scan's candidates
# The share of spots from which all slices are looked through, and from which a scan is a repeat.
PROMISING, REPEAT = 0.2, 0.6


def _same_height(slices: np.ndarray, count: int, new_count: int) -> np.ndarray:
    return ((slices + 0.5) * new_count / count).astype(int)


def _share_in_any_slice(other: Signature, mapping: np.ndarray, thumbnails: np.ndarray) -> float:
    found, visible = look_for(other.spots, other.shape, mapping, thumbnails)
    slices, every = other.spots["slice"], np.arange(len(other.spots))
    each = (slices == number for number in np.unique(slices))
    shares = [share_found(found[:, chosen], visible[:, chosen]).max() for chosen in each]
    # The slices of a small volume have too few spots, unless they are taken together.
    upwards = _same_height(slices, other.shape[0], len(thumbnails))
    for level in (upwards, len(thumbnails) - 1 - upwards):
        shares.append(share_found(found[level, every], visible[level, every]))
    return max(shares)


def shared_spots(
    pair: Candidate, own: Signature, thumbnails: np.ndarray, other: Signature
) -> float:
    """The share of the other scan's spots that this one has. The other needs no thumbnails."""
    spots = other.spots[other.spots["slice"] == pair.other_slice]
    inverse = align(
        own.keypoints[own.keypoints["slice"] == pair.slice],
        other.keypoints[other.keypoints["slice"] == pair.other_slice],
        pair.view,
    )
    if inverse is None or not len(spots):
        return 0
    mapping = cv2.invertAffineTransform(inverse)
    nearby = thumbnails[max(pair.slice - 1, 0) : pair.slice + 2]
    found, visible = look_for(spots, other.shape, mapping, nearby)
    share = share_found(found, visible).max()
    # Without the handicap, which would hide a slice that has only a few spots.
    promising = (found.sum(1) > PROMISING * visible.sum(1)).any()
    if promising and max(len(thumbnails), other.shape[0]) > 1:
        share = _share_in_any_slice(other, mapping, thumbnails)
    return float(share)


def repeats(
    pairs: Sequence[Candidate], signatures: Sequence[Signature], thumbnails: np.ndarray
) -> set[int]:
    """The scans that one scan repeats. `pairs` and `thumbnails` are that scan's."""
    found = set[int]()
    for pair in pairs[:COMPARED]:
        own, other = signatures[pair.scan], signatures[pair.other]
        if pair.other not in found and shared_spots(pair, own, thumbnails, other) >= REPEAT:
            found.add(pair.other)
    return found
