"""A workdir's tables and JSON files. Each appears whole or not at all."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# Text that a spreadsheet would run as a formula gets an apostrophe. Signed numbers are left alone.
FORMULA = r"'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]"
TEXT_COLUMNS = dict.fromkeys(
    ("id", "patient", "fold", "label", "predicted", "vendor", "hospital", "cluster"), str
)


def write_text(path: Path, text: str) -> None:
    part = path.with_name(f".{path.name}.part")
    part.write_text(text, "utf-8", "backslashreplace", newline="")
    part.replace(path)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def _on_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    changed = table.copy()
    for place, kind in enumerate(table.dtypes):
        if kind.kind == "O":
            column = table.iloc[:, place]
            changed.isetitem(place, column.map({value: cell(value) for value in set(column)}))
    return changed.rename(columns=cell)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    safe = _on_text(table, lambda text: f"'{text}" if re.match(FORMULA, text) else text)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=TEXT_COLUMNS, keep_default_na=False)
    return _on_text(table, lambda text: text[1:] if re.match("'" + FORMULA, text) else text)


def write_pictures(workdir: Path, name: str, by_number: Mapping[int, np.ndarray]) -> None:
    (workdir / "pictures").mkdir(exist_ok=True)
    arrays: Any = {str(number): picture.astype(np.float16) for number, picture in by_number.items()}
    np.savez(workdir / "pictures" / f"{name}.npz", **arrays)


def read_pictures(workdir: Path, name: str) -> dict[int, np.ndarray]:
    if not (path := workdir / "pictures" / f"{name}.npz").exists():
        return {}
    with np.load(path) as saved:
        return {int(number): picture for number, picture in saved.items()}
