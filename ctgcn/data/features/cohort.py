"""Tells a table of features or of regions from a manifest of scans, and makes it a cohort."""

import os
from collections.abc import Mapping
from dataclasses import replace

from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.features.entries import SHEET_COLUMNS, from_one_table
from ctgcn.data.features.read import FeatureOptions, feature_places, read_features
from ctgcn.data.features.regions import (
    LEAST_REGIONS,
    REGION_COLUMNS,
    from_regions,
    looks_like_regions,
)
from ctgcn.data.names import known
from ctgcn.data.tables.manifest import PERSONAL_WORDS, SCAN
from ctgcn.data.tables.table import Table

# No label sheet is larger than this.
SHEET_BYTES = 20 * 2**20
# Columns of numbers that make a table one of features: without scans beside it, and with scans
# that it does not name.
FEW_FEATURES, SOME_FEATURES = 2, 5


def count_features(table: Table, named: Mapping[str, str]) -> int:
    """The columns of numbers that are no manifest's own."""
    places = feature_places(table, FeatureOptions(named, text=PERSONAL_WORDS))
    return sum(any(map(known, table.sample[place])) for place in places)


def holds_features(
    table: Table, roles: Mapping[str, int], named: Mapping[str, str], regions: bool | None
) -> bool:
    """Whether the table alone shows that it holds features, and does not list scans."""
    if "path" in roles:  # PyRadiomics keeps each image's path beside its features
        paths = (
            table.path.parent / cell.replace("\\", "/") for cell in table.sample[roles["path"]]
        )
        wide = regions is None and len(table.header) > SHEET_COLUMNS
        return (
            wide
            and count_features(table, named) > SHEET_COLUMNS
            and not any(map(os.path.exists, paths))
        )
    count, by_patient = (
        count_features(table, named),
        "accession" not in roles and "patient" in roles,
    )
    if regions and by_patient:
        return True
    if count > SHEET_COLUMNS or (count and table.path.stat().st_size > SHEET_BYTES):
        return True
    if not roles.keys() & SCAN:
        return count >= FEW_FEATURES
    if regions is None and by_patient and count:
        patients = [cell for _, (cell,) in table.columns([roles["patient"]])]
        return len(patients) >= LEAST_REGIONS * len(set(patients))
    return False


def from_table(
    name: str, table: Table, roles: Mapping[str, int], options: FeatureOptions, regions: bool | None
) -> Cohort:
    """The cohort of a table with a row for each scan or, if `regions`, for each region."""
    may_be_regions = "patient" in roles and "path" not in roles and regions is not False
    text = PERSONAL_WORDS | (REGION_COLUMNS if may_be_regions else set())
    features = read_features(table, roles, replace(options, text=text))
    if may_be_regions and (regions or looks_like_regions(features.rows)):
        return from_regions(name, features)
    return from_one_table(name, features, options.named)
