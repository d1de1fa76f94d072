"""Reads the rows of an XLSX workbook, one at a time."""

import io
import re
import shutil
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ctgcn.data.tables import limits
from ctgcn.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
# Strict Open XML has the usual elements under other namespaces, which openpyxl does not know.
STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
TRANSITIONAL = rb"http://schemas.openxmlformats.org/\1/2006/"
# How far beyond the first rows' last value a cell is still looked at. Formatting alone can
# stretch every row to 16,384 columns.
SPARE_COLUMNS = 10
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, SyntaxError, TypeError)


def _transitional(archive: zipfile.ZipFile) -> io.BytesIO:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in archive.namelist():
            with archive.open(name) as source, copy.open(name, "w") as target:
                # A part declares its namespaces at its start.
                target.write(STRICT.sub(TRANSITIONAL, source.read(limits.MB)))
                shutil.copyfileobj(source, target)
    return content


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl  # slow to load

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.WORKBOOK_SIZE.require(path, size / limits.MB, "Save it as CSV.")
            source = _transitional(archive) if STRICT.search(archive.read("_rels/.rels")) else path
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, not of values
            book = openpyxl.load_workbook(source, read_only=True, data_only=True)
        with closing(book):
            yield book
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged, has a password, or is not an XLSX workbook. Save it again, or "
            "as CSV."
        ) from error


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: the number 7 formatted as 000 is the id 007."""
    if cell.value is None:
        return ""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}d}"
    return str(cell.value).strip()


def _cells(sheet: Any, width: int | None) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers record too small a range
    previous, cells = None, list[str]()
    for row in sheet.iter_rows(max_col=width):
        if row is not previous:  # the rows that a file leaves out are all one object
            previous, cells = row, list(map(_shown, row))
            cells = cells if any(cells) else []
        yield cells


def top_rows(path: Path) -> dict[str, list[list[str]]]:
    """The first rows of each sheet that is not hidden, as wide as the widest of them."""
    found = {}
    with _opened(path) as book:
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            top = list(islice(_cells(sheet, None), limits.TOP_ROWS))
            width = max((n for row in top for n, cell in enumerate(row, 1) if cell), default=0)
            found[sheet.title] = [(row + [""] * width)[:width] for row in top]
    if not found:
        raise InputError(f"{path} has no sheet with cells. Save it again, or as CSV.")
    return found


def rows(path: Path, sheet: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and its trimmed cells."""
    filled = 0
    with _opened(path) as book:
        for number, cells in enumerate(_cells(book[sheet], width + SPARE_COLUMNS), 1):
            filled += len(cells)
            limits.ROWS.require(path, number)
            limits.CELLS.require(path, filled)
            yield number, cells
