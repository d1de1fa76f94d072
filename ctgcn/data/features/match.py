"""Joins a manifest to a table of features, and checks that the two tell the same story."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ctgcn.data.features.ids import LEAST_VALUES, ROW_NUMBER, counts_rows, is_id_name
from ctgcn.data.names import class_key, class_name, folded, key, known, loose_id
from ctgcn.data.tables.manifest import Row
from ctgcn.data.tables.numbers import is_number, is_whole
from ctgcn.errors import InputError, listing

ID_ROLES = ("path", "accession", "patient")


class Column(NamedTuple):
    name: str
    cells: list[str]


class Pair(NamedTuple):
    """A column of the manifest and one of the features, in spellings that can be compared."""

    listed: Column
    given: Column
    left: list[str]
    right: list[str]

    @property
    def overlap(self) -> float:
        left, right = set(self.left) - {""}, set(self.right) - {""}
        return len(left & right) / max(min(len(left), len(right)), 1)

    @property
    def counting(self) -> int:
        """How many of the two only count their table's rows."""
        return counts_rows(self.left) + counts_rows(self.right)


class Match(NamedTuple):
    rows: list[list[int]]  # for each row of the manifest, its rows of features
    on: list[Pair]  # what they were joined on; nothing if they are paired by position
    ids: list[Pair]  # all the id columns that the tables share

    @property
    def note(self) -> str:
        if not self.on:
            return "The features share no id column with the manifest: rows are paired in order."
        names = ", ".join(pair.listed.name for pair in self.on)
        return f"The features are joined to the manifest on {names}."


def _columns(rows: Sequence[Row]) -> dict[str, Column]:
    """By role, or else by the `key` of their name."""
    others = {key(name): Column(name, [r.others[name] for r in rows]) for name in rows[0].others}
    return others | {role: Column(role, [r.cells[role] for r in rows]) for role in rows[0].cells}


def _exact(cell: str) -> str:
    # Equal ids share one string, which matters in a long table.
    return sys.intern(folded(known(cell)).replace("\\", "/"))


def _loose(cell: str) -> str:
    return loose_id(_exact(cell))


def _file_name(cell: str) -> str:
    name = _exact(cell).rstrip("/").rpartition("/")[2]
    return loose_id(re.sub(r"(\.[a-z]\w{1,3})+$", "", name))


def _pair(listed: Column, given: Column) -> Pair:
    """In the spelling that matches most cells without merging two ids of one table."""
    best = Pair(listed, given, list(map(_exact, listed.cells)), list(map(_exact, given.cells)))
    sizes = len(set(best.left)), len(set(best.right))
    for spell in (_loose, _file_name) if best.overlap < 1 else ():
        pair = Pair(listed, given, list(map(spell, listed.cells)), list(map(spell, given.cells)))
        if (len(set(pair.left)), len(set(pair.right))) == sizes and pair.overlap > best.overlap:
            best = pair
    return best


def _is_id(name: str, column: Column) -> bool:
    if name in ID_ROLES:
        return True
    distinct = LEAST_VALUES <= len(column.cells) == len(set(column.cells))
    return name != "label" and (is_id_name(column.name) or distinct) and is_whole(column.cells)


def _is_unique(cells: Sequence[str]) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _hold_the_same_ids(pair: Pair) -> bool:
    """For columns of different names. Numbers have much in common by chance, and words do not."""
    left, right = set(pair.left) - {""}, set(pair.right) - {""}
    if pair.counting:
        return left == right
    if all(map(str.isdigit, left & right)):
        return len(left & right) > 0.8 * max(len(left), len(right))
    return pair.overlap > 0.5


def _is_index(pair: Pair) -> bool:
    """Whether one side is only what pandas or R wrote in front of each row."""
    sides = ((pair.listed.name, pair.left), (pair.given.name, pair.right))
    return any(ROW_NUMBER.fullmatch(key(name)) and counts_rows(cells) for name, cells in sides)


def _id_pairs(path: Path, listed: dict[str, Column], given: dict[str, Column]) -> list[Pair]:
    """The id columns that the tables share: by their names, or else by their values."""
    left, right = ([n for n, c in side.items() if _is_id(n, c)] for side in (listed, given))
    shared = [name for name in listed if name in given and name in (*left, *right)]
    shared.sort(key=lambda name: (*ID_ROLES, name).index(name))
    named = [_pair(listed[name], given[name]) for name in shared]
    # Two tables that each number their own rows agree whatever the order.
    telling = {
        name: pair
        for name, pair in zip(shared, named, strict=True)
        if pair.overlap and not _is_index(pair) and (pair.counting < 2 or name in ID_ROLES)
    }
    if any(_is_unique(pair.left) for pair in telling.values()):
        return list(telling.values())
    left, right = ([name for name in names if name not in telling] for names in (left, right))
    crossed = [_pair(listed[a], given[b]) for a in left for b in right if a != b]
    possible = [pair for pair in named if pair.overlap] + list(filter(_hold_the_same_ids, crossed))
    ids = [pair for pair in possible if not _is_index(pair)]
    if ids:
        return [pair for pair in ids if pair.counting < 2] or ids
    for pair in possible:
        if pair.left != pair.right and set(pair.left) == set(pair.right):
            raise InputError(
                f"{path}: it is unclear whether the column {pair.given.name or '(unnamed)'!r} "
                f"holds the ids of the manifest's {pair.listed.name!r}, or only numbers the rows. "
                "Call it id in both files to join on it, or remove it to pair the rows in order."
            )
    meant = [p for p in crossed if p.listed.name == "patient" and key(p.given.name) == "id"]
    for pair in named + meant:
        are_ids = not pair.counting or pair.listed.name == pair.given.name in ID_ROLES
        if are_ids and not pair.overlap and any(pair.left) and any(pair.right):
            raise InputError(
                f"{path} and the manifest have no {pair.given.name} in common: they start with "
                f"{pair.given.cells[0]!r} and {pair.listed.cells[0]!r}. Give both the same ids."
            )
    return []


