"""Reads every scan of a cohort once, and gathers what is known of each."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from ctgcn.data.cache import Cache, Record
from ctgcn.data.duplicates import Fingerprint, find_duplicates, fingerprint
from ctgcn.data.entry import Cohort, Entry, Source
from ctgcn.data.identity import identify, without_placeholders
from ctgcn.data.names import one_spelling
from ctgcn.data.scan import Scan, ScanError, sample
from ctgcn.errors import InputError

# Past this, the interpreter's lock and memory are the limit, not the cores.
MOST_WORKERS = 8


class Preparation(NamedTuple):
    """How a scan becomes a network's input. `settings` must spell all that `apply` depends on."""

    apply: Callable[[Scan], np.ndarray]
    settings: str


class Problem(NamedTuple):
    number: int  # the scan's place in the cohort, from 1: its pseudonym in the report
    entry: Entry
    error: ScanError

    def __str__(self) -> str:
        row = f"row {self.entry.row}" if self.entry.row else ""
        return f"{', '.join(filter(None, [row, self.entry.id]))}: {self.error}"


@dataclass(frozen=True)
class Cases:
    """The usable scans of a cohort. Their pixels stay in the cache until they are asked for."""

    cohort: Cohort
    preparation: Preparation
    table: pd.DataFrame  # a row for each usable scan
    problems: tuple[Problem, ...]
    duplicates: tuple[tuple[int, int], ...]  # rows of `table`

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.table.get("label", [])))

    @property
    def entries(self) -> list[Entry]:
        return [self.cohort.entries[number - 1] for number in self.table.get("number", [])]

    def volumes(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        cache, entries = Cache(self.cohort.cache_dir), self.entries
        for row in rows:
            found = _fetch(entries[row], self.preparation, cache)
            if isinstance(found, ScanError) or found[0]["digest"] != self.table.digest.iloc[row]:
                raise InputError(f"{entries[row].id} changed while it was in use. Run again.")
            yield found[1]["volume"]


def _require_usable(scan: Scan) -> None:
    if min(scan.voxels.shape) == 1:
        raise ScanError("it is a single slice", "name a volume, or the folder of a whole series")
    some = sample(scan.voxels)
    if np.ptp(some) == 0 and np.ptp(scan.voxels) == 0:
        raise ScanError("all of its voxels have one value")
    if np.isin(some, range(16)).all() and len(np.unique(some)) <= 8 and scan.voxels.max() < 16:
        raise ScanError("it is a mask, not a scan", "move masks out of the cohort's folders")


def _prepare(source: Source, preparation: Preparation) -> Record:
    scan = source.read()
    _require_usable(scan)
    volume = preparation.apply(scan)
    facts = {
        "vendor": scan.vendor,
        "hospital": scan.hospital,
        "header_patient": scan.patient,
        "study": scan.study,
        "hounsfield": scan.hounsfield,
        "shape": scan.voxels.shape,
        "spacing": scan.spacing.round(4).tolist(),
        "acquisition": dict(scan.acquisition),
        "notes": scan.notes,
        "digest": hashlib.sha256(volume.tobytes()).hexdigest(),
    }
    return facts, {"volume": volume, **fingerprint(scan.voxels)._asdict()}


def _fetch(entry: Entry, preparation: Preparation, cache: Cache) -> Record | ScanError:
    source = entry.source
    if isinstance(source, ScanError):
        return source
    if not entry.label:
        return ScanError("the label is missing")
    try:
        key = source.signature() + preparation.settings
        return cache.get(key, lambda: _prepare(source, preparation))
    except ScanError as error:
        return ScanError(error.cause, error.detail)  # a traceback would keep the voxels alive
    except OSError as error:
        return ScanError("the file cannot be opened", f"{error.filename}: {error.strerror}")


def _row(number: int, entry: Entry, facts: dict[str, Any]) -> dict[str, Any]:
    return facts | {
        "number": number,
        "id": entry.id,
        "label": entry.label,
        "listed_patient": entry.patient or "",
        "folder": entry.folder,
        "fold": entry.fold or "",
        "vendor": entry.vendor or facts["vendor"],
        "hospital": entry.hospital or facts["hospital"],
    }


def read_cases(cohort: Cohort, preparation: Preparation, done: Callable[[], object]) -> Cases:
    """Preprocesses what the cache lacks, in parallel. `done` is called after each scan."""
    cache = Cache(cohort.cache_dir)

    def summary(entry: Entry) -> tuple[dict[str, Any], Fingerprint] | ScanError:
        found = _fetch(entry, preparation, cache)
        if isinstance(found, ScanError):
            return found
        if entry.patient == "" and not found[0]["header_patient"]:
            return ScanError("the patient is missing", "without it the split could leak")
        return found[0], Fingerprint(*(found[1][name] for name in Fingerprint._fields))

    rows, prints, problems = [], [], []
    # Decoders and products release the interpreter's lock, so threads use all the cores.
    with threadpool_limits(1), ThreadPoolExecutor(min(cpu_count(), MOST_WORKERS)) as pool:
        results = zip(cohort.entries, pool.map(summary, cohort.entries), strict=True)
        try:
            for number, (entry, found) in enumerate(results, 1):
                if isinstance(found, ScanError):
                    problems.append(Problem(number, entry, found))
                else:
                    rows.append(_row(number, entry, found[0]))
                    prints.append(found[1])
                done()
        finally:
            pool.shutdown(cancel_futures=True)
    table, duplicates = pd.DataFrame(rows, dtype=object), []
    if rows:
        for column in ("vendor", "hospital", "fold"):
            table[column] = one_spelling(table[column])
        for column in ("header_patient", "study"):
            table[column] = without_placeholders(list(table[column]))
        duplicates = find_duplicates(list(table.digest), list(table["shape"]), prints)
        table["patient"], table["group"] = identify(table, duplicates)
    return Cases(cohort, preparation, table, tuple(problems), tuple(duplicates))
