"""Decides what two scans have to do with each other. docs/cohorts.md gives the margins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ctgcn.data.cohorts.repeats.candidates import Candidate
from ctgcn.data.cohorts.repeats.keypoints import align, blurred, squared
from ctgcn.data.cohorts.repeats.signature import Signature
from ctgcn.data.cohorts.repeats.spots import look_for, share_found

COMPARED = 4  # of each scan's candidates
# The share of spots from which all slices are looked through, and from which a scan is a repeat.
PROMISING, REPEAT = 0.2, 0.55
# A copy lies within its original, shows at least half of it, and has the same fine detail.
WITHIN, LEAST_AREA, SAME_DETAIL = 0.95, 0.5, 0.8
DETAIL_SIDE, DETAIL_BORDER, DETAIL_SLICES = 96, 4, 8


class Match(NamedTuple):
    other: int
    share: float  # of the other scan's spots that this scan has
    mapping: np.ndarray  # from the other scan's places to this one's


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


def match(
    pair: Candidate, own: Signature, thumbnails: np.ndarray, other: Signature
) -> Match | None:
    """How much of the other scan this one shows, if they align. The other needs no thumbnails."""
    spots = other.spots[other.spots["slice"] == pair.other_slice]
    inverse = align(
        own.keypoints[own.keypoints["slice"] == pair.slice],
        other.keypoints[other.keypoints["slice"] == pair.other_slice],
        pair.view,
    )
    if inverse is None or not len(spots):
        return None
    mapping = cv2.invertAffineTransform(inverse)
    nearby = thumbnails[max(pair.slice - 1, 0) : pair.slice + 2]
    found, visible = look_for(spots, other.shape, mapping, nearby)
    share = share_found(found, visible).max()
    # Without the handicap, which would hide a slice that has only a few spots.
    promising = (found.sum(1) > PROMISING * visible.sum(1)).any()
    if promising and max(len(thumbnails), other.shape[0]) > 1:
        share = _share_in_any_slice(other, mapping, thumbnails)
    return Match(pair.other, float(share), mapping)


def repeats(
    pairs: Sequence[Candidate], signatures: Sequence[Signature], thumbnails: np.ndarray
) -> Iterator[Match]:
    """The scans that one scan repeats, each once. `pairs` and `thumbnails` are that scan's."""
    settled = set()
    for pair in pairs[:COMPARED]:
        if pair.other not in settled:
            found = match(pair, signatures[pair.scan], thumbnails, signatures[pair.other])
            if found and found.share >= REPEAT:
                settled.add(pair.other)
                yield found


def _detail_signs(image: np.ndarray) -> np.ndarray:
    """1 where a pixel is brighter than its surroundings, -1 where darker, and 0 where flat."""
    smooth = blurred(image, 0.8)
    detail = smooth - blurred(smooth, 1)
    return (np.sign(detail) * (np.abs(detail) > 0.05)).astype(np.int8)


def _mapped_grid(mapping: np.ndarray, side: int) -> np.ndarray:
    """Where the map takes each pixel of a square image: x and y, each as (rows, columns)."""
    grid = (np.indices((side, side))[::-1] + 0.5) / side
    return np.tensordot(mapping[:, :2], grid, 1) + mapping[:, 2, None, None]


def _area_within(mapping: np.ndarray) -> float:
    """The share of an image that the map takes to places inside the other."""
    return float((np.abs(_mapped_grid(mapping, 64) - 0.5) < 0.5).all(0).mean())


def _detail_agreement(part: np.ndarray, whole: np.ndarray, mapping: np.ndarray) -> float:
    """Between slices at the same heights. `mapping` leads from the part to the whole."""
    side = min(DETAIL_SIDE, *part.shape[1:], *whole.shape[1:])
    x, y = (_mapped_grid(mapping, side) * side - 0.5).astype(np.float32)
    count, products = min(max(len(part), len(whole)), DETAIL_SLICES), []
    heights = (_same_height(np.arange(count), count, len(stack)) for stack in (part, whole))
    for in_part, in_whole in zip(*heights, strict=True):
        level = squared(whole[in_whole], side)
        cut = cv2.remap(level, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        products.append(_detail_signs(squared(part[in_part], side)) * _detail_signs(cut))
    return float(np.sum(products) / max(np.count_nonzero(products), 1))


def copy_agreement(own: np.ndarray, other: np.ndarray, mapping: np.ndarray) -> float:
    """How well the fine detail of a `Match`'s thumbnails agrees, or 0 if they merely overlap."""
    inverse = cv2.invertAffineTransform(mapping)
    if _area_within(mapping) < _area_within(inverse):
        own, other, mapping, inverse = other, own, inverse, mapping
    if _area_within(mapping) < WITHIN or _area_within(inverse) < LEAST_AREA:
        return 0
    return max(_detail_agreement(other, whole, mapping) for whole in (own, own[::-1]))


def edges(thumbnail: np.ndarray) -> np.ndarray:
    """What `resemblance` takes of a 2D image. Frames and captions at the border are left out."""
    signs = _detail_signs(squared(thumbnail, DETAIL_SIDE))
    return signs[DETAIL_BORDER:-DETAIL_BORDER, DETAIL_BORDER:-DETAIL_BORDER].ravel()


def resemblance(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two images' `edges` as they lie. Slices of one scan need no aligning."""
    norm = np.sqrt(np.count_nonzero(first) * np.count_nonzero(second))
    return float((first * second).sum() / max(norm, 1))
