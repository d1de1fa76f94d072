"""Proposes the few pairs of slices that are worth comparing, without looking at all pairs.

Hashes are sorted by their bits in several random orders. Similar ones tend to land side by side,
so each is compared with its neighbours alone (Charikar's search for the nearest in Hamming
distance). The time is that of sorting, however alike the scans are.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ctgcn.data.cohorts.repeats.keypoints import MOST_BITS, TURN, VIEWS, places

ORDERS, NEIGHBOURS, MATCHES = 24, 3, 3
# The furthest that cropping is taken to move a keypoint, as a share of the image's side.
MOST_SHIFT = 0.4
PER_SCAN, PER_PAIR = 12, 3  # candidates
_INDEX = 2**32 - 1
_NO_MATCH = 64 << 32  # a match is its distance in the high half, and its index in the low half


class Candidate(NamedTuple):
    scan: int
    slice: int
    other: int
    other_slice: int
    view: int  # that leads from the scan to the other


def _sorted_orders(hashes: np.ndarray) -> Iterator[np.ndarray]:
    rng, index = np.random.default_rng(0), np.arange(len(hashes), dtype=np.uint64)
    columns = hashes.view(np.uint8).reshape(-1, 8).T.copy()
    bits_of_byte = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    frequency = np.add.outer(range(8), range(8)).ravel()
    for _ in range(ORDERS):
        # Low frequencies are steadier, so they more often come first.
        chosen = np.argsort(rng.random(64) + 0.04 * frequency)[:32]
        weights = np.zeros(64, np.uint64)
        weights[chosen] = [1 << place for place in range(63, 31, -1)]
        keys = index.copy()
        for column, weight in zip(columns, weights.reshape(8, 8), strict=True):
            keys |= (bits_of_byte @ weight)[column]
        keys.sort()
        yield (keys & _INDEX).view(np.int64)


def _nearest(hashes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """(MATCHES, hashes): for each hash the nearest ones found that have another owner."""
    best = np.full((MATCHES, len(hashes)), _NO_MATCH)
    for order in _sorted_orders(hashes):
        lined_up, owner, near = hashes[order], owners[order], np.full(len(order), _NO_MATCH)
        for step in range(1, NEIGHBOURS + 1):
            bits = np.bitwise_count(lined_up[step:] ^ lined_up[:-step])
            distance = np.where(owner[step:] == owner[:-step], 64, bits).astype(np.int64) << 32
            np.minimum(near[step:], distance | order[:-step], out=near[step:])
            np.minimum(near[:-step], distance | order[step:], out=near[:-step])
        new = np.empty_like(near)
        new[order] = near
        new[(best == new).any(0)] = _NO_MATCH
        for rank in range(MATCHES):
            best[rank], new = np.minimum(best[rank], new), np.maximum(best[rank], new)
    return best


def _best_voted(
    scan: int, own: np.ndarray, nearest: np.ndarray, points: np.ndarray, scans: np.ndarray
) -> list[Candidate]:
    """Each match of the scan's `own` keypoints votes for a pair of slices and a view."""
    bits = np.minimum(nearest >> 32, MOST_BITS + 1)
    rank, index = np.nonzero(bits <= MOST_BITS)
    matched = nearest[rank, index] & _INDEX
    first, second = own[index], points[matched]
    view = TURN[first["view"], second["view"]]
    shift = np.einsum("nij,nj->ni", VIEWS[view], places(first) - 0.5) - (places(second) - 0.5)
    plausible = (np.abs(shift) < MOST_SHIFT).all(1)
    # A match that is far ahead of the others is worth more than one of a common shape.
    weights = 1 / (1 + rank) + (bits[-1] - bits)[rank, index] / 4
    sizes = (256, len(points), 256, len(VIEWS))
    ballots = np.ravel_multi_index((first["slice"], scans[matched], second["slice"], view), sizes)
    choices, choice, voters = np.unique(ballots[plausible], return_inverse=True, return_counts=True)
    order = np.argsort(-np.bincount(choice, weights[plausible]), kind="stable")
    kept: list[Candidate] = []
    for row in np.transpose(np.unravel_index(choices[order[voters[order] > 1]], sizes)).tolist():
        pair = Candidate(scan, *row)
        if sum(one.other == pair.other for one in kept) < PER_PAIR:
            kept.append(pair)
        if len(kept) == PER_SCAN:
            break
    return kept


def candidates(keypoints: Sequence[np.ndarray], owners: np.ndarray) -> Iterator[list[Candidate]]:
    """For each scan in turn, the most promising pairs with scans of other owners, best first."""
    points, counts = np.concatenate(keypoints), [len(own) for own in keypoints]
    scans = np.repeat(np.arange(len(keypoints), dtype=np.int32), counts)
    nearest = _nearest(points["hash"].copy(), owners.astype(np.int32)[scans])
    for scan, matches in enumerate(np.split(nearest, np.cumsum(counts)[:-1], axis=1)):
        yield _best_voted(scan, keypoints[scan], matches, points, scans) if counts[scan] else []
