"""What is known of each scan beside its pixels and its label, as columns of text."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.names import folded, key, known
from ctgcn.data.tables.manifest import PERSONAL, SYNONYMS
from ctgcn.data.tables.numbers import is_number, number
from ctgcn.errors import InputError

SEXES = {"m": "male", "man": "male", "f": "female", "w": "female", "woman": "female"}
AGE = re.compile(r"(\d+(?:[.,]\d*)?) ?(?:\+|([ymwd])[a-z]*)?")
PER_YEAR = {"m": 12, "w": 52, "d": 365}
AGE_BANDS = {"0-17": 18, "18-39": 40, "40-59": 60, "60-79": 80, "80 and over": np.inf}


def _years(text: str) -> str:
    """An age as it is typed, or as DICOM has it: 045Y, 006M."""
    if not (found := AGE.fullmatch(folded(text))):
        return f"{number(text):g}" if is_number(text) else known(text)
    return f"{float(found[1].replace(',', '.')) / PER_YEAR.get(found[2], 1):g}"


def _sex(text: str) -> str:
    return SEXES.get(folded(text), folded(known(text)))


def real_spacing(table: pd.DataFrame) -> np.ndarray:
    """(scans, 3) in millimetres; NaN for a scan whose file gives no spacing."""
    return np.where(table.has_spacing.to_numpy(bool)[:, None], list(table.spacing), np.nan)


def _acquired(table: pd.DataFrame) -> pd.DataFrame:
    found = table[["vendor", "hospital"]].join(pd.DataFrame(list(table.acquisition), table.index))
    if "spacing" not in table:
        return found
    shape, spacing = np.array(list(table["shape"])), real_spacing(table)
    extent = (shape * spacing).round(1)
    return found.assign(
        format=table.format,
        value_scale=table.value_scale,
        hounsfield=table.hounsfield,
        slices=shape[:, 2],
        pixel_spacing=spacing[:, 0],
        slice_spacing=spacing[:, 2],
        **{f"extent_{axis}": extent[:, i] for i, axis in enumerate("xyz")},
    )


def acquisition_fields(cases: Cases) -> list[str]:
    """The columns that say where and how a scan was made."""
    return [name for name in _acquired(cases.table) if name not in PERSONAL]


def known_columns(cases: Cases) -> pd.DataFrame:
    """From the headers, the geometry and the manifest. Sex and age get one name and spelling."""
    found = _acquired(cases.table).astype(object).fillna("").map(str)
    listed = pd.DataFrame([dict(entry.columns) for entry in cases.entries], cases.table.index)
    for (name, words), spell in zip(PERSONAL.items(), (_sex, _years), strict=True):
        if name in found:
            found[name] = found[name].map(spell)
        if own := next((column for column in listed if key(column) in words), None):
            given = listed.pop(own).map(spell)
            found[name] = given.where(given != "", found.get(name, ""))
    return found.join(listed.rename(columns={name: f"{name} (manifest)" for name in found}))


def with_features(columns: pd.DataFrame, cases: Cases, names: Sequence[str]) -> pd.DataFrame:
    """Adds the features that a setting names as columns. A name may have a tolerance: bmi:2."""
    wanted = {key(name.partition(":")[0]) for name in names}
    added = {
        name: [f"{np.asarray(e.values)[place]:.12g}".replace("nan", "") for e in cases.entries]
        for place, name in enumerate(() if cases.cohort.of_regions else cases.cohort.feature_names)
        if key(name) in wanted and not find_column(columns, name)
    }
    return columns.assign(**added)


def find_column(columns: pd.DataFrame, name: str) -> str | None:
    """The column that a user means by `name`."""
    words = {role: SYNONYMS[role].split() for role in ("vendor", "hospital")} | PERSONAL
    usual = next((role for role, synonyms in words.items() if key(name) in synonyms), name)
    by_key = {key(column): column for column in columns}
    tried = (key(f"{name} (manifest)"), key(name), key(usual))
    return next((by_key[spelling] for spelling in tried if spelling in by_key), None)


def varies(cells: pd.Series) -> bool:
    """Whether a column is not the same, or unknown, throughout."""
    return len(set(map(known, set(cells)))) > 1


def require_columns(columns: pd.DataFrame, names: Sequence[str], flag: str) -> list[str]:
    found = [find_column(columns, name) for name in names]
    if None in found:
        raise InputError(
            f"--{flag}: there is no column {names[found.index(None)]!r}. "
            f"There are: {', '.join(columns)[:400]}."
        )
    return list(filter(None, found))


def strata(columns: pd.DataFrame) -> pd.DataFrame:
    """The groups that results are broken down by. Ages appear in bands only."""
    found = columns.reindex(columns=["vendor", "hospital", *PERSONAL], fill_value="")
    years = pd.to_numeric(found.age, errors="coerce")
    bands = pd.cut(years, [0, *AGE_BANDS.values()], right=False, labels=list(AGE_BANDS))
    ranges = found.age.where(
        found.age.str.fullmatch(r"[<>]?=? ?\d{1,3}( ?[-\u2013] ?\d{1,3})?"), ""
    )
    return found.assign(age=bands.astype(object).where(bands.notna(), ranges))
