"""A table of region features, as DLCST is distributed: a row for each region of a patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.features.entries import NO_SCAN, require_features
from ctgcn.data.features.read import FeatureTable
from ctgcn.data.names import class_key, class_name, folded, key, known
from ctgcn.data.tables.manifest import PERSONAL_WORDS, Row
from ctgcn.data.tables.numbers import number
from ctgcn.errors import InputError

PLACE = ("roix", "roiy", "roiz")
REGION_COLUMNS = {"roi", "roiid", "region", "instance", *PLACE}
# With fewer rows for each patient, they are taken for repeated scans.
LEAST_REGIONS = 2


def looks_like_regions(rows: Sequence[Row]) -> bool:
    """Whether the rows have places, or the patients have several rows each."""
    if "patient" not in rows[0].cells:
        return False
    if set(PLACE) <= set(map(key, rows[0].others)):
        return True
    return len(rows) >= LEAST_REGIONS * len({row.cells["patient"] for row in rows})


def _places(features: FeatureTable) -> np.ndarray | None:
    names = {key(name): name for name in features.rows[0].others}
    if not set(PLACE) <= names.keys():
        return None
    places = np.array(
        [[number(row.others[names[axis]]) for axis in PLACE] for row in features.rows]
    )
    for at, axis in np.argwhere(~np.isfinite(places))[:1]:
        raise InputError(
            f"{features.path}, row {features.rows[at].number}: {names[PLACE[axis]]!r} is not a "
            "number. Give every region its place, or remove the three columns."
        )
    return places


def _require_one_value(features: FeatureTable, rows: Sequence[Row]) -> None:
    first = rows[0]
    for role in sorted(first.cells.keys() & {"label", "fold", "split", "vendor", "hospital"}):
        own = first.cells[role]
        for row in (row for row in rows if row.cells[role] != own):
            if class_key(class_name(row.cells[role])) != class_key(class_name(own)):
                raise InputError(
                    f"{features.path}, row {row.number}: patient {first.cells['patient']} has the "
                    f"{role} {row.cells[role]!r}, but {own!r} in row {first.number}. A patient "
                    f"with regions has one {role}. If each row is a scan, use graph_cv, or "
                    "regions=False in Python."
                )


def from_regions(name: str, features: FeatureTable) -> Cohort:
    """A cohort with an entry for each patient, wherever their rows lie."""
    require_features(features)
    places, members = _places(features), defaultdict(list)
    for index, row in enumerate(features.rows):
        if not (patient := known(row.cells["patient"])):
            raise InputError(
                f"{features.path}, row {row.number} has no patient. Fill it in on every row."
            )
        members[folded(patient)].append(index)
    entries = []
    for indices in members.values():
        first = features.rows[indices[0]]
        _require_one_value(features, [features.rows[index] for index in indices])
        personal = {
            name: cell for name, cell in first.others.items() if key(name) in PERSONAL_WORDS
        }
        # A slice shares the table's memory, where a list would copy it.
        together = indices[-1] - indices[0] == len(indices) - 1
        own = slice(indices[0], indices[-1] + 1) if together else indices
        entry = replace(first, others=personal).entry(
            known(first.cells["patient"]), NO_SCAN, features.values[own]
        )
        entries.append(entry if places is None else replace(entry, places=places[own]))
    return Cohort(name, tuple(entries), notes=features.notes(), feature_names=features.names)
