"""A cohort as 2D images: each picture or radiograph on its own, and slices from each volume."""

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pydicom
from natsort import natsorted
from PIL import Image

from ctgcn.data.cohorts.entry import Cohort, Entry, Source
from ctgcn.data.scans import files
from ctgcn.data.scans.formats import dicom_files
from ctgcn.data.scans.formats.images import as_image, read_image
from ctgcn.data.scans.read import Files, guarded
from ctgcn.data.scans.scan import Scan, ScanError

SLICES = 8
LEAST_SERIES = 8
# The ends of a chest CT hold little lung.
FIRST, LAST = 0.2, 0.8


@dataclass(frozen=True)
class Picture:
    path: Path

    def size(self) -> int:
        return Files(self.path).size()

    def signature(self) -> str:
        return "picture" + Files(self.path).signature()

    def read(self) -> Scan:
        with guarded():
            return read_image(self.path)


@lru_cache(1)
def _volume(source: Any, signature: str) -> Scan:
    """One scan's slices are mostly asked for in a row."""
    return source.read()


@dataclass(frozen=True)
class Slice:
    volume: Source
    height: float  # from 0 at the feet to 1 at the head

    def size(self) -> int:
        return self.volume.size()

    def signature(self) -> str:
        return f"slice {self.height}" + self.volume.signature()

    def read(self) -> Scan:
        scan = _volume(cast(Hashable, self.volume), self.volume.signature())
        pixels = scan.voxels[::-1, ::-1, int(self.height * scan.voxels.shape[2])].T
        return replace(scan, voxels=as_image(pixels, scan.hounsfield), hounsfield=False, mask=None)


def _depth_and_modality(file: str) -> tuple[int, str]:
    with suppress(Exception):  # reading it will name the cause
        if files.is_picture(file):
            with Image.open(file) as image:
                return (getattr(image, "n_frames", 1) if image.format == "TIFF" else 1), ""
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        return int(data.get("NumberOfFrames") or 1), str(data.get("Modality", ""))
    return 1, ""


def image_files(source: Source | ScanError) -> list[str]:
    """The files that are each one image; none for a volume."""
    if not isinstance(source, Files):
        return []
    if not source.path.is_dir():
        listed = [str(source.path)]
    elif any(map(files.is_volume, listed := source.listed())):
        return []
    elif found := [
        f
        for f in listed
        if not files.is_picture(f) and (dicom_files.is_dicom(f) or dicom_files.is_remnant(f))
    ]:
        listed = found
    else:
        listed = list(filter(files.is_picture, listed))
    if not listed or files.is_volume(listed[0]):
        return []
    depth, modality = _depth_and_modality(listed[len(listed) // 2])
    return [] if depth > 1 or (modality == "CT" and len(listed) >= LEAST_SERIES) else listed


def _heights(count: int) -> list[float]:
    return [FIRST + (LAST - FIRST) * (number + 0.5) / count for number in range(count)]


def _images(entry: Entry, slices: int | None) -> Iterator[Entry]:
    source, listed = entry.source, image_files(entry.source)
    if isinstance(source, ScanError):
        yield entry
        return
    # What came from one folder or volume is one patient's, unless something says otherwise.
    entry = replace(entry, folder=entry.folder or entry.id) if len(listed) != 1 else entry
    if not listed:
        for number, height in enumerate(_heights(slices or SLICES), 1):
            name = entry.id if slices == 1 else f"{entry.id} #slice {number}"
            yield replace(entry, id=name, source=Slice(source, height))
        return
    if slices and len(listed) > slices:
        listed = [
            natsorted(listed)[i]
            for i in sorted({int((1 - h) * len(listed)) for h in _heights(slices)})
        ]
    for file in listed:
        within = Path(os.path.relpath(file, getattr(source, "path", file))).as_posix()
        yield replace(
            entry,
            id=entry.id if within == "." else f"{entry.id}/{within}",
            source=Picture(Path(file)),
        )


def as_images(cohort: Cohort, slices: int | None) -> Cohort:
    """`slices` are taken from each volume and, if it is given, from each folder of pictures."""
    return replace(cohort, entries=tuple(one for e in cohort.entries for one in _images(e, slices)))


def is_flat(cohort: Cohort) -> bool:
    """Whether the first few scans that exist are single images."""
    sources = (entry.source for entry in cohort.entries)
    first = list(islice((s for s in sources if isinstance(s, Files) and s.path.exists()), 5))
    return bool(first) and all(len(image_files(source)) == 1 for source in first)


def grey(scan: Scan) -> np.ndarray:
    """The image that a `Picture` or `Slice` has read, as (rows, columns) from 0 to 1."""
    return np.ascontiguousarray(scan.voxels[:, :, 0].T / np.float32(255))
