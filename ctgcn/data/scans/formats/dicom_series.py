"""Sorts the frames in a folder into series, and chooses one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from ctgcn.data.names import identifier, key
from ctgcn.data.scans.formats.dicom_files import Frame
from ctgcn.data.scans.scan import ScanError

Series = list[Frame]
GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}


def _split(frames: Iterable[Frame], by: Callable[[Frame], Hashable]) -> list[Series]:
    groups = defaultdict(list)
    for frame in frames:
        groups[by(frame)].append(frame)
    return list(groups.values())


def _split_by_grid(frames: Series) -> list[Series]:
    """Frames of one size, orientation and pixel spacing, to within the header's rounding."""
    grids: list[tuple[np.ndarray, Series]] = []
    for frame in frames:
        size = [frame.dataset.Rows, frame.dataset.Columns]
        grid = np.array([*size, *frame.get("ImageOrientationPatient"), *frame.get("PixelSpacing")])
        for first, members in grids:
            if np.abs(first - grid).max() < 2e-3:
                members.append(frame)
                break
        else:
            grids.append((grid, [frame]))
    return [members for _, members in grids]


def _split_repeats(frames: Series) -> list[Series]:
    """Parts a series that covers the same places twice, if one tag tells the passes apart."""

    def repeats(series: Series) -> bool:
        return len({tuple(f.get("ImagePositionPatient")) for f in series}) < len(series)

    if repeats(frames):
        for keyword in ("ConvolutionKernel", "SliceThickness", "AcquisitionNumber"):
            parts = _split(frames, lambda frame, keyword=keyword: frame.text(keyword))  # type: ignore[misc]
            if all(len(part) > 1 and not repeats(part) for part in parts):
                return parts
    return [frames]


def _is_slice(frame: Frame) -> bool:
    scout = any(word in frame.text("ImageType").upper() for word in ("LOCALIZER", "SCOUT"))
    placed = all(frame.numbers(*field) is not None for field in GEOMETRY.items())
    return placed and not scout and frame.get("SamplesPerPixel") in (1, None)


def find_series(frames: Sequence[Frame]) -> list[Series]:
    """All stacks of slices, without scouts and screen captures."""
    slices = list(filter(_is_slice, frames))
    if not slices:
        raise ScanError(
            "there are no slices with a position, orientation and pixel spacing",
            "only scouts or screen captures, or an anonymiser removed the geometry",
        )
    # Some anonymisers give every file a UID of its own, which then tells nothing.
    keywords = [
        keyword
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID")
        if len({frame.text(keyword) for frame in slices}) < len(slices)
    ]
    keywords += ["SeriesNumber", "StudyDate", "Modality"]
    named = _split(slices, lambda frame: tuple(map(frame.text, keywords)))
    return [part for s in named for grid in _split_by_grid(s) for part in _split_repeats(grid)]


def describe(series: Series) -> str:
    first = series[0]
    parts = [first.text("StudyDate"), first.text("SeriesDescription"), f"{len(series)} slices"]
    return f"series {first.text('SeriesNumber') or '?'} ({', '.join(filter(None, parts))})"


def _rank(series: Series) -> tuple[object, ...]:
    first = series[0]
    across, down = np.array(first.get("ImageOrientationPatient"), float).reshape(2, 3)
    return (
        first.text("Modality") not in ("CT", ""),
        len(series) < 8,
        abs(np.cross(across, down)[2]) < 0.7,
        "DERIVED" in first.text("ImageType"),
        -len(series),
        first.text("StudyDate"),
        int(first.get("SeriesNumber") or 0),
        first.text("SeriesInstanceUID"),
    )


def choose_series(frames: Sequence[Frame], wanted: str) -> tuple[Series, tuple[str, ...]]:
    """One series, and a note of the choice if there was one.

    `wanted` is a series' number, UID or part of its description. Among those that fit, the rule
    is: CT; at least 8 slices; axial; original; the most slices; the earliest; the lowest number.
    """
    found = sorted(find_series(frames), key=_rank)
    people = {identifier(frame.text("PatientID")) for series in found for frame in series} - {""}
    if len(people) > 1:
        raise ScanError("the folder holds several patients", "give each a folder or a manifest row")
    fitting = [
        series
        for series in found
        if not wanted
        or wanted in (series[0].text("SeriesNumber"), series[0].text("SeriesInstanceUID"))
        or (
            any(map(str.isalpha, wanted))
            and key(wanted) in key(series[0].text("SeriesDescription"))
        )
    ]
    if not fitting:
        there = "; ".join(map(describe, found))
        raise ScanError("no series fits the one asked for", f"{wanted!r} is none of: {there}")
    others = "; ".join(describe(series) for series in found if series is not fitting[0])
    return fitting[0], (f"chose {describe(fitting[0])} over {others}",) if others else ()
