"""Lets a saved model know its training scans again, without holding their pixels."""

import zipfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.repeats.noise import Noise, is_copy
from ctgcn.errors import InputError

if TYPE_CHECKING:
    from ctgcn.data.cohorts.repeats.signature import Signature

FILE = "signatures.npz"
OLD_FILE = "noise.npz"  # of formats 2 and 3, which kept the noise alone
SIMILAR_NOISES = 8  # are compared with each new scan's


def _described(cases: Cases) -> tuple[list["Signature"], list[Noise]]:
    from ctgcn.data.cohorts.repeats.signature import Signature

    signatures, noises = [], []
    for row in range(len(cases.table)):
        arrays = cases.arrays(row, *Signature._fields, *Noise._fields)
        signatures.append(Signature.of(arrays))
        noises.append(Noise.of(arrays))
    return signatures, noises


def save_signatures(cases: Cases, folder: Path) -> None:
    """Writes the signature of each scan into a model's folder. Features have none."""
    if cases.preparation:
        signatures, noises = _described(cases)
        keypoints, spots, shapes = zip(*signatures, strict=True)
        grid, signs, eight_bit, _ = zip(*noises, strict=True)
        np.savez_compressed(
            folder / FILE,
            keypoints=np.concatenate(keypoints),
            spots=np.concatenate(spots),
            counts=[list(map(len, keypoints)), list(map(len, spots))],
            shapes=shapes,
            grid=grid,
            signs=signs,
            eight_bit=eight_bit,
        )


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with open(file, "rb") as stream, np.load(stream) as saved:
            return dict(saved)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is missing or damaged. Copy the model again.") from error


def _copies(new: Sequence[Noise], known: Sequence[Noise], lenient: bool) -> np.ndarray:
    # The sum over the views is the same however a copy is turned.
    sums = np.array([noise.signs.sum(0) for noise in known], np.float32)
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)
    found = np.zeros(len(new), bool)
    for row, noise in enumerate(new):
        similar = np.argsort(sums @ -noise.signs.sum(0, np.float32))[:SIMILAR_NOISES]
        found[row] = any(is_copy(noise, known[other], lenient) for other in similar)
    return found


def repeats_of_saved(cases: Cases, folder: Path, rows: Sequence[int]) -> np.ndarray:
    """For each scan, whether it repeats one of those `rows` of the cohort saved in `folder`."""
    if not cases.preparation:
        return np.zeros(len(cases.table), bool)
    # These load OpenCV, which arrays and features do without.
    from ctgcn.data.cohorts.repeats import compare
    from ctgcn.data.cohorts.repeats.candidates import candidates
    from ctgcn.data.cohorts.repeats.signature import Signature

    is_old = (folder / OLD_FILE).exists() and not (folder / FILE).exists()
    saved = _load(folder / (OLD_FILE if is_old else FILE))
    signatures, noises = _described(cases)
    known = [
        Noise(saved["grid"][row], saved["signs"][row], saved["eight_bit"][row]) for row in rows
    ]
    found = _copies(noises, known, lenient=is_old)
    if is_old:
        return found
    keypoints, spots = (
        np.split(saved[name], np.cumsum(counts)[:-1])
        for name, counts in zip(("keypoints", "spots"), saved["counts"], strict=True)
    )
    signatures += [Signature(keypoints[row], spots[row], saved["shapes"][row]) for row in rows]
    is_known = np.arange(len(signatures)) >= len(found)
    proposed = candidates([signature.keypoints for signature in signatures], is_known)
    for row, pairs in enumerate(islice(proposed, len(found))):
        thumbnails = cases.arrays(row, "thumbnails")["thumbnails"]
        found[row] |= bool(compare.repeats(pairs, signatures, thumbnails))
    return found