def _places(ids: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[int]]:
    found = defaultdict(list)
    for place, name in enumerate(ids):
        if any(name):
            found[name].append(place)
    return found


def _join(path: Path, rows: Sequence[Row], on: Sequence[Pair]) -> list[list[int]]:
    left = list(zip(*(pair.left for pair in on), strict=True))
    right = list(zip(*(pair.right for pair in on), strict=True))
    if left == right:
        return [[place] for place in range(len(rows))]
    listed, given = _places(left), _places(right)
    found: list[list[int]] = [[] for _ in rows]
    for name, places in listed.items():
        first, there = rows[places[0]], given.get(name, [])
        same = all((rows[p].cells, rows[p].others) == (first.cells, first.others) for p in places)
        if len(places) == 1 or not there:
            found[places[0]] = there
        elif same and len(places) == len(there):
            for place, row in zip(places, there, strict=True):
                found[place] = [row]
        else:
            raise InputError(
                f"The manifest has {len(places)} rows with the {on[0].listed.name} "
                f"{on[0].listed.cells[places[0]]!r} and {path} has {len(there)}, and nothing says "
                "which goes with which. Add a column to both that names each scan."
            )
    return found


def _disagreements(pairs: Sequence[tuple[str, str]]) -> list[int]:
    """Where two columns differ. They may be two codes for the same thing, as 0 and 1 are."""
    given = {place: pair for place, pair in enumerate(pairs) if all(pair)}
    counts = Counter(given.values())
    common = {left for left, _ in counts} & {right for _, right in counts}
    meaning, taken = {name: name for name in common}, set(common)
    for (left, right), _ in counts.most_common():
        if left not in meaning and right not in taken:
            meaning[left] = right
            taken.add(right)
    return [place for place, (left, right) in given.items() if meaning.get(left) != right]


def _require_agreement(
    path: Path, rows: Sequence[Row], given: Sequence[Row], match: Match, pair: Pair
) -> None:
    both = [(place, row) for place, found in enumerate(match.rows) for row in found]
    wrong = [both[i] for i in _disagreements([(pair.left[a], pair.right[b]) for a, b in both])]
    if wrong:
        lines = (
            f"row {given[b].number} has {pair.given.cells[b]!r}, but the manifest's row "
            f"{rows[a].number} has {pair.listed.cells[a]!r}"
            for a, b in wrong
        )
        order = "" if match.on else " If their order differs, give both an id column."
        raise InputError(
            f"{path} and the manifest disagree on the {pair.listed.name} of {len(wrong)} rows:"
            f"{listing(lines, 5)}\nCorrect them, or remove the column from one file.{order}"
        )


def _label_pair(listed: Column, given: Column) -> Pair:
    keys = {cell: class_key(class_name(cell)) for cell in {*listed.cells, *given.cells}}
    left, right = ([keys[cell] for cell in side.cells] for side in (listed, given))
    return Pair(listed, given, left, right)


def match_rows(path: Path, rows: Sequence[Row], given: Sequence[Row]) -> Match:
    """Which of the rows `given` in the features at `path` go with each of the manifest's `rows`."""
    left, right = _columns(rows), _columns(given)
    ids = _id_pairs(path, left, right)
    shared = [_pair(left[name], right[name]) for name in left if name in right and name != "label"]
    # Columns such as a visit or a hospital, with the same values in both tables.
    alike = [p for p in shared if set(p.left) == set(p.right) and p.counting < 2]
    alike = [pair for pair in alike if not ROW_NUMBER.fullmatch(key(pair.listed.name))]
    if ids:
        unique = [p for p in ids if _is_unique(p.left) and _is_unique(p.right)]
        on = unique[:1] or ids + [pair for pair in alike if pair not in ids]
        match = Match(_join(path, rows, on), on, ids)
    elif len(given) == len(rows):
        match = Match([[place] for place in range(len(rows))], [], [])
    else:
        raise InputError(
            f"{path} has {len(given)} rows of features, but the manifest has {len(rows)}. Give one "
            "for each, or give both files an id column."
        )
    if len(given) == len(rows) and len(used := {r for f in match.rows for r in f}) < len(given):
        stray, pair = min(set(range(len(given))) - used), match.on[0]
        raise InputError(
            f"{path}, row {given[stray].number} is of the {pair.given.name or 'id'} "
            f"{pair.given.cells[stray]!r}, which matches no row of the manifest, and some "
            "rows of the manifest have no features. Give both the same ids."
        )
    checked = [pair for pair in shared if pair.listed.name == "patient"]
    checked += ids if match.on else alike
    # PyRadiomics has a column Label, which is the mask's value.
    labels = set(right["label"].cells) if "label" in right else set()
    if "label" in left and (len(labels) > 1 or not all(map(is_number, labels))):
        checked.insert(0, _label_pair(left["label"], right["label"]))
    for pair in checked:
        _require_agreement(path, rows, given, match, pair)
    return match
