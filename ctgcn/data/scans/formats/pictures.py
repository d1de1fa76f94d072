"""Slices saved as PNG, JPEG or TIFF, which carry no geometry."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted
from PIL import Image, ImageOps, ImageSequence

from ctgcn.data.scans.scan import Scan, ScanError, require_size

# As a radiologist views them: columns run to the patient's left, rows back, slices to the feet.
AS_VIEWED = np.diag([-1.0, -1.0, -1.0, 1.0])


def pages(file: Path, files: int) -> Iterator[np.ndarray]:
    try:
        with Image.open(file) as image:
            require_size((*image.size, files, getattr(image, "n_frames", 1)))
            for page in ImageSequence.Iterator(image):
                upright = ImageOps.exif_transpose(page)
                deep = upright.mode.startswith(("I", "F"))
                if upright.has_transparency_data and not deep:  # what is see-through is black
                    colours = upright.convert("RGBA")
                    upright = Image.alpha_composite(
                        Image.new("RGBA", colours.size, "black"), colours
                    )
                yield np.asarray(upright if deep else upright.convert("L"))
    except OSError as error:
        raise ScanError("a slice is damaged or cut short", f"{file.name}: {error}") from error


def _skipped_numbers(files: Sequence[Path]) -> tuple[str, ...]:
    found = [re.findall(r"\d+", file.stem) for file in files]
    if not all(found):
        return ()
    steps = {int(b[-1]) - int(a[-1]) for a, b in pairwise(found)}
    return ("the slices' numbers have gaps, so slices may be missing",) if len(steps) > 1 else ()


def read_pictures(files: Sequence[Path]) -> Scan:
    """The slices in natural order: 2 comes before 10."""
    if len({file.parent for file in files}) > 1:
        raise ScanError("slices lie in several subfolders", "name the folder of one series")
    files = natsorted(files, key=lambda file: file.stem.casefold())
    for a, b in pairwise(files):
        if a.stem.casefold() == b.stem.casefold():
            raise ScanError("a slice is there in two formats", f"{a.name} and {b.name}")
    slices: list[np.ndarray] = []
    for file in files:
        for page in pages(file, len(files)):
            if slices and (page.shape, page.itemsize) != (slices[0].shape, slices[0].itemsize):
                detail = f"{file.name} is unlike {files[0].name}"
                raise ScanError("the slices differ in size or bit depth", detail)
            slices.append(page)
    return Scan(np.stack(slices).T, AS_VIEWED, notes=_skipped_numbers(files), has_spacing=False)
