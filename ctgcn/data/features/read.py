"""Reads a table or an array of features, and sets aside the columns that are something else."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ctgcn.data.features.ids import is_id_name, numbering_columns
from ctgcn.data.names import folded, key
from ctgcn.data.tables import limits
from ctgcn.data.tables.manifest import ROLE_WORDS, Row, as_rows, role_candidates
from ctgcn.data.tables.numbers import is_number, is_text, is_whole, parse
from ctgcn.data.tables.table import Table, read_table
from ctgcn.errors import InputError

# PyRadiomics adds all but the last.
BOOKKEEPING = re.compile(r"diagnostics.*|generalinfo.*|reader|synthetic")
# A header may lack a name or two that the rows under it have cells for.
HEADER_SHARE = 0.8
BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class FeatureOptions:
    named: Mapping[str, str] = field(default_factory=dict)  # the user's column for a role
    known: Sequence[str] = ()  # a model's features, which are features whatever they look like
    text: Collection[str] = ()  # by `key`, further columns that are not features
    shared: Collection[str] = ()  # by `key`, the manifest's columns, which may be ids
    most_rows: limits.Limit = limits.ROWS


@dataclass(frozen=True)
class FeatureTable:
    path: Path
    names: tuple[str, ...]
    values: np.ndarray  # (rows, features), with NaN for an empty cell
    rows: list[Row]  # the cells of the other columns
    passed_over: tuple[str, ...] = ()  # the other columns' names
    numbering: tuple[str, ...] = ()  # those of them that were told by their values alone

    def without(self, names: Collection[str]) -> "FeatureTable":
        """Moves the other features together in place, as a copy would double the memory."""
        kept = [place for place, name in enumerate(self.names) if name not in names]
        if len(kept) == len(self.names):
            return self
        step = max(BLOCK_VALUES // len(self.names), 1)
        for start in range(0, len(self.values), step):
            block = self.values[start : start + step]
            block[:, : len(kept)] = block[:, kept]
        gone = [name for name in self.names if name in names]
        return replace(
            self,
            names=tuple(self.names[place] for place in kept),
            values=self.values[:, : len(kept)],
            passed_over=(*self.passed_over, *gone),
        )

    def notes(self) -> tuple[str, ...]:
        """What was passed over, and how many cells are empty."""
        found = []
        if rest := [name for name in self.passed_over if name not in self.numbering]:
            found.append(f"Columns that are not taken as features: {_some(rest)}.")
        if self.numbering:
            found.append(
                "Columns that number the rows or patients, and so are not features: "
                f"{_some(self.numbering)}."
            )
        if empty := int(np.isnan(self.values).sum()):
            found.append(
                f"Empty feature cells: {empty} ({empty / self.values.size:.1%}). Each fold fills "
                "them in from its own training rows."
            )
        return tuple(found)


def _some(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" * (len(names) > most)
    return ", ".join(name or "(unnamed)" for name in names[:most]) + more


def _numbered(count: int) -> list[str]:
    return [f"#{number}" for number in range(1, count + 1)]


def _known_places(header: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where a model's features are, if the names settle that."""
    wanted = set(map(folded, known))
    places = [place for place, name in enumerate(header) if folded(name) in wanted] if known else []
    too_wide = bool(known) and header[-1] == f"#{len(header)}" != known[-1]
    return places if len(places) == len(known) and not too_wide else []


def feature_places(table: Table, options: FeatureOptions) -> list[int]:
    """The columns that may be features, going by their names and first cells."""
    taken = {*ROLE_WORDS, *options.text, *(key(name) for name in options.named.values() if name)}
    return [
        place
        for place, (name, cells) in enumerate(zip(table.header, table.sample, strict=True))
        if key(name) not in taken
        and not BOOKKEEPING.fullmatch(key(name))
        and not (is_id_name(name) and is_whole(cells))
        and not is_text(cells)
    ]


def _measurements(features: FeatureTable) -> FeatureTable:
    """Without the columns whose values show that they are numberings, or that are empty."""
    names, values = features.names, features.values
    patients = [row.cells["patient"] for row in features.rows if "patient" in row.cells]
    places = numbering_columns(values, patients)
    rows = features.rows
    if places:  # they may yet be what the table is joined on
        cells = ({names[p]: f"{one[p]:.17g}" for p in places} for one in values)
        rows = [replace(r, others={**c, **r.others}) for r, c in zip(rows, cells, strict=True)]
    numbering = tuple(names[place] for place in places)
    empty = [names[place] for place in np.flatnonzero(np.isnan(np.fmax.reduce(values)))]
    features = replace(features, rows=rows, numbering=numbering)
    return features.without({*numbering, *empty})


