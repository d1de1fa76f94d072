"""Where in a new scan the image networks look."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from ctgcn.imaging.inputs import Volumes
from ctgcn.imaging.view import on_scan
from ctgcn.methods.classical import Linear
from ctgcn.reporting import store
from ctgcn.study.ensemble import Ensemble
from ctgcn.study.explain.maps import save_flat_map, save_map
from ctgcn.study.explain.region_maps import save_regions

# Of the input's longest side.
SMOOTHING = 1 / 48


def _toward(ensemble: Ensemble, name: str, called: int) -> np.ndarray | None:
    """The called class against the others: as weights on the logits, or on frozen features."""
    (network, _), *heads = ensemble.parts(name)
    contrast = np.eye(len(ensemble.model.classes))[called] - 1 / len(ensemble.model.classes)
    if network.per_fold:
        return contrast
    if not heads or not isinstance(head := heads[0][0], Linear):
        return None
    return np.mean([head.model(fit).slopes() @ contrast for fit in ensemble.fits(*heads[0])], 0)


def _save_gradients(
    ensemble: Ensemble, name: str, calls: pd.Series, drawn: Sequence[int], workdir: Path
) -> None:
    """Each map is the size of the predicted class's gradient, averaged over the ensemble."""
    inputs, (network, checkpoint), pictures = ensemble.inputs(name), ensemble.parts(name)[0], {}
    cases, given = ensemble.cases[inputs], (ensemble.data(name), ensemble.fits(network, checkpoint))
    for row in drawn:
        toward = _toward(ensemble, name, ensemble.model.classes.index(calls[row]))
        values = network.saliency(*given, ensemble.runtime, row, toward)
        values = values if isinstance(inputs, Volumes) else values.sum(-1)
        values = ndimage.gaussian_filter(values, max(1, SMOOTHING * max(values.shape)))
        values /= max(values.max(), 1e-30)
        scan, number = cases.scan(row), cases.table.number[row]
        if isinstance(inputs, Volumes):
            pictures[number] = save_map(workdir, number, scan, on_scan(values, scan, inputs.lungs))
        else:
            pictures[number] = save_flat_map(workdir, number, scan, values)
    store.write_pictures(workdir, "saliency", pictures)


def explain(
    ensemble: Ensemble, tables: Mapping[str, pd.DataFrame], drawn: Sequence[int], workdir: Path
) -> int:
    """Saves the maps of the first method that has any. Returns how many there are."""
    for name, rows in tables.items():
        inputs, (first, _) = ensemble.inputs(name), ensemble.parts(name)[0]
        if (regions := ensemble.mean(name).regions) is not None:
            cases, bags = ensemble.cases[inputs], ensemble.data(name).inputs
            save_regions(
                workdir, cases, inputs, bags, regions, cases.table.index.isin(rows.index), drawn
            )
            return len(drawn) if inputs else 0
        if (
            drawn
            and inputs
            and hasattr(first, "saliency")
            and _toward(ensemble, name, 0) is not None
        ):
            _save_gradients(ensemble, name, rows.predicted, drawn, workdir)
            return len(drawn)
    return 0
