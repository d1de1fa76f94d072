"""A cohort as 2D images: each picture or radiograph on its own, and slices from each volume."""

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

from natsort import natsorted

from ctgcn.data.cohorts.entry import Cohort, Entry, Source
from ctgcn.data.scans import files
from ctgcn.data.scans.formats import dicom_files
from ctgcn.data.scans.formats.images import axial_image
from ctgcn.data.scans.formats.images import grey as grey
from ctgcn.data.scans.formats.picture_files import count_pages
from ctgcn.data.scans.masks import find_masks
from ctgcn.data.scans.read import LEAST_PICTURES, Files, Picture, are_masks, array_axes
from ctgcn.data.scans.scan import Scan, ScanError

SLICES = 8
LEAST_SERIES = 8
# The ends of a chest CT hold little lung.
FIRST, LAST = 0.2, 0.8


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
        return axial_image(scan, int(self.height * scan.voxels.shape[2]))


def _is_one_image(file: str, among: int) -> bool:
    """Whether the file is an image of its own, and neither a volume nor a slice of a CT series."""
    if files.is_volume(file) or files.is_archive(file):
        return False
    if files.is_array(file):
        return array_axes(file) == 2
    with suppress(Exception):  # reading it will name the cause
        if files.is_picture(file):
            return count_pages(Path(file)) <= 1
        first, *more = dicom_files.read_frames(file)
        return not more and (first.text("Modality") != "CT" or among < LEAST_SERIES)
    return among < LEAST_SERIES or files.is_picture(file)


def image_files(source: Source | ScanError) -> list[str]:
    """The files that are each one image; none for a volume."""
    if not isinstance(source, Files):
        return []
    if not source.path.is_dir():
        return [str(source.path)] if _is_one_image(str(source.path), 1) else []
    listed = source.listed()
    masks = set() if source.only else find_masks(listed, source.path, are_masks)
    listed = [file for file in listed if file not in masks]
    if any(map(files.is_volume, listed)):
        return []
    found = [
        file
        for file in filter(files.may_be_dicom, listed)
        if dicom_files.is_dicom(file) or dicom_files.is_remnant(file)
    ]
    if not found:
        found = list(filter(files.is_picture, listed))
        arrays = (array_axes(file) >= 3 for file in filter(files.is_array, listed))
        if len(found) < LEAST_PICTURES and (any(map(files.is_archive, listed)) or any(arrays)):
            return []  # previews
    return found if found and _is_one_image(found[len(found) // 2], len(found)) else []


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
