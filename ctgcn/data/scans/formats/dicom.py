"""Stacks a DICOM series into an evenly spaced volume."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ctgcn.data.names import identifier, vendor_name
from ctgcn.data.scans.formats.dicom_files import Frame, read_pixels
from ctgcn.data.scans.formats.dicom_series import choose_series
from ctgcn.data.scans.scan import LOWEST_HU, LPS_TO_RAS, Scan, ScanError, require_size

ACQUISITION = {
    "slice_thickness": "SliceThickness",
    "kernel": "ConvolutionKernel",
    "kvp": "KVP",
    "scanner_model": "ManufacturerModelName",
    "study_date": "StudyDate",
    "sex": "PatientSex",
    "age": "PatientAge",
}
SAME_PLACE_MM = 0.01


def _names(*frames: Frame) -> str:
    return " and ".join(os.path.basename(frame.file) for frame in frames)


def find_gap(steps: np.ndarray, numbers: Sequence[int | None]) -> int | None:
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


def _even_out(volume: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Interpolates between slices, at the finer of the spacings in use."""
    steps = np.diff(depths)
    finest = max(np.quantile(steps, 0.2, method="lower"), np.median(steps) / 4)
    count = round((depths[-1] - depths[0]) / finest) + 1
    require_size((count, *volume.shape[1:]))
    places = np.interp(np.linspace(depths[0], depths[-1], count), depths, np.arange(len(depths)))
    even = np.empty((count, *volume.shape[1:]), np.float32)
    for out, place in zip(even, places, strict=True):
        below = min(int(place), len(depths) - 2)
        # Padding becomes air first, or it would bleed into the field's edge.
        a, b = np.maximum(volume[below : below + 2].astype(np.float32), LOWEST_HU)
        out[:] = a + np.float32(place - below) * (b - a)
    return even


def _without_copies(series: list[Frame], depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and which frames they are from: a file exported twice counts once."""
    volume, kept = read_pixels(series), np.append(True, np.diff(depths) > SAME_PLACE_MM)
    for index in np.flatnonzero(~kept):
        if not np.array_equal(volume[index], volume[index - 1]):
            detail = f"{_names(*series[index - 1 : index + 1])}; give each series its own folder"
            raise ScanError("two different slices lie at one position", detail)
    return volume if kept.all() else volume[kept], kept


def _stack(series: list[Frame]) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """(slices, rows, columns), the affine of (column, row, slice) in LPS, and notes."""
    first = series[0]
    require_size((first.dataset.Rows, first.dataset.Columns, len(series)))
    across, down = np.array(first.get("ImageOrientationPatient"), float).reshape(2, 3)
    normal = np.cross(across, down)
    positions = np.array([frame.get("ImagePositionPatient") for frame in series], float)
    order = np.argsort(positions @ normal, kind="stable")
    series, positions = [series[i] for i in order], positions[order]
    volume, kept = _without_copies(series, positions @ normal)
    series, positions = [f for f, k in zip(series, kept, strict=True) if k], positions[kept]
    between_rows, between_columns = map(float, first.get("PixelSpacing"))

    notes: tuple[str, ...] = ()
    along = normal * float(first.get("SliceThickness") or 1)
    if len(series) > 1:
        depths, span = (positions - positions[0]) @ normal, positions[-1] - positions[0]
        steps = np.diff(depths)
        gap = find_gap(steps, [frame.get("InstanceNumber") for frame in series])
        if gap is not None:
            detail = (
                f"{steps[gap]:.4g} mm between {_names(*series[gap : gap + 2])}, against a usual "
                f"{np.median(steps):.4g}; export the series again"
            )
            raise ScanError("slices are missing", detail)
        astray = positions - positions[0] - np.outer(depths / depths[-1], span)
        if np.abs(astray).max() > max(between_rows, between_columns):
            raise ScanError("the slices do not lie along one line", "the field shifts between them")
        if np.abs(depths - np.linspace(0, depths[-1], len(depths))).max() > 0.1 * steps.min():
            volume = _even_out(volume, depths)
            notes = (f"slices {steps.min():.3g} to {steps.max():.3g} mm apart were spaced evenly",)
        along = span / (len(volume) - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [across * between_columns, down * between_rows, along, positions[0]]
    )
    return volume, affine, notes


def header_facts(frame: Frame) -> dict[str, Any]:
    """The fields of a `Scan` that one header gives."""
    return {
        "vendor": vendor_name(frame.text("Manufacturer")),
        "hospital": identifier(frame.text("InstitutionName")),
        "hounsfield": frame.text("Modality") == "CT"
        and float(frame.get("RescaleIntercept") or 0) < 0,
        "patient": identifier(frame.text("PatientID")),
        "study": frame.text("StudyInstanceUID"),
        "acquisition": {name: frame.text(keyword) for name, keyword in ACQUISITION.items()},
    }


def read_dicom(frames: Sequence[Frame], wanted: str) -> Scan:
    series, choice = choose_series(frames, wanted)
    first = series[0]
    volume, affine, notes = _stack(series)
    if first.text("Modality") not in ("CT", ""):
        notes += (f"the modality is {first.text('Modality')}, not CT",)
    return Scan(volume.T, LPS_TO_RAS @ affine, **header_facts(first), notes=choice + notes)
