"""Finds the repeats within a cohort."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ctgcn.data.cohorts.duplicates import Pair
from ctgcn.data.cohorts.repeats import compare
from ctgcn.data.cohorts.repeats.candidates import candidates
from ctgcn.data.cohorts.repeats.signature import Signature

# Neighbouring slices resemble each other by at least this much, and by this multiple of what is
# usual in their cohort. Where all images have one outline, a resemblance says nothing.
LEAST_RESEMBLANCE, TIMES_USUAL = 0.4, 5
SAMPLED_PAIRS = 500


class Repeats(NamedTuple):
    """Each pair is of one kind only. `Cases` says what the kinds mean."""

    copies: list[Pair]
    overlaps: list[Pair]
    neighbours: list[Pair]


def _neighbours(edges: Sequence[np.ndarray], pairs: Iterable[Pair]) -> set[Pair]:
    rng = np.random.default_rng(0)
    drawn = (rng.choice(len(edges), 2, replace=False) for _ in range(SAMPLED_PAIRS))
    usual = np.median([compare.resemblance(edges[a], edges[b]) for a, b in drawn])
    least = max(LEAST_RESEMBLANCE, TIMES_USUAL * float(usual))
    return {(a, b) for a, b in pairs if compare.resemblance(edges[a], edges[b]) >= least}


def _ordered(a: int, b: int) -> Pair:
    return min(a, b), max(a, b)


def find_repeats(rows: Sequence[int], arrays: Callable[[int], Mapping[str, np.ndarray]]) -> Repeats:
    """The repeats among two or more `rows`, in ascending order.

    `arrays` gives what `describe` made of a row. It is called whenever thumbnails are needed, so
    that they are never all in memory.
    """
    signatures = [Signature.of(arrays(row)) for row in rows]
    is_2d = all(signature.shape[0] == 1 for signature in signatures)
    copies, repeats, proposed, edges = set[Pair](), set[Pair](), set[Pair](), []
    keypoints = [signature.keypoints for signature in signatures]
    for scan, pairs in enumerate(candidates(keypoints, np.arange(len(rows)))):
        thumbnails = arrays(rows[scan])["thumbnails"]
        for other, _, mapping in compare.repeats(pairs, signatures, thumbnails):
            repeats.add(_ordered(scan, other))
            others = arrays(rows[other])["thumbnails"]
            if compare.copy_agreement(thumbnails, others, mapping) >= compare.SAME_DETAIL:
                copies.add(_ordered(scan, other))
        if is_2d:
            edges.append(compare.edges(thumbnails[0]))
            proposed.update(_ordered(scan, pair.other) for pair in pairs)
    kinds = copies, repeats - copies, _neighbours(edges, proposed - repeats) if is_2d else set()
    return Repeats(*([(rows[a], rows[b]) for a, b in sorted(kind)] for kind in kinds))
