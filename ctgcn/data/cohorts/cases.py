"""Reads every scan of a cohort once, and gathers what is known of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cache import Cache
from ctgcn.data.cohorts.duplicates import Fingerprint, equal_pairs, find_duplicates
from ctgcn.data.cohorts.entry import Cohort, Entry, Source
from ctgcn.data.cohorts.identity import identify, without_placeholders
from ctgcn.data.cohorts.prepare import Preparation, Summary, prepare, prepare_all
from ctgcn.data.features.entries import feature_summary
from ctgcn.data.names import one_spelling
from ctgcn.data.scans.scan import Scan, ScanError
from ctgcn.errors import InputError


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
    preparation: Preparation | None  # none for features
    table: pd.DataFrame  # a row for each usable scan
    problems: tuple[Problem, ...]
    duplicates: tuple[tuple[int, int], ...]  # rows of `table`
    fingerprints: tuple[Fingerprint, ...]
    alike: tuple[tuple[int, int], ...] = ()  # 2D images that look like one patient's

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.table.get("label", [])) - {""})

    @property
    def entries(self) -> list[Entry]:
        return [self.cohort.entries[number - 1] for number in self.table.get("number", [])]

    def scan(self, row: int) -> Scan:
        return cast(Source, self.entries[row].source).read()

    def volumes(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        cache, entries = Cache(self.cohort.cache_dir), self.entries
        for row in rows:
            if self.preparation is None:
                yield np.asarray(entries[row].values)
                continue
            source = cast(Source, entries[row].source)
            again = partial(prepare, source, self.preparation)  # if the cache has been emptied
            facts, arrays = cache.get(self.table.key[row], again)
            if facts["digest"] != self.table.digest[row]:
                raise InputError(f"{entries[row].id} changed while it was in use. Run again.")
            yield arrays["volume"]


def _row(number: int, entry: Entry, summary: Summary) -> dict[str, Any]:
    facts = summary.facts
    return facts | {
        "key": summary.key,
        "number": number,
        "id": entry.id,
        "label": entry.label,
        "listed_patient": entry.patient or "",
        "folder": entry.folder,
        "fold": entry.fold or "",
        "split": entry.split,
        "vendor": entry.vendor or facts["vendor"],
        "hospital": entry.hospital or facts["hospital"],
    }


def read_cases(
    cohort: Cohort, preparation: Preparation | None = None, done: Callable[[], object] = int
) -> Cases:
    """Without a preparation the entries must hold features. `done` is called after each scan."""
    missing = ScanError("the label is missing")
    wanted = [bool(entry.label) or not cohort.needs_labels for entry in cohort.entries]
    listed = list(zip(cohort.entries, wanted, strict=True))
    if preparation is None:
        summaries = [feature_summary(entry) if ok else missing for entry, ok in listed]
    else:
        sources = [entry.source if ok else missing for entry, ok in listed]
        summaries = prepare_all(sources, preparation, Cache(cohort.cache_dir), done)
    header_ids = [s.facts["header_patient"] for s in summaries if isinstance(s, Summary)]
    people = set(without_placeholders(header_ids)) - {""}
    rows, prints, thumbnails, problems = [], [], [], []
    for number, (entry, found) in enumerate(zip(cohort.entries, summaries, strict=True), 1):
        if isinstance(found, ScanError):
            problems.append(Problem(number, entry, found))
        elif (
            cohort.needs_labels
            and entry.patient == ""
            and found.facts["header_patient"] not in people
        ):
            error = ScanError("the patient is missing", "without it the split could leak")
            problems.append(Problem(number, entry, error))
        else:
            rows.append(_row(number, entry, found))
            prints += [found.fingerprint] if found.fingerprint else []
            thumbnails += [] if found.thumbnail is None else [found.thumbnail]
    table, duplicates, alike = pd.DataFrame(rows, dtype=object), [], []
    if rows:
        for column in ("vendor", "hospital", "fold"):
            table[column] = one_spelling(table[column])
        table["header_id"] = table.header_patient
        table["header_patient"] = [name if name in people else "" for name in table.header_id]
        table["study"] = without_placeholders(list(table.study))
        digests = list(table.digest)
        # Generated phantoms all differ, but their smooth projections can pass for copies.
        generated = cohort.synthetic and not cohort.entries[0].row
        duplicates = (
            find_duplicates(digests, list(table["shape"]), prints)
            if prints and not generated
            else equal_pairs(digests)
        )
        if preparation and preparation.likeness:
            alike = preparation.likeness.pairs(thumbnails)
        # Ids, where both images have one, know better than a resemblance.
        unnamed = ((table.listed_patient == "") & (table.header_patient == "")).to_numpy()
        together = [*duplicates, *((a, b) for a, b in alike if unnamed[a] or unnamed[b])]
        table["patient"], table["group"] = identify(table, together)
    return Cases(
        cohort, preparation, table, tuple(problems), tuple(duplicates), tuple(prints), tuple(alike)
    )
