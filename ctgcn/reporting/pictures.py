"""Sheets of pictures of scans. All lie in one axes: an axes for each takes ten times as long."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from ctgcn.data.cohorts.prepare import middle_slice
from ctgcn.reporting.canvas import short

GAP = 0.05


def sheet(
    columns: Sequence[Sequence[np.ndarray]], titles: Sequence[str], side: float, across: int
) -> Figure:
    """Each item's pictures under its title, the first square and the others half as high.

    A picture runs from 0 to 1. One of two layers is a grey one with a heat map over it.
    """
    across, heading = min(across, len(columns)), 0.16 / side * (1 + titles[0].count("\n")) + GAP
    tall = heading + (1 + GAP) + (0.5 + GAP) * (len(columns[0]) - 1)
    width, height = across * (1 + GAP), ceil(len(columns) / across) * tall + 0.25 / side
    figure = Figure((side * width, side * height))
    axes = figure.add_axes((0, 0, 1, 1))
    for number, (pictures, title) in enumerate(zip(columns, titles, strict=True)):
        left, top = number % across * (1 + GAP), -(number // across) * tall - heading - 0.25 / side
        lines = "\n".join(short(line, int(16 * side)) for line in title.splitlines())
        axes.text(left + 0.5, top + 0.03, lines, ha="center", va="bottom", fontsize=8)
        for place, picture in enumerate(pictures):
            grey, *heat = picture.astype(np.float32).reshape(-1, *picture.shape[-2:])
            extent = (left, left + 1, top - (0.5 if place else 1), top)
            axes.imshow(grey, cmap="gray", vmin=0, vmax=1, extent=extent)
            for layer in heat:
                axes.imshow(
                    layer,
                    cmap="autumn",
                    vmin=0,
                    vmax=1,
                    alpha=0.7 * layer.clip(0, 1) ** 1.5,
                    extent=extent,
                )
            top = extent[2] - GAP
    axes.set(xlim=(0, width), ylim=(-height, 0))
    axes.set_axis_off()
    return figure


def contact_sheet(volumes: Sequence[np.ndarray], titles: Sequence[str], flat: bool) -> Figure:
    """Each volume's middle axial slice over its middle coronal one."""
    if flat:
        return sheet([[image[..., 0]] for image in volumes], titles, 1.25, 8)
    return sheet(
        [[middle_slice(v), middle_slice(v.swapaxes(1, 2))] for v in volumes], titles, 1.25, 8
    )
