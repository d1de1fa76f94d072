"""Tells masks from scans."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from ctgcn.data.scans.files import has_pixels, is_picture, may_be_dicom
from ctgcn.data.scans.scan import sample

MASK_NAME = re.compile(
    r"masks?(?![a-z])|(?<![a-z])(segs?|segm|segmentations?|labels?(t[rs]|maps?)?|gt|rois?"
    r"|annotations?|ground.?truth)(?![a-z])"
)
# Masks are often named for what they outline.
ORGAN_NAME = re.compile("lung|lobe|lesion|infection|nodule|tumou?r")
PROBES = 5
LEAST_SLICES = 8
MOST_NAME_PATTERNS = 8


def is_mask(values: np.ndarray) -> bool:
    """Whether there are two levels, such as 0 and 255, or only a few small whole numbers."""

    def fits(levels: np.ndarray) -> bool:
        return len(levels) <= 2 or (len(levels) <= 8 and bool(np.isin(levels, range(16)).all()))

    return fits(np.unique(sample(values))) and fits(np.unique(values))


def _may_be_mask(values: np.ndarray) -> bool:
    """Enough beside a mask's name: labels as greys or colours, or two levels saved as JPEG."""
    some = sample(values)
    black_or_white = some.dtype == np.uint8 and np.mean((some < 32) | (some > 223)) > 0.99
    return len(np.unique(some)) <= 16 or bool(black_or_white)


def has_mask_name(name: str) -> bool:
    return bool(MASK_NAME.search(name.casefold()))


def are_masks(files: Sequence[str], named: bool, read: Callable[[str], np.ndarray]) -> bool:
    """By a few of the files. Blank ones count only if they are `named` like masks."""
    blank = True
    for index in sorted({(2 * k + 1) * len(files) // (2 * PROBES) for k in range(PROBES)}):
        try:
            values = read(files[index])
        except Exception:  # reading it as a scan will name the cause
            return False
        if not (_may_be_mask if named else is_mask)(values):
            return False
        blank = blank and values.min() == values.max()
    return named or not blank


def _suspects(folder: str, groups: dict[str, list[str]], beside_slices: bool) -> set[str]:
    """Which of a folder's groups of files may be masks, though their names do not say so."""
    volumes = {name for name in groups if not is_picture(name)}
    found = volumes if beside_slices else set()
    if ORGAN_NAME.search(os.path.basename(folder).casefold()):
        found |= groups.keys() - volumes
    if 1 < len(groups) <= MOST_NAME_PATTERNS:
        sizes = {name: median(map(_size, group)) for name, group in groups.items()}
        second = sorted(sizes.values())[-2]
        found |= {n for n in groups if sizes[n] <= second or ORGAN_NAME.search(n.casefold())}
    return found


def find_masks(
    files: Sequence[str], root: Path, judge: Callable[[Sequence[str], bool], bool]
) -> set[str]:
    """The masks among `files`.

    Files of one folder whose names differ only in their numbers are judged together. To keep
    listing quick, they are opened only if their path below `root` has a word like "mask", or if
    they lie beside something that is more likely the scan.

    Args:
        judge: `are_masks`, given the files and whether they are named like masks.
    """
    folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    slices = Counter[str]()  # in each folder and its subfolders
    for file in files:
        folder, name = os.path.split(file)
        if has_pixels(name):
            folders[folder][re.sub(r"\d+", "0", name)].append(file)
        if is_picture(name) or may_be_dicom(name):
            slices.update([folder, os.path.dirname(folder)])
    found: set[str] = set()
    for folder, groups in folders.items():
        within = os.path.relpath(folder, root)
        suspects = _suspects(folder, groups, slices[folder] >= LEAST_SLICES)
        for name, group in groups.items():
            named = has_mask_name(f"{within}/{name}")
            if (named or name in suspects) and judge(group, named):
                found.update(group)
    return found


def _size(file: str) -> int:
    return os.path.getsize(file) if os.path.exists(file) else 0
