"""Tells masks from scans."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from ctgcn.data.scans.scan import sample

MASK_NAME = re.compile(
    r"masks?(?![a-z])|(?<![a-z])(segs?|segm|segmentations?|labels?(t[rs]|maps?)?|gt|rois?"
    r"|annotations?|ground.?truth)(?![a-z])"
)
PROBES = 5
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


def find_masks(
    files: Sequence[str], root: Path, judge: Callable[[Sequence[str], bool], bool]
) -> set[str]:
    """The masks among volume files and pictures.

    Files of one folder whose names differ only in their numbers are judged together. To keep
    listing quick, they are opened only if their path below `root` has a word like "mask", or if
    they lie beside larger files with other names.

    Args:
        judge: `are_masks`, given the files and whether they are named like masks.
    """
    folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folder, name = os.path.split(file)
        folders[folder][re.sub(r"\d+", "0", name)].append(file)
    found: set[str] = set()
    for folder, groups in folders.items():
        within, smaller = os.path.relpath(folder, root), set()
        if 1 < len(groups) <= MOST_NAME_PATTERNS:
            sizes = {name: median(map(_size, group)) for name, group in groups.items()}
            ranked = sorted(sizes.values())
            smaller = {name for name in groups if sizes[name] <= ranked[-2]}
        for name, group in groups.items():
            named = has_mask_name(f"{within}/{name}")
            if (named or name in smaller) and judge(group, named):
                found.update(group)
    return found


def _size(file: str) -> int:
    return os.path.getsize(file) if os.path.exists(file) else 0
