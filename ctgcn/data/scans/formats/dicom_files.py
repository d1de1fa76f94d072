"""What single DICOM files hold: frames, their place in the patient, and their pixels."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.multival import MultiValue
from pydicom.pixels import pixel_array

from ctgcn.data.names import tidy
from ctgcn.data.scans.scan import LOWEST_HU, ScanError, require_size

# Blank and non-conformant values are the rule in published cohorts.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
# A cut file is reported as an error of its scan.
warnings.filterwarnings("ignore", "End of file reached", module="pydicom")

IMAGE_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage)
# imagecodecs takes a third of GDCM's time for lossless JPEG, and reads 12-bit JPEG.
DECODERS: dict[str, Callable[[bytes], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg8_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}
FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
    "KVP": "CTXRayDetailsSequence",
}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a classic file, or one frame of an enhanced one."""

    file: str
    dataset: Dataset
    index: int

    def get(self, keyword: str) -> Any:
        """The frame's own value, else the shared one, else the file's."""
        data = self.dataset
        if keyword in FUNCTIONAL_GROUPS and "PerFrameFunctionalGroupsSequence" in data:
            own = data.PerFrameFunctionalGroupsSequence[self.index]
            for group in (own, *data.get("SharedFunctionalGroupsSequence", ())):
                for item in group.get(FUNCTIONAL_GROUPS[keyword], ()):
                    if keyword in item:
                        return item.get(keyword)
        return data.get(keyword)

    def text(self, keyword: str) -> str:
        return as_text(self.get(keyword))

    def numbers(self, keyword: str, count: int) -> np.ndarray | None:
        value = self.get(keyword)
        return (
            np.array(value, float)
            if isinstance(value, MultiValue) and len(value) == count
            else None
        )


def as_text(value: object) -> str:
    if isinstance(value, MultiValue):
        return " ".join(map(tidy, value))
    return "" if value is None else tidy(value)


def is_dicom(file: str) -> bool:
    """By content: the marker after the preamble or, in old files without one, a first tag."""
    with open(file, "rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or (
        start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\0"
    )


def is_remnant(file: str) -> bool:
    """Whether a file that is not DICOM was probably a slice: by its extension, or empty."""
    name = os.path.basename(file).lower()
    numbered = re.fullmatch(r"[^.]*\d[^.]*(\.\d+)*", name)
    return name.endswith((".dcm", ".ima")) or bool(numbered and os.path.getsize(file) < 132)


def holds_no_image(data: Dataset) -> bool:
    """Whether a file without pixels is meant to have none, as against being cut short."""
    kind = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
    return bool(kind) and "Rows" not in data and not any(c.startswith(kind) for c in IMAGE_CLASSES)


def damaged(file: str, why: object = "") -> ScanError:
    name = os.path.basename(file)
    return ScanError("a slice is damaged or cut short", f"{name}: {why}" if why else name)


def read_frames(file: str) -> list[Frame]:
    """The frames of an image. Dose reports, DICOMDIR and stray files have none."""
    if not is_dicom(file):
        if is_remnant(file):
            raise damaged(file, "it does not start like a DICOM file")
        return []
    try:
        # Pixels stay on disk until their series is chosen.
        data = pydicom.dcmread(file, force=True, defer_size="4 KB")
    except Exception as error:  # pydicom has no one class for a broken file
        raise damaged(file, error) from error
    if "PixelData" not in data:
        if not holds_no_image(data):
            raise damaged(file, "it ends before its pixels do")
        return []
    count = int(data.get("NumberOfFrames") or 1)
    require_size((data.Rows, data.Columns, count))
    if "TransferSyntaxUID" not in data.file_meta:
        implicit = data.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        data.file_meta.TransferSyntaxUID = syntax
    return [Frame(file, data, index) for index in range(count)]


def _decompress(data: Dataset) -> Iterator[np.ndarray]:
    decode = DECODERS[data.file_meta.TransferSyntaxUID]
    frames = int(data.get("NumberOfFrames") or 1)
    for stream in generate_frames(data.PixelData, number_of_frames=frames):
        # Decoders paint the missing part of a cut stream grey instead of failing.
        if b"\xff\xd9" not in stream[-16:] and not stream.rstrip(b"\0").endswith(b"\xff\xd9"):
            raise ValueError("its compressed pixels have no end marker")
        pixels = decode(stream)
        signed = "i" if data.PixelRepresentation else "u"
        spare = max(8 * pixels.itemsize - data.BitsStored, 0)
        pixels = pixels.view(f"{signed}{pixels.itemsize}")
        yield (pixels << spare) >> spare if spare else pixels


def _stored(frame: Frame) -> np.ndarray:
    """All the frames of this frame's file, as stored."""
    data = frame.dataset
    try:
        compressed = data.file_meta.TransferSyntaxUID in DECODERS
        pixels = np.stack(list(_decompress(data))) if compressed else pixel_array(data)
        return pixels.reshape(int(data.get("NumberOfFrames") or 1), data.Rows, data.Columns)
    except Exception as error:  # each codec has its own
        raise damaged(frame.file, error) from error


def _rescale(frame: Frame, stored: np.ndarray) -> np.ndarray:
    slope = float(frame.get("RescaleSlope") or 1)
    intercept = float(frame.get("RescaleIntercept") or 0)
    ends = [slope * float(value) + intercept for value in (stored.min(), stored.max(), 0)]
    if slope == 1 and intercept.is_integer() and max(map(abs, ends)) < 2**15:
        values = stored.astype(np.int16) + np.int16(intercept)
    else:
        values = stored.astype(np.float32) * np.float32(slope) + np.float32(intercept)
    first = frame.get("PixelPaddingValue")
    if isinstance(first, int) and frame.get("RescaleIntercept") is not None:
        last = frame.get("PixelPaddingRangeLimit")
        # Writers mix up the sign of these tags, so they are read as the pixels are.
        low, high = np.sort(np.array([first, last or first]).astype(stored.dtype))
        # Padding lies outside the round field. A declared value that is not there may be tissue.
        if low <= stored[0, 0] <= high:
            values[(stored >= low) & (stored <= high)] = LOWEST_HU
    return values


def read_pixels(frames: Sequence[Frame]) -> np.ndarray:
    """(frames, rows, columns), each slice under its own rescale."""
    by_file: dict[str, list[int]] = {}
    for place, frame in enumerate(frames):
        by_file.setdefault(frame.file, []).append(place)
    first = frames[0].dataset
    volume = np.empty((len(frames), first.Rows, first.Columns), np.int16)
    for places in by_file.values():
        stored = _stored(frames[places[0]])
        del frames[places[0]].dataset.PixelData
        for place in places:
            values = _rescale(frames[place], stored[frames[place].index])
            if not np.can_cast(values.dtype, volume.dtype):
                volume = volume.astype(values.dtype)
            volume[place] = values
    return volume
