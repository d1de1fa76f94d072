"""Reads every scan of a cohort once, and gathers what is known of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cache import Cache, Record
from ctgcn.data.cohorts.duplicates import Pair, equal_pairs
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
    copies: tuple[
        Pair, ...
    ] = ()  # rows of `table` that are one image on one grid: they need one label
    overlaps: tuple[Pair, ...] = ()  # that are one image cropped or resized, or share a slice
    neighbours: tuple[Pair, ...] = ()  # 2D images that look like nearby slices of one scan

    @property
    def duplicates(self) -> list[Pair]:
        """The pairs that stay in one fold, whatever their patients' ids."""
        return sorted([*self.copies, *self.overlaps])

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.table.get("label", [])) - {""})

    @property
    def entries(self) -> list[Entry]:
        return [self.cohort.entries[number - 1] for number in self.table.get("number", [])]

    def entry(self, row: int) -> Entry:
        return self.cohort.entries[self.table.number[row] - 1]

    def scan(self, row: int) -> Scan:
        return cast(Source, self.entry(row).source).read()

    def arrays(self, row: int, *names: str) -> dict[str, np.ndarray]:
        """A scan's cached arrays by name: its `volume`, or those that repeats are found by."""
        source = cast(Source, self.entry(row).source)
        again = partial(prepare, source, cast(Preparation, self.preparation))  # if it was emptied
        facts, arrays = Cache(self.cohort.cache_dir).get(self.table.key[row], again, names)
        if facts["digest"] != self.table.digest[row]:
            raise InputError(f"{self.entry(row).id} changed while it was in use. Run again.")
        return arrays

    def volumes(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for row in rows:
            yield (
                self.arrays(row, "volume")["volume"]
                if self.preparation
                else np.asarray(self.entry(row).values)
            )


def _with_repeats(cases: Cases) -> Cases:
    """Searches the scans that are not exact duplicates. The findings are cached as well."""
    digests = list(cases.table.digest)
    exact = equal_pairs(digests)
    rows = sorted(set(range(len(digests))) - {copy for _, copy in exact})
    if cases.preparation is None or len(rows) < 2:
        return replace(cases, copies=tuple(exact))

    def search() -> Record:
        from ctgcn.data.cohorts.repeats.search import find_repeats  # slow to load

        return find_repeats(rows, cases.arrays)._asdict(), {}

    found, _ = Cache(cases.cohort.cache_dir).get(f"repeats {digests}", search)
    copies, overlaps, neighbours = (
        tuple(map(tuple, found[kind])) for kind in ("copies", "overlaps", "neighbours")
    )
    return replace(cases, copies=(*exact, *copies), overlaps=overlaps, neighbours=neighbours)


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
    missing = ScanError("the label is missing", "if that is meant, say --unlabelled")
    optional = cohort.keeps_unlabelled or not cohort.needs_labels
    wanted = [bool(entry.label) or optional for entry in cohort.entries]
    listed = list(zip(cohort.entries, wanted, strict=True))
    if preparation is None:
        summaries = [feature_summary(entry) if ok else missing for entry, ok in listed]
    else:
        sources = [entry.source if ok else missing for entry, ok in listed]
        summaries = prepare_all(sources, preparation, Cache(cohort.cache_dir), done)
    header_ids = [s.facts["header_patient"] for s in summaries if isinstance(s, Summary)]
    people = set(without_placeholders(header_ids)) - {""}
    rows, problems = [], []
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
    table = pd.DataFrame(rows, dtype=object)
    cases = Cases(cohort, preparation, table, tuple(problems))
    if not rows:
        return cases
    for column in ("vendor", "hospital", "fold"):
        table[column] = one_spelling(table[column])
    table["header_id"] = table.header_patient
    table["header_patient"] = [name if name in people else "" for name in table.header_id]
    table["study"] = without_placeholders(list(table.study))
    cases = _with_repeats(cases)
    # Ids, where both images have one, know better than a resemblance.
    unnamed = ((table.listed_patient == "") & (table.header_patient == "")).to_numpy()
    likely = [(a, b) for a, b in cases.neighbours if unnamed[a] or unnamed[b]]
    table["patient"], table["group"] = identify(table, [*cases.duplicates, *likely])
    # A given split must keep these whole. Published splits do part overlaps, and may still be used.
    _, table["strict_group"] = identify(table, [*cases.copies, *likely])
    return cases
