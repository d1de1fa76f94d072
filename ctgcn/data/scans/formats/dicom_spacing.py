"""How the slices of a stack follow one another: gaps, uneven steps, and phases that alternate."""

from collections.abc import Sequence

import numpy as np

from ctgcn.data.scans.scan import LOWEST_HU, require_size

SAME_PLACE_MM = 0.01
# The rows of a detector differ by less.
LEAST_ENHANCEMENT_HU = 8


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


def _in_a_row(flags: np.ndarray, count: int) -> bool:
    return len(flags) >= count and np.convolve(flags, np.ones(count), "valid").max() == count


def is_soft(values: np.ndarray) -> np.ndarray:
    """Soft tissue, with or without contrast."""
    return (values > -200) & (values < 500)


def changes_phase(slices: np.ndarray) -> bool:
    """Whether soft tissue jumps between the middle two of four slices, and only there."""
    soft = slices[:, is_soft(slices).all(0)].astype(np.float32)
    if soft.shape[1] < 20:
        return False
    changes = np.diff(soft, axis=0)
    before, jump, after = np.median(changes, axis=1)
    noise = 4 * changes[1].std() / np.sqrt(soft.shape[1])
    return abs(jump) > 2 * max(abs(before), abs(after)) + max(2 * LEAST_ENHANCEMENT_HU, noise)


def _tissue_shifts(slices: np.ndarray) -> np.ndarray:
    """Whether soft tissue gets brighter (1) or darker (-1) to the next slice, beyond noise."""
    soft = is_soft(slices)
    both = soft[1:] & soft[:-1]
    changes, count = np.diff(slices, axis=0) * both, np.maximum(both.sum(1), 1)
    mean, error = changes.sum(1) / count, np.sqrt(np.square(changes).sum(1)) / count
    return np.sign(mean) * (np.abs(mean) > np.maximum(4 * error, LEAST_ENHANCEMENT_HU))


def alternates(volume: np.ndarray) -> bool:
    """Whether (slices, rows, columns) holds slices of two or three phases in turn.

    Anatomy changes steadily along a scan. Between phases, tissue brightens and darkens by turns,
    or slices are more like the second or third next than like the next.
    """
    rows, columns = (-(-size // 48) for size in volume.shape[1:])
    small = volume[:, ::rows, ::columns].reshape(len(volume), -1).astype(np.float32)
    small = np.maximum(small, LOWEST_HU)

    def unlike(lag: int) -> np.ndarray:
        return np.abs(small[lag:] - small[:-lag]).mean(1)

    shifts, next_one = _tissue_shifts(small), unlike(1)
    return _in_a_row(shifts[1:] * shifts[:-1] < 0, 5) or any(
        _in_a_row(next_one[: 1 - lag] > 1.25 * unlike(lag) + 1, 4) for lag in (2, 3)
    )
