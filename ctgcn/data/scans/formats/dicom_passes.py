"""Sorts out the passes and contrast phases that share one series.

Phases cover the same range, so one of them is read. Passes each cover a part, so they are joined
if they agree where they meet. Anything else is refused.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctgcn.data.scans.formats.dicom_files import Frame, grouped
from ctgcn.data.scans.formats.dicom_pixels import read_pixels
from ctgcn.data.scans.formats.dicom_spacing import (
    LEAST_ENHANCEMENT_HU,
    SAME_PLACE_MM,
    alternates,
    distinct,
    find_gap,
    is_soft,
)
from ctgcn.data.scans.scan import LOWEST_HU, ScanError

PASS_TAGS = (
    *("ConvolutionKernel", "SliceThickness", "AcquisitionNumber", "ImageType", "KVP"),
    *("SeriesDescription", "ContrastBolusAgent", "AcquisitionTime", "TriggerTime"),
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "StackID", "FrameAcquisitionNumber"),
    "NominalPercentageOfCardiacPhase",
)
# Phases are planned one by one, so their ranges differ a little.
LEAST_PHASE_COVERAGE = 0.85
# Two passes of one phase differ by less than this in mean HU, and in the share that is tissue.
MOST_HU_APART, MOST_MOVED = 15, 0.05
# A tag that changes more often counts the turns of one pass.
MOST_SEAMS = 3


@dataclass(frozen=True)
class Stack:
    """Frames that may make a volume."""

    frames: Sequence[Frame]
    flaw: ScanError | None = None  # raised only if this stack is chosen
    partial: bool = False  # whether another stack of its series covers more
    notes: tuple[str, ...] = ()


def depths(frames: Sequence[Frame], normal: np.ndarray | None = None) -> np.ndarray:
    """How far the middle of each frame lies along `normal`, by default the frames' own."""
    normal = frames[0].plane.normal if normal is None else normal
    return np.array([frame.plane.centre for frame in frames]) @ normal


def _step(places: np.ndarray) -> float:
    steps = np.diff(distinct(places))
    return float(np.median(steps)) if len(steps) else 0


def continues(first: Sequence[Frame], second: Sequence[Frame]) -> bool:
    """Whether two stacks lie end to end, with little overlap and hardly a gap."""
    a, b = ([frame for frame in part if frame.is_placed] for part in (first, second))
    if not (a and b) or abs(a[0].plane.normal @ b[0].plane.normal) < 0.9:
        return False
    x, y = depths(a), depths(b, a[0].plane.normal)
    overlap = min(x.max(), y.max()) - max(x.min(), y.min())
    step, shorter = max(_step(x), _step(y)), min(np.ptp(x), np.ptp(y))
    beyond = (x.min() - y.min()) * (x.max() - y.max()) > 0  # neither holds the other
    return bool(beyond and -2.5 * step < overlap <= shorter / 2)


def seams(frames: Sequence[Frame]) -> list[int]:
    """Which of these frames, in their order along the scan, start another pass."""
    found = set()
    for tag in PASS_TAGS:
        changes = [k for k, (a, b) in enumerate(pairwise(frames), 1) if a.text(tag) != b.text(tag)]
        if len(changes) <= MOST_SEAMS:
            found.update(changes)
    return sorted(found)


