"""Says whose each scan is, and which scans a split must keep together."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ctgcn.data.cohorts.duplicates import equal_pairs
from ctgcn.data.names import key, loose_id, one_spelling

MOST_SCANS_OF_ONE = 50


def without_placeholders(ids: Sequence[str]) -> list[str]:
    """Blanks a header id that too many scans share to be one person's, whatever it spells."""
    counts, most = Counter(ids), min(max(len(ids) / 2, 4), MOST_SCANS_OF_ONE)
    return [name if counts[name] <= most else "" for name in ids]


def identify(
    scans: pd.DataFrame, duplicates: Sequence[tuple[int, int]]
) -> tuple[list[str], np.ndarray]:
    """Each scan's patient and group.

    The patient is the one that the manifest lists; else the header's id within its hospital;
    else the folder; else the scan itself. A group also joins those who only may be one person:
    keeping strangers in one fold costs nothing, and parting one person's scans leaks. So 7 and
    007 are two patients in one group.
    """
    sites = {key(name) for name in scans.hospital} - {""}
    in_classes = Counter(name for name, _ in set(zip(scans.folder, scans.label, strict=True)))
    names, links = [], list[tuple[Hashable, ...]]()
    unplaced = set(map(loose_id, scans.header_patient[scans.hospital == ""])) - {""}
    for scan in scans.itertuples():
        header = scan.header_patient
        if scan.listed_patient:
            names.append(scan.listed_patient)
        elif header:
            names.append(
                f"{scan.hospital}/{header}" if scan.hospital and len(sites) > 1 else header
            )
        elif scan.folder:
            names.append(
                f"{scan.label}/{scan.folder}" if in_classes[scan.folder] > 1 else scan.folder
            )
        else:
            names.append(scan.id)
        if scan.listed_patient:
            links.append(("", "", ""))
            continue
        header = loose_id(header)
        scoped = header and (header if header in unplaced else (key(scan.hospital), header))
        links.append((scoped, loose_id(scan.folder), scan.study))
    patients = one_spelling(names)
    pairs = [*duplicates, *equal_pairs(list(map(loose_id, patients)))]
    pairs += [pair for column in zip(*links, strict=True) for pair in equal_pairs(column)]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), (rows, columns)), shape=(len(scans), len(scans)))
    return patients, connected_components(graph, directed=False)[1]
