"""Finds the repeats within a cohort."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ctgcn.data.cohorts.duplicates import Pair
from ctgcn.data.cohorts.repeats import compare
from ctgcn.data.cohorts.repeats.candidates import candidates
from ctgcn.data.cohorts.repeats.neighbours import edges, neighbours
from ctgcn.data.cohorts.repeats.noise import Noise, is_copy
from ctgcn.data.cohorts.repeats.signature import Signature


class Repeats(NamedTuple):
    """Each pair is of one kind only. `Cases` says what the kinds mean."""

    copies: list[Pair]
    overlaps: list[Pair]
    neighbours: list[Pair]


def _ordered(a: int, b: int) -> Pair:
    return min(a, b), max(a, b)


def find_repeats(rows: Sequence[int], arrays: Callable[..., Mapping[str, np.ndarray]]) -> Repeats:
    """The repeats among two or more `rows`, in ascending order.

    `arrays(row, *names)` gives what `describe` made of a row. It is called whenever thumbnails are
    needed, so that they are never all in memory.
    """
    signatures, noises = [], []
    for row in rows:
        described = arrays(row, *Signature._fields, *Noise._fields)
        signatures.append(Signature.of(described))
        noises.append(Noise.of(described))
    is_2d = all(signature.shape[0] == 1 for signature in signatures)
    repeats, proposed, images = set[Pair](), set[Pair](), []
    keypoints = [signature.keypoints for signature in signatures]
    for scan, pairs in enumerate(candidates(keypoints, np.arange(len(rows)))):
        thumbnails = arrays(rows[scan], "thumbnails")["thumbnails"]
        repeats.update(_ordered(scan, n) for n in compare.repeats(pairs, signatures, thumbnails))
        proposed.update(_ordered(scan, pair.other) for pair in pairs)
        if is_2d:
            images.append(edges(thumbnails[0]))
    # A small scan has too few spots to be a repeat, but its noise still shows a copy.
    copies = {(a, b) for a, b in proposed if is_copy(noises[a], noises[b], (a, b) in repeats)}
    nearby = neighbours(images, proposed - repeats - copies) if is_2d else set()
    kinds = copies, repeats - copies, nearby
    return Repeats(*([(rows[a], rows[b]) for a, b in sorted(kind)] for kind in kinds))
