"""Turns scans into network inputs: once each, in parallel, through the cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

import joblib
import numpy as np

from ctgcn.data.cohorts.cache import Cache, Record
from ctgcn.data.cohorts.duplicates import digest
from ctgcn.data.cohorts.entry import Source
from ctgcn.data.scans.masks import is_mask
from ctgcn.data.scans.scan import HU, Scan, ScanError, sample
from ctgcn.errors import InputError

# Each worker holds a scan, so memory sets this limit.
MOST_WORKERS = 12
# Less than this is read in about the time that worker processes take to start.
PARALLEL_BYTES = 2**26
BYTES_PER_SCAN = 2**16  # what even a tiny scan costs, in those terms


def middle_slice(volume: np.ndarray) -> np.ndarray:
    """From 0 to 1, as a radiologist views it. The volume has mean 0 and deviation 1."""
    return ((volume[::-1, ::-1, volume.shape[2] // 2].T + 2) / 4.5).clip(0, 1)


class Preparation(NamedTuple):
    """How a scan becomes a network's input. `settings` must spell all that `apply` depends on."""

    apply: Callable[[Scan], np.ndarray | tuple[np.ndarray, list[str]]]  # with any notes
    settings: str
    picture: Callable[[np.ndarray], np.ndarray] | None = middle_slice  # of an input, for reports
    is_2d: bool = False


class Summary(NamedTuple):
    key: str  # where the cache has the input
    facts: dict[str, Any]


def _require_usable(scan: Scan, flat: bool) -> None:
    if min(scan.voxels.shape) == 1 and not flat:
        raise ScanError("it is a single slice", "name a volume, or the folder of a whole series")
    some = sample(scan.voxels)
    if np.ptp(some) == 0 and np.ptp(scan.voxels) == 0:
        raise ScanError("all of its voxels have one value")
    if scan.value_scale != HU and is_mask(scan.voxels):
        raise ScanError("it is a mask, not a scan", "move it to a folder named masks")


def prepare(source: Source, preparation: Preparation) -> Record:
    from ctgcn.data.cohorts.repeats.signature import describe  # slow to load

    scan = source.read()
    _require_usable(scan, flat=preparation.is_2d)
    made = preparation.apply(scan)
    volume, notes = made if isinstance(made, tuple) else (made, [])
    facts = {
        "vendor": scan.vendor,
        "hospital": scan.hospital,
        "header_patient": scan.patient,
        "study": scan.study,
        "hounsfield": scan.hounsfield,
        "format": scan.format,
        "value_scale": scan.value_scale,
        "shape": scan.voxels.shape,
        "spacing": scan.spacing.round(4).tolist(),
        "has_spacing": scan.has_spacing,
        "axes": (scan.affine[:3, :3].round(3) + 0).tolist(),  # adding zero turns -0.0 into 0.0
        "acquisition": dict(scan.acquisition),
        "notes": [*scan.notes, *notes],
        "digest": digest(scan.voxels),
    }
    return facts, {"volume": volume, **describe(scan.voxels)}


def _fill(key: str, source: Source, preparation: Preparation, cache: Cache) -> Summary | ScanError:
    try:
        return Summary(key, cache.get(key, lambda: prepare(source, preparation))[0])
    except ScanError as error:
        return ScanError(error.cause, error.detail)  # a traceback would keep the voxels alive


def prepare_all(
    sources: Sequence[Source | ScanError],
    preparation: Preparation,
    cache: Cache,
    done: Callable[[], object],
) -> list[Summary | ScanError]:
    """What is known of each scan, or why it is unusable. `done` is called after each."""
    found: dict[int, Summary | ScanError] = {}
    jobs, size = {}, 0
    for index, source in enumerate(sources):
        try:
            if isinstance(source, ScanError):
                raise source
            key = source.signature() + preparation.settings
            if not (record := cache.find(key, ())):
                size += source.size() + BYTES_PER_SCAN
                jobs[index] = joblib.delayed(_fill)(key, source, preparation, cache)
                continue
            found[index] = Summary(key, record[0])
        except ScanError as error:
            found[index] = error
        except OSError as error:
            detail = f"{error.filename}: {error.strerror}"
            found[index] = ScanError("the file cannot be opened", detail)
        done()
    # Processes, because parsing DICOM holds the interpreter's lock for half of the time.
    workers = min(joblib.cpu_count(), MOST_WORKERS, len(jobs)) if size > PARALLEL_BYTES else 1
    try:
        results = joblib.Parallel(workers, return_as="generator")(jobs.values())
        for index, result in zip(jobs, results, strict=True):
            found[index] = result
            done()
    except BrokenExecutor as error:
        raise InputError(
            "A process died while reading scans, most likely for lack of memory. Run again with "
            "fewer at once, as with LOKY_MAX_CPU_COUNT=1; what was read is in the cache."
        ) from error
    return [found[index] for index in range(len(sources))]
