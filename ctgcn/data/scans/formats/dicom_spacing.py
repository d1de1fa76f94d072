"""How the slices of a stack follow one another: gaps, uneven steps, and phases that alternate."""

from collections.abc import Sequence

import numpy as np

from ctgcn.data.scans.scan import LOWEST_HU, require_size

SAME_PLACE_MM = 0.01


def distinct(depths: np.ndarray) -> np.ndarray:
    """In order, and each place once."""
    ordered = np.sort(depths)
    return ordered[np.append(True, np.diff(ordered) > SAME_PLACE_MM)]


def find_gap(steps: np.ndarray, numbers: Sequence[float | None]) -> int | None:
    """The first step that marks missing slices rather than a change of spacing.

    A protocol changes its spacing for three steps or more, and numbers the slices on without a
    break. A lost slice leaves a step twice its neighbours', or a wide one with a jump in number.
    """
    run = np.cumsum(np.append(0, np.abs(np.diff(np.log(steps))) > 0.1))
    steady = np.flatnonzero(np.bincount(run)[run] >= 3)
    jumps = np.zeros(len(steps), bool)
    if None not in numbers:
        counted = np.diff(np.array(numbers))
        if (counted > 0).all() or (counted < 0).all():
            jumps = np.abs(counted) > np.abs(counted).min()
    for index, step in enumerate(steps):
        if jumps[index] and step > 1.4 * steps[~jumps].min():
            return index
        beside = [*steady[steady <= index][-1:], *steady[steady >= index][:1]]
        if step > 1.8 * (steps[beside].max() if beside else np.sort(steps)[(len(steps) - 1) // 2]):
            return index
    return None


def even_out(volume: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Interpolates between slices, at the finer of the spacings in use."""
    steps = np.diff(depths)
    finest = max(np.quantile(steps, 0.2, method="lower"), np.median(steps) / 4)
    count = round((depths[-1] - depths[0]) / finest) + 1
    require_size((count, *volume.shape[1:]))
    places = np.interp(np.linspace(depths[0], depths[-1], count), depths, np.arange(len(depths)))
    even = np.empty((count, *volume.shape[1:]), np.float32)
    for out, place in zip(even, places, strict=True):
        below = min(int(place), len(depths) - 2)
        a, b = volume[below : below + 2].astype(np.float32)
        out[:] = a + np.float32(place - below) * (b - a)
    return even


def alternates(volume: np.ndarray) -> bool:
    """Whether several slices in a row are more like the second or third next than like the next.

    Anatomy changes steadily along a scan, so these are slices of two or three phases in turn.
    """
    rows, columns = (-(-size // 32) for size in volume.shape[1:])
    small = np.maximum(volume[:, ::rows, ::columns].astype(np.float32), LOWEST_HU)

    def unlike(lag: int) -> np.ndarray:
        return np.abs(small[lag:] - small[:-lag]).mean((1, 2))

    for lag in (2, 3):
        if len(small) >= lag + 4:
            odd = unlike(1)[: 1 - lag] > 1.25 * unlike(lag) + 1
            if np.convolve(odd, np.ones(4), "valid").max() == 4:
                return True
    return False
