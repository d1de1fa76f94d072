"""The report's figures. They use no pyplot, so they need no screen and leave no global state."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import confusion_matrix, roc_curve

COLOURS = {"cnn": "#0072b2", "gcn": "#d55e00", "metadata": "#7f7f7f"}
STAGES = {"vendor": "CNN, vendor pre-training", "cnn": "CNN, diagnosis", "gcn": "GCN"}
STYLE: Any = {
    "text.parse_math": False,  # a class named $x$ stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def style() -> Any:
    """Figures are made and saved inside this context."""
    return matplotlib.rc_context(STYLE)


def save(figure: Figure, path: Path, synthetic: bool) -> None:
    if synthetic:
        figure.suptitle("Synthetic phantom data", color="#8a4b00", fontsize=9)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=144, metadata={"Software": None})


def _panels(count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _short(name: str, width: int = 24) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def roc(predictions: pd.DataFrame, classes: Sequence[str], positive: str) -> Figure:
    """A curve for each method and seed; with more than two classes, a panel for each."""
    shown = [positive] if len(classes) == 2 else classes
    figure, panels = _panels(len(shown), (4.2, 4.2) if len(shown) == 1 else (3.2, 3.3))
    for axes, name in zip(panels, shown, strict=True):
        axes.plot([0, 1], [0, 1], ":", color="#bbbbbb")
        lines = {}
        for (method, _), rows in predictions.groupby(["method", "seed"]):
            x, y, _ = roc_curve(rows.label == name, rows[f"p_{name}"])
            (lines[method],) = axes.plot(x, y, color=COLOURS[method], linewidth=1.2)
        title = f"{_short(name)} against the rest"
        axes.set(title=title, xlabel="1 - specificity", ylabel="sensitivity", aspect=1)
        axes.legend(lines.values(), lines.keys(), loc="lower right")
    return figure


def confusion(predictions: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Scans per seed, shaded by their share of the true class."""
    methods, side = predictions.groupby("method"), min(2.4 + 0.35 * len(classes), 12)
    figure, panels = _panels(len(methods), (side, side))
    names = [_short(name, 14) for name in classes]
    for axes, (method, rows) in zip(panels, methods, strict=True):
        counts = confusion_matrix(rows.label, rows.predicted, labels=classes) / rows.seed.nunique()
        shares = counts / counts.sum(1, keepdims=True)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), number in np.ndenumerate(counts if len(classes) <= 20 else counts[:0]):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, f"{round(number, 1):g}", ha="center", va="center", color=colour)
        axes.set(title=method, xlabel="predicted", ylabel="true")
        axes.set_xticks(range(len(names)), names, rotation=0 if len(names) < 3 else 45)
        axes.set_yticks(range(len(names)), names)
    return figure


def training(losses: pd.DataFrame) -> Figure:
    """A line for each fold and seed."""
    stages = losses.groupby("stage", sort=False)
    figure, panels = _panels(len(stages), (3.2, 2.7))
    for axes, (stage, rows) in zip(panels, stages, strict=True):
        marker = "." if rows.epoch.max() < 30 else ""
        for _, curve in rows.groupby(["seed", "fold"]):
            colour = COLOURS.get(stage, "#009e73")
            axes.plot(
                curve.epoch, curve.loss, marker=marker, color=colour, alpha=0.6, linewidth=0.8
            )
        axes.set(title=STAGES[stage], xlabel="epoch", ylabel="training loss")
        axes.set_ylim(0, 1.08 * rows.loss.max())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def contact_sheet(volumes: Sequence[np.ndarray], titles: Sequence[str]) -> Figure:
    """Each input's middle axial slice over its middle coronal one, as a radiologist views them."""
    across, wide, tall = 8, 1.06, 1.78
    width, height = across * wide, ceil(len(volumes) / across) * tall + 0.25
    figure = Figure((1.2 * width, 1.2 * height))
    axes = figure.add_axes((0, 0, 1, 1))  # one for all: an axes for each takes ten times as long
    for number, (volume, title) in enumerate(zip(volumes, titles, strict=True)):
        _, y, z = volume.shape
        left, top = number % across * wide, -(number // across) * tall - 0.45
        for view, high, low in ((volume[:, :, z // 2], 0, 1), (volume[:, y // 2], 1.03, 1.53)):
            extent = (left, left + 1, top - low, top - high)
            axes.imshow(view[::-1, ::-1].T, cmap="gray", vmin=-2, vmax=2.5, extent=extent)
        axes.text(left + 0.5, top + 0.04, _short(title, 20), ha="center", fontsize=8)
    axes.set(xlim=(0, width), ylim=(-height, 0))
    axes.set_axis_off()
    return figure


def screening(screened: Sequence[Mapping[str, Any]]) -> Figure:
    shown = screened[:25]
    figure, (axes,) = _panels(1, (6, 1 + 0.24 * len(shown)))
    axes.barh(
        range(len(shown)), [row["auc"] - 0.5 for row in shown], left=0.5, color=COLOURS["cnn"]
    )
    axes.set_yticks(range(len(shown)), [_short(row["column"]) for row in shown])
    axes.axvline(0.5, color="black", linewidth=0.8)
    axes.set(xlim=(min(0.4, shown[-1]["auc"]), 1), xlabel="held-out AUC of the column alone")
    axes.invert_yaxis()
    return figure