def _split_by_grid(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Frames of one size, orientation and pixel spacing, to within the header's rounding."""
    grids: list[list[Frame]] = []
    for frame in frames:
        for members in grids:
            if np.abs(members[0].plane.grid - frame.plane.grid).max() < 2e-3:
                members.append(frame)
                break
        else:
            grids.append([frame])
    return grids


def _runs(frames: Sequence[Frame], places: np.ndarray) -> list[Hashable]:
    """Numbers the runs of equal steps that the frames make in the order of their instances."""
    numbers = [frame.instance for frame in frames]
    if None in numbers or len(set(numbers)) < len(numbers):
        return []
    order = np.argsort(np.array(numbers))
    steps, runs, start = np.diff(places[order]), np.zeros(len(frames), int), 0
    for index, step in enumerate(steps):
        if abs(step - steps[start]) > 0.1 * abs(steps[start]) + SAME_PLACE_MM:
            runs[order[index + 1 :]] += 1
            start = min(index + 1, len(steps) - 1)
    return list(runs) if np.bincount(runs).min() >= 3 else []


def _are_passes(parts: Sequence[np.ndarray]) -> bool:
    """Whether groups of depths overlap, and each is a stack without gaps.

    Many scanners change the acquisition number or the thickness along one pass. Those groups
    follow one another, or leave gaps in each other.
    """
    parts = sorted(map(distinct, parts), key=lambda part: part[0])
    if not any(b[0] <= a[-1] + SAME_PLACE_MM for a, b in pairwise(parts)):
        return False
    usual = _step(max(parts, key=len))
    return all(
        np.ptp(part) <= 2 * usual if len(part) < 3 else find_gap(np.diff(part), [None]) is None
        for part in parts
    )


def _split_passes(frames: Sequence[Frame]) -> Iterator[Sequence[Frame]]:
    """Splits by whichever tag gives the fewest passes, and then each of those again."""
    places = depths(frames)
    labellings: list[Sequence[Hashable]] = [[f.text(tag) for f in frames] for tag in PASS_TAGS]
    splits = [
        grouped(range(len(frames)), labels.__getitem__)
        for labels in (*labellings, _runs(frames, places))
        if 1 < len(set(labels)) <= len(frames) / 2
    ]
    splits = [split for split in splits if _are_passes([places[part] for part in split])]
    if not splits:
        yield frames
    for part in min(splits, key=len, default=[]):
        yield from _split_passes([frames[index] for index in part])


def _interleave(frames: Sequence[Frame], passes: int) -> bool:
    """Whether the passes took turns at the slices of one volume, each filling the others' gaps."""
    places = depths(frames)
    steps, thickness = np.diff(np.sort(places)), frames[0].number("SliceThickness") or 0
    if np.ptp(steps) >= 0.1 * steps.min() or thickness > 1.1 * steps.min():
        return False
    volume = read_pixels([frames[index] for index in np.argsort(places)])
    turns = (volume[first::passes] for first in range(passes))
    levels = [np.median(soft) for turn in turns if len(soft := turn[is_soft(turn)])]
    return np.ptp(levels or [0]) < LEAST_ENHANCEMENT_HU and not alternates(volume)


def _agree(first: Frame, second: Frame) -> bool:
    """Whether two slices show the same anatomy in the same phase, noise aside."""
    a, b = np.maximum(read_pixels([first, second]).astype(np.float32), LOWEST_HU)
    in_a, in_b = a > -300, b > -300
    shifts = [abs((a - b)[part].mean()) for part in (in_a & in_b, ~in_a & ~in_b) if part.any()]
    return np.mean(in_a != in_b) < MOST_MOVED and max(shifts) < MOST_HU_APART


def _join(parts: Sequence[Sequence[Frame]]) -> list[Frame] | None:
    """Passes end to end, if they agree where they overlap. There the earlier one is kept."""
    first, normal = min(parts, key=lambda p: p[0].instance or 0), parts[0][0].plane.normal
    if depths(first, normal).mean() > np.mean([depths(part, normal).mean() for part in parts]):
        normal = -normal
    start, *rest = sorted(parts, key=lambda part: depths(part, normal).min())
    joined = list(start)
    for part in rest:
        have, new = depths(joined, normal), depths(part, normal)
        repeated = new <= have.max() + _step(have) / 2
        for index in np.flatnonzero(repeated).tolist():
            if not _agree(joined[np.abs(have - new[index]).argmin()], part[index]):
                return None
        joined += [part[index] for index in np.flatnonzero(~repeated).tolist()]
    return joined


def find_stacks(frames: Sequence[Frame]) -> list[Stack]:
    """The volumes that the roughly parallel frames of one series can make."""
    grids = _split_by_grid(frames)
    parts = [part for grid in grids for part in _split_passes(grid)]
    if len(parts) == 1:
        return [Stack(frames)]
    alike = len(grids) == 1 and len({frame.text("ConvolutionKernel") for frame in frames}) == 1
    if alike and _interleave(frames, len(parts)):
        return [Stack(frames)]

    places = [depths(part, frames[0].plane.normal) for part in parts]
    low, high = np.array([(part.min(), part.max()) for part in places]).T
    slack = 0.75 * np.array(list(map(_step, places))) + SAME_PLACE_MM
    # holds[i, j]: part j lies within part i.
    holds = (low >= (low - slack)[:, None]) & (high <= (high + slack)[:, None])
    whole = holds.all(1)
    if not whole.any() and alike and (joined := _join(parts)):
        return [Stack(joined, notes=(f"{len(parts)} overlapping passes were joined",))]
    phases = whole | (high - low >= LEAST_PHASE_COVERAGE * (high.max() - low.min()))
    if holds[phases].any(0).all():
        return [Stack(part, partial=not phase) for part, phase in zip(parts, phases, strict=True)]
    counts = " and ".join(str(len(part)) for part in parts[:5])
    cause = (
        "the series holds passes that differ where they overlap, and none covers the whole scan"
        if len(grids) == 1
        else "the field of view, matrix or tilt changes within the series"
    )
    mend = "export one reconstruction of the whole chest, or keep the part that you mean"
    return [Stack(frames, ScanError(cause, f"parts of {counts} slices; {mend}"))]
