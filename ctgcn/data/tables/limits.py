"""How large a table may be. A small compressed file can unpack to any size."""

from pathlib import Path
from typing import NamedTuple

from ctgcn.errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str

    def require(self, path: Path, found: float, mend: str = "") -> None:
        if found > self.most:
            raise InputError(
                f"{path} is over the limit of {self.most:,} {self.unit}. "
                + (mend or "Check that it is the right file, or give a part of it.")
            )


MB = 2**20
TEXT_SIZE = Limit(1024, "MB for a table, unpacked")
WORKBOOK_SIZE = Limit(500, "MB for a workbook, unpacked")
LINE_SIZE = Limit(32, "MB for one row")
ROWS = Limit(2**20, "rows for a table")  # as in a spreadsheet
SCANS = Limit(500_000, "scans for a cohort")
COLUMNS = Limit(2**20, "columns for a table")
CELLS = Limit(2**27, "cells for a table")
TEXT_CELLS = Limit(2**24, "cells that are not features")
ARRAY_VALUES = Limit(2**30, "values for an array")
# The header is looked for in this many rows.
TOP_ROWS = 51
