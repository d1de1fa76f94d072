"""A table as people save them: text with any usual separator, or a workbook."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from ctgcn.data.tables import limits, text, workbook
from ctgcn.errors import InputError

Line = tuple[int, list[str]]  # a row's number as a spreadsheet shows it, and its cells
# How much a row looks like the header.
Fit = Callable[[Sequence[str]], int]
# What a column holds is judged from its first rows: fewer of them in a wide table.
SAMPLE_ROWS, SAMPLE_CELLS = 200, 200_000


@dataclass(frozen=True)
class Table:
    """A header. The rows stay in the file, and are read anew each time they are asked for."""

    path: Path
    header: list[str]
    header_row: int
    lines: Callable[[], Iterator[Line]]

    def rows(self, least_cells: int = 0) -> Iterator[Line]:
        """The rows under the header, without blank ones, and padded to the header's length."""
        width = len(self.header)
        named = any(re.search(r"[^\d\s.,eE+-]", cell) for cell in self.header)
        for number, cells in self.lines():
            if number <= self.header_row or not any(cells):
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.path}, row {number} has more cells than the header has names. "
                    "Name every column, and quote text that holds the separator."
                )
            if len(cells) < least_cells:
                raise InputError(
                    f"{self.path}, row {number} has {len(cells)} cells, but the header has "
                    f"{width}. Is the file cut short? An empty cell needs its separator too."
                )
            cells = cells[:width] + [""] * (width - len(cells))
            if cells != self.header or not named:  # tables pasted together repeat the header
                yield number, cells

    @cached_property
    def sample(self) -> list[tuple[str, ...]]:
        """The first cells of each column. Empty if there are no rows."""
        count = min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(self.header), 5))
        return list(zip(*(cells for _, cells in islice(self.rows(), count)), strict=True))

    def columns(self, places: Sequence[int]) -> Iterator[Line]:
        """The rows, with the cells at `places` alone."""
        for count, (number, cells) in enumerate(self.rows(), 1):
            limits.TEXT_CELLS.require(self.path, count * len(places))
            yield number, [cells[place] for place in places]


def read_table(path: Path, fit: Fit, share: float = 1) -> Table:
    """Finds the sheet or the separator, and the header, by how well `fit` likes a row.

    The header is the first row that reaches `share` of the best fit. Rows above it are titles.
    """
    if is_workbook := path.suffix.lower() in workbook.SUFFIXES:
        tops = workbook.top_rows(path)
    else:
        text.require_small(path)
        encoding = text.encoding_of(path)
        tops = text.top_rows(path, encoding)
    fits = {name: [fit(row) if any(row) else -1 for row in top] for name, top in tops.items()}
    best = max(max(scores, default=-1) for scores in fits.values())
    if best < 0:
        raise InputError(f"{path} is empty in its first {limits.TOP_ROWS} rows.")
    chosen, *rivals = (name for name in tops if best in fits[name])
    if is_workbook and rivals and best:
        sheets = ", ".join([chosen, *rivals])
        raise InputError(f"{path} has a table on several sheets ({sheets}). Keep one.")
    place = next(place for place, score in enumerate(fits[chosen]) if score >= share * best)
    header, *below = tops[chosen][place:]
    if is_workbook:
        return Table(path, header, place + 1, partial(workbook.rows, path, chosen, len(header)))
    lines = partial(text.rows, path, encoding, chosen)
    # R's write.table has no name, not even an empty one, above its column of row numbers.
    starts = [(row[0], len(row)) for row in below[:3] if row]
    if starts == [(number, len(header) + 1) for number in "123"]:
        header = ["", *header]
    return Table(path, header, place + 1, lines)
