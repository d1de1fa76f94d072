"""A workdir's tables and JSON files. Each appears whole or not at all."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

# Text that a spreadsheet would run as a formula gets an apostrophe. Signed numbers are left alone.
FORMULA = r"'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]"
TEXT_COLUMNS = dict.fromkeys(
    ("id", "patient", "fold", "label", "predicted", "vendor", "hospital"), str
)


def write_text(path: Path, text: str) -> None:
    part = path.with_name(f".{path.name}.part")
    part.write_text(text, "utf-8", "backslashreplace", newline="")
    part.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_csv(path: Path, table: pd.DataFrame) -> None:
    safe = table.map(lambda c: f"'{c}" if isinstance(c, str) and re.match(FORMULA, c) else c)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=TEXT_COLUMNS, keep_default_na=False)
    return table.map(lambda c: c[1:] if isinstance(c, str) and re.match("'" + FORMULA, c) else c)