def read_features(table: Table, roles: Mapping[str, int], options: FeatureOptions) -> FeatureTable:
    """The features of a table with a header."""
    header, sample, keys = table.header, table.sample, list(map(key, table.header))
    known = _known_places(header, options.known)
    numeric = known or feature_places(table, options)
    taken = set(numeric) - set(roles.values())
    others = [p for p, name in enumerate(header) if p not in taken and (name or any(sample[p]))]
    as_text = [p for p in others if p in roles.values() or not BOOKKEEPING.fullmatch(keys[p])]
    as_text += [p for p in sorted(taken) if keys[p] in options.shared and is_whole(sample[p])]
    values, lines = parse(table, numeric, as_text, options.most_rows)
    features = FeatureTable(
        table.path,
        tuple(header[place] or f"#{place + 1}" for place in numeric),
        values,
        as_rows(header, roles, as_text, lines),
        tuple(header[place] for place in others),
    )
    return features if known else _measurements(features)


def _read_array(path: Path, known: Sequence[str]) -> FeatureTable:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of plain numbers.") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or not values.ndim:
        raise InputError(f"{path} must hold one array of real numbers, saved with numpy.save.")
    if not values.size:
        raise InputError(f"{path} is empty.")
    limits.ARRAY_VALUES.require(path, values.size, "Give fewer features.")
    limits.SCANS.require(path, len(values), "Give a row for each scan.")
    values = np.array(values, np.result_type(values, np.float32)).reshape(len(values), -1)
    if len(faults := np.argwhere(np.isinf(values))):
        raise InputError(
            f"{path} has {len(faults)} infinite values, the first in row {faults[0, 0] + 1}, "
            f"column {faults[0, 1] + 1}. Correct them, or make them NaN to have them filled in."
        )
    names = _numbered(values.shape[1])
    rows = [Row(number, {}, {}) for number in range(1, len(values) + 1)]
    features = FeatureTable(path, tuple(names), values, rows)
    if places := _known_places(names, known):
        return features.without(set(names) - {names[place] for place in places})
    return features if len(known) == len(names) else _measurements(features)


def _width(cells: Sequence[str]) -> int:
    """A title is narrower than the header, and a wrong separator leaves the right one in cells."""
    if re.search("[;\t|]", "".join(cells)):
        return 0
    return next((len(cells) - n for n, cell in enumerate(reversed(cells)) if cell), 0)


def _with_header(table: Table, count: int) -> Table:
    """Numbers the columns of a table that starts with values. The manifest has `count` rows."""
    header = table.header
    numbers = [cell for cell in header if is_number(cell)]
    words = [cell for cell in header if is_text([cell])]
    if any(header == [str(n + start) for n in range(len(header))] for start in (0, 1)):
        # pandas names its columns so, but a short row of values may look the same.
        named = len(header) > 3 or sum(1 for _ in table.rows()) == count
    elif words or not header[0]:
        names_ids = any(key(word) in ROLE_WORDS or is_id_name(word) for word in words)
        if names_ids or len(numbers) <= len(words) or is_whole(numbers):
            return table
        named = False
    else:
        named = False
    return replace(table, header=_numbered(len(header)), header_row=table.header_row - (not named))


def read_feature_file(path: Path, count: int, options: FeatureOptions) -> FeatureTable:
    """The features that go with a manifest of `count` rows."""
    if path.suffix.lower() in (".npy", ".npz"):
        return _read_array(path, options.known)
    table = _with_header(read_table(path, _width, HEADER_SHARE), count)
    if not table.sample:
        raise InputError(f"{path} has a header but no rows.")
    # This table may have the usual name for an id that the user has named for the manifest.
    there = {"", *map(key, table.header)}
    named = {r: name for r, name in options.named.items() if key(name) in there or r == "label"}
    roles = {role: places[0] for role, places in role_candidates(table.header, named).items()}
    most = min(max(10 * count, 50_000), limits.SCANS.most)
    most_rows = limits.Limit(most, f"rows of features for a manifest of {count}")
    return read_features(table, roles, replace(options, most_rows=most_rows))
