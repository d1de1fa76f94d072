"""Single 2D images: pictures, and DICOM radiographs or slices, which need no geometry."""

from pathlib import Path

import numpy as np
from pydicom.pixels import apply_color_lut, pixel_array

from ctgcn.data.scans import files
from ctgcn.data.scans.formats import dicom, dicom_files, pictures
from ctgcn.data.scans.scan import Scan, ScanError

# A lung window: from air to soft tissue.
WINDOW = (-1000, 150)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def as_image(pixels: np.ndarray, hounsfield: bool) -> np.ndarray:
    """(rows, columns) to voxels of one slice, from 0 to 255 whatever their depth was."""
    grey = pixels.astype(np.float32)
    if not np.isfinite(grey).all():
        raise ScanError("some pixels are NaN or infinite")
    grey = grey.clip(*WINDOW) if hounsfield else grey
    return ((grey - grey.min()) * 255 / (np.ptp(grey) or 1)).T[:, :, None]


def _read_dicom(file: str) -> Scan:
    if not (frames := dicom_files.read_frames(file)):
        raise ScanError("it holds no image", "PNG, JPEG, TIFF and DICOM are read")
    data, kind = frames[0].dataset, frames[0].text("PhotometricInterpretation")
    if kind.startswith("MONOCHROME") or not kind:
        pixels = dicom_files.read_pixels(frames[:1])[0].astype(np.float32)
    else:
        colours = pixel_array(data)
        pixels = (apply_color_lut(colours, data) if kind == "PALETTE COLOR" else colours) @ LUMA
    facts = dicom.header_facts(frames[0])
    hounsfield = facts.pop("hounsfield") or (
        frames[0].text("Modality") == "CT" and pixels.min() < -500
    )
    grey = as_image(pixels, hounsfield)
    return Scan(
        255 - grey if kind == "MONOCHROME1" and not hounsfield else grey,
        np.eye(4),
        has_spacing=False,
        **facts,
    )


def read_image(file: Path) -> Scan:
    if not files.is_picture(str(file)):
        return _read_dicom(str(file))
    return Scan(
        as_image(next(pictures.pages(file, 1)), hounsfield=False), np.eye(4), has_spacing=False
    )
