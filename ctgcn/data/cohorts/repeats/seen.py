"""Lets a saved model know its training scans again, without holding their pixels."""

import zipfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.repeats import compare, format3
from ctgcn.data.cohorts.repeats.candidates import candidates
from ctgcn.data.cohorts.repeats.signature import Signature
from ctgcn.errors import InputError

FILE = "signatures.npz"


def _signatures(cases: Cases) -> list[Signature]:
    return [Signature.of(cases.arrays(row)) for row in range(len(cases.table))]


def save_signatures(cases: Cases, folder: Path) -> None:
    """Writes the signature of each scan into a model's folder. Features have none."""
    if cases.preparation:
        keypoints, spots, shapes = zip(*_signatures(cases), strict=True)
        np.savez_compressed(
            folder / FILE,
            keypoints=np.concatenate(keypoints),
            spots=np.concatenate(spots),
            counts=[list(map(len, keypoints)), list(map(len, spots))],
            shapes=shapes,
        )


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with open(file, "rb") as stream, np.load(stream) as saved:
            return dict(saved)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is missing or damaged. Copy the model again.") from error


def repeats_of_saved(cases: Cases, folder: Path, rows: Sequence[int]) -> np.ndarray:
    """For each scan, whether it repeats one of those `rows` of the cohort saved in `folder`."""
    found = np.zeros(len(cases.table), bool)
    if not cases.preparation:
        return found
    if (folder / format3.FILE).exists():
        return format3.copies_of_saved(cases, _load(folder / format3.FILE), rows)
    saved = _load(folder / FILE)
    keypoints, spots = (
        np.split(saved[name], np.cumsum(counts)[:-1])
        for name, counts in zip(("keypoints", "spots"), saved["counts"], strict=True)
    )
    known = [Signature(keypoints[row], spots[row], saved["shapes"][row]) for row in rows]
    signatures = _signatures(cases) + known
    is_known = np.arange(len(signatures)) >= len(found)
    proposed = candidates([signature.keypoints for signature in signatures], is_known)
    for row, pairs in enumerate(islice(proposed, len(found))):
        found[row] = any(compare.repeats(pairs, signatures, cases.arrays(row)["thumbnails"]))
    return found
