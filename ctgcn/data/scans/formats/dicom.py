"""Stacks a DICOM series into an evenly spaced volume."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctgcn.data.names import identifier, vendor_name
from ctgcn.data.scans.formats import dicom_spacing
from ctgcn.data.scans.formats.dicom_files import Frame
from ctgcn.data.scans.formats.dicom_passes import seams
from ctgcn.data.scans.formats.dicom_pixels import read_pixels, rescale_of
from ctgcn.data.scans.formats.dicom_series import choose_series, is_material_map
from ctgcn.data.scans.formats.dicom_spacing import SAME_PLACE_MM
from ctgcn.data.scans.scan import LPS_TO_RAS, Scan, ScanError, require_size
from ctgcn.data.scans.values import Checked, check_values, value_scale, without_padding

ACQUISITION = {
    "slice_thickness": "SliceThickness",
    "kernel": "ConvolutionKernel",
    "kvp": "KVP",
    "scanner_model": "ManufacturerModelName",
    "study_date": "StudyDate",
    "sex": "PatientSex",
    "age": "PatientAge",
}


def _names(*frames: Frame) -> str:
    return " and ".join(os.path.basename(frame.file) for frame in frames)


def _without_copies(series: list[Frame], depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and which frames they are from: a file exported twice counts once."""
    volume, kept = read_pixels(series), np.append(True, np.diff(depths) > SAME_PLACE_MM)
    for index in np.flatnonzero(~kept):
        if not np.array_equal(volume[index], volume[index - 1]):
            detail = f"{_names(*series[index - 1 : index + 1])}; give each series its own folder"
            raise ScanError("two different slices lie at one position", detail)
    return volume if kept.all() else volume[kept], kept


def checked_values(frames: Sequence[Frame], voxels: np.ndarray) -> Checked:
    """`check_values`, with what the headers say."""
    first, intercepts = frames[0], {rescale_of(frame)[1] for frame in frames}
    if any(intercepts) and (bare := [f for f in frames if not f.text("RescaleIntercept")]):
        detail = f"{len(bare)}, such as {_names(bare[0])}; export the series again"
        raise ScanError("the rescale intercept is missing from some slices", detail)
    if is_material_map(first):
        note = "it is a material map, not Hounsfield units"
        return Checked(without_padding(voxels), False, (note,))
    return check_values(voxels, first.text("Modality") == "CT", rescale_of(first)[1])


def _require_one_stack(series: Sequence[Frame], volume: np.ndarray, depths: np.ndarray) -> None:
    steps = np.diff(depths)
    if dicom_spacing.alternates(volume):
        detail = "no tag tells them apart; export each as a series of its own"
        raise ScanError("the slices alternate between phases", detail)
    for seam in seams(series):
        if 2 <= seam <= len(series) - 2 and dicom_spacing.changes_phase(
            volume[seam - 2 : seam + 2]
        ):
            detail = f"between {_names(*series[seam - 1 : seam + 1])}; keep the part that you mean"
            raise ScanError("the series goes on in another contrast phase", detail)
    gap = dicom_spacing.find_gap(steps, [frame.number("InstanceNumber") for frame in series])
    if gap is not None:
        detail = (
            f"{steps[gap]:.4g} mm between {_names(*series[gap : gap + 2])}, against a usual "
            f"{np.median(steps):.4g}; export the series again"
        )
        raise ScanError("slices are missing", detail)
    plane = series[0].plane
    offsets = np.array([frame.plane.corner for frame in series]) - plane.corner
    astray = offsets - np.outer(depths / depths[-1], offsets[-1])
    if np.abs(astray).max() > np.linalg.norm([plane.across, plane.down], axis=1).max():
        raise ScanError("the slices do not lie along one line", "the field shifts between them")


def _stack(frames: Sequence[Frame]) -> Scan:
    plane = frames[0].plane
    require_size((*frames[0].size, len(frames)))
    series = sorted(frames, key=lambda frame: frame.plane.corner @ plane.normal)
    start = series[0].plane.corner
    depths = np.array([frame.plane.corner - start for frame in series]) @ plane.normal
    volume, kept = _without_copies(series, depths)
    series, depths = [f for f, k in zip(series, kept, strict=True) if k], depths[kept]
    # Before any interpolation, or padding would bleed into the field's edge.
    voxels, hounsfield, notes = checked_values(series, volume.T)

    along = plane.normal * (series[0].number("SliceThickness") or 1)
    if len(series) > 1:
        _require_one_stack(series, voxels.T, depths)
        steps = np.diff(depths)
        if np.abs(depths - np.linspace(0, depths[-1], len(depths))).max() > 0.1 * steps.min():
            voxels = dicom_spacing.even_out(voxels.T, depths).T
            notes += (f"slices {steps.min():.3g} to {steps.max():.3g} mm apart were spaced evenly",)
        along = (series[-1].plane.corner - start) / (voxels.shape[2] - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([plane.across, plane.down, along, start])
    return Scan(
        voxels,
        LPS_TO_RAS @ affine,
        hounsfield=hounsfield,
        value_scale=value_scale(voxels, hounsfield),
        notes=notes,
        **header_facts(frames[0]),
    )


def header_facts(frame: Frame) -> dict[str, Any]:
    """The fields of a `Scan` that one header gives."""
    return {
        "format": "DICOM",
        "vendor": vendor_name(frame.text("Manufacturer")),
        "hospital": identifier(frame.text("InstitutionName")),
        "patient": identifier(frame.text("PatientID")),
        "study": frame.text("StudyInstanceUID"),
        "acquisition": {name: frame.text(keyword) for name, keyword in ACQUISITION.items()},
    }


def read_dicom(frames: Sequence[Frame], wanted: str) -> Scan:
    stack = choose_series(frames, wanted)
    scan, modality = _stack(stack.frames), stack.frames[0].text("Modality")
    other = () if modality in ("CT", "") else (f"the modality is {modality}, not CT",)
    return replace(scan, notes=stack.notes + scan.notes + other)
