"""Finds the single features that give the label away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ctgcn.data.cohorts.entry import Entry

# With fewer rows in a class, a feature may match the label by chance.
LEAST_EVIDENCE = 15
# This many rows of a class give an AUC to about 0.005.
ENOUGH_ROWS = 1000
TELLING_AUC = 0.95
BLOCK_VALUES = 2**19


def _by_class(entries: Sequence[Entry]) -> list[list[np.ndarray]]:
    """For each class, the (rows, features) of each entry."""
    found = defaultdict(list)
    for entry in entries:
        if entry.label:
            found[entry.label].append(np.atleast_2d(np.asarray(entry.values)))
    return list(found.values())


def copies_of_the_label(entries: Sequence[Entry]) -> list[int]:
    """The features that have one value in each class, and another in each."""
    classes = _by_class(entries)
    if min(sum(map(len, parts)) for parts in classes) < LEAST_EVIDENCE:
        return []
    firsts = [parts[0][0] for parts in classes]
    found = np.flatnonzero((np.diff(np.sort(firsts, 0), axis=0) > 0).all(0))
    for first, parts in zip(firsts, classes, strict=True):
        for part in parts:
            if len(found):
                found = found[(part[:, found] == first[found]).all(0)]
    return found.tolist()


def _blocks(parts: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """(entries, some features) in turn. A patient with regions has their mean."""
    step = max(BLOCK_VALUES // len(parts), 1)
    rows = [part[0] if len(part) == 1 else _mean(part) for part in parts]
    for start in range(0, len(rows[0]), step):
        yield np.array([row[start : start + step] for row in rows], float)


def _mean(regions: np.ndarray) -> np.ndarray:
    given = (~np.isnan(regions)).sum(0)
    return np.nansum(regions, 0) / np.where(given, given, np.nan)


def _best_auc(x: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Of each column, for the class that it tells best from the rest, in either direction."""
    from scipy.stats import rankdata  # slow to load

    given, empty = ~np.isnan(x), np.isnan(x)
    # An empty cell is ranked last and then not counted, so it moves no other cell's rank.
    ranks = np.where(given, rankdata(np.where(given, x, np.inf), axis=0), 0)
    inside, outside = members @ given, (1 - members) @ given
    auc = (members @ ranks - inside * (inside + 1) / 2) / np.maximum(inside * outside, 1)
    auc[np.minimum(inside, outside) < LEAST_EVIDENCE] = 0.5
    # A test that only one class was given tells the label by its empty cells.
    shares = [side @ empty / side.sum(1, keepdims=True) for side in (members, 1 - members)]
    return 0.5 + np.maximum(abs(auc - 0.5), abs(shares[0] - shares[1]) / 2).max(0)


def telling_features(entries: Sequence[Entry]) -> dict[int, float]:
    """The AUC of each feature that alone all but tells a class from the rest, best first."""
    classes = [parts[:: -(-len(parts) // ENOUGH_ROWS)] for parts in _by_class(entries)]
    sizes = np.array(list(map(len, classes)), int)
    judged = np.flatnonzero(np.minimum(sizes, sizes.sum() - sizes) >= LEAST_EVIDENCE)
    if not len(judged):
        return {}
    members = (np.repeat(np.arange(len(sizes)), sizes) == judged[:, None]).astype(float)
    blocks = _blocks([part for parts in classes for part in parts])
    auc = np.concatenate([_best_auc(block, members) for block in blocks])
    best = np.argsort(-auc, kind="stable")[: (auc >= TELLING_AUC).sum()]
    return {int(place): float(auc[place]) for place in best}
