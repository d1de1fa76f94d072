"""Which regions drove a call: as a table, and drawn on the lung."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cases import Cases
from ctgcn.imaging.regions import on_lungs
from ctgcn.pipelines import saliency
from ctgcn.pipelines.region_stage import Bags
from ctgcn.reporting import store


def save_regions(
    workdir: Path,
    cases: Cases,
    bags: Bags,
    ill: np.ndarray,
    scored: np.ndarray,
    drawn: Sequence[int],
    size: int,
) -> None:
    """regions.csv for the `scored` scans, and maps of those `drawn`. `ill` has the scores."""
    owner, starts = (
        np.repeat(np.arange(len(bags.sizes)), bags.sizes),
        np.cumsum(bags.sizes) - bags.sizes,
    )
    table = pd.DataFrame(
        {
            "id": cases.table.id.to_numpy()[owner],
            "roi": np.arange(len(ill)) - starts[owner] + 1,
            "p_positive": ill,
        }
    )
    if bags.places is not None:
        table[["roi_x", "roi_y", "roi_z"]] = bags.places.round(2)
    if bags.records is not None:
        table["emphysema_index"] = bags.records["index"]
    store.write_csv(workdir / "regions.csv", table[scored[owner]])
    if bags.records is None:
        return
    pictures = {}
    for row in drawn:
        scan, own, number = cases.scan(row), owner == row, cases.table.number[row]
        values = on_lungs(scan, bags.records["centre"][own], list(ill[own]), size)
        pictures[number] = saliency.save_map(workdir, number, scan, values, coronal=True)
    store.write_pictures(workdir, "regions", pictures)
