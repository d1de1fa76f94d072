"""Reads a table as people save them: CSV with any usual separator, TSV or XLSX."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from ctgcn.errors import InputError

MOST_BYTES = 200 * 2**20
MOST_FEATURE_BYTES = 2**30
TITLE_ROWS = 50
Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Fit = Callable[[Sequence[str]], int]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    header_row: int


def _require_small(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20} MB for a table.")


def _text_rows(path: Path, fit: Fit, limit: int) -> list[Row]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as stream:
            content = stream.read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from error
    _require_small(path, len(content), limit)
    decoded = charset_normalizer.from_bytes(
        content, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    text = "\0" if decoded is None else str(decoded).lstrip("\ufeff")
    if "\0" in text:
        raise InputError(f"{path} is not a table. Save it as CSV (UTF-8), TSV or XLSX.")
    lines = io.StringIO(text, newline="").readlines()
    top = lines[: TITLE_ROWS + 1]

    def best_fit(separator: str) -> int:
        cells = ([cell.strip('" \r\n') for cell in line.split(separator)] for line in top)
        return max(map(fit, cells), default=0)

    separator = max(",;\t|", key=best_fit)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    try:
        rows.extend(enumerate(reader, 1))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {len(rows) + 1}: a quotation mark is astray ({error})."
        ) from error
    return rows


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: the number 7 formatted as 000 is the id 007."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}d}"
    return "" if cell.value is None else str(cell.value)


def _sheet_rows(path: Path, fit: Fit, limit: int) -> list[Row]:
    import openpyxl  # slow to load

    try:
        with zipfile.ZipFile(path) as archive:
            _require_small(path, sum(member.file_size for member in archive.infolist()), limit)
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not an XLSX workbook. Save it again, or as CSV.") from error
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers record too small a range
        sheets[sheet.title] = [(n, list(map(_shown, row))) for n, row in enumerate(sheet.rows, 1)]
    book.close()
    fits = {name: _header_row(rows, fit)[1] for name, rows in sheets.items()}
    best = [name for name in sheets if fits[name] == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise InputError(f"{path} has a table on several sheets ({', '.join(best)}). Keep one.")
    return sheets[best[0]]


def _header_row(rows: list[Row], fit: Fit) -> tuple[int, int]:
    """The place of the row that looks most like the header, and how well it fits."""
    top = [
        (fit(cells), any(cells), -place) for place, (_, cells) in enumerate(rows[: TITLE_ROWS + 1])
    ]
    score, _, place = max(top, default=(0, False, 0))
    return -place, score


def read_table(path: Path, fit: Fit, limit: int = MOST_BYTES) -> Table:
    """The header and the rows under it, trimmed, without blank rows, and all of one length.

    `fit` says how much a row looks like the header, which is how title rows are passed over.
    """
    _require_small(path, path.stat().st_size, limit)
    read = _sheet_rows if path.suffix.lower() in (".xlsx", ".xlsm") else _text_rows
    rows = read(path, fit, limit)
    rows = [(number, [cell.strip() for cell in cells]) for number, cells in rows]
    rows = [row for row in rows[_header_row(rows, fit)[0] :] if any(row[1])]
    if not rows:
        raise InputError(f"{path} is empty.")
    header, body = rows[0][1], []
    named = any(re.search(r"[^\d\s.,eE+-]", cell) for cell in header)
    for number, cells in rows[1:]:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number} has more cells than the header has names. "
                "Name every column, and quote text that holds the separator."
            )
        if cells != header or not named:  # tables pasted together repeat it
            body.append((number, (cells + [""] * len(header))[: len(header)]))
    return Table(header, body, rows[0][0])
