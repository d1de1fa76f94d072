"""The settings and the data that both sides of a job are given."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ctgcn.recipes import networks, population
from ctgcn.recipes.config import VOLUME_BACKBONES, Config

# Those of `covid_cv --recipe=paper`, whose own module needs the libraries that read scans.
PAPER = {
    **population.PAPER_GRAPH,
    **networks.PLAIN,
    "backbone": "cnn3d",
    "widths": networks.PAPER_WIDTHS,
    "shape": (64, 64, 32),
    "batch_size": 16,
    "learning_rate": 5e-4,
}
# What the default recipe has otherwise, on whole chests. Each view of a scan is timed alone.
COMPACT: dict[str, Any] = {
    "backbone": "compact3d",
    "widths": (16, 32, 64, 128),
    "learning_rate": 1e-3,
}
CONFIG = Config(recipe="paper").with_defaults(PAPER)
CLUSTERS = (330, 190, 120, 80, 50, 29)  # 799 nodes, as in the paper


def configured(**settings: Any) -> Config:
    if (backbone := settings.get("backbone", "cnn3d")) in VOLUME_BACKBONES or ":" in backbone:
        return replace(CONFIG, **settings)
    from ctgcn.recipes.images import XRAY

    return XRAY.resolve(Config(recipe="paper", **settings))


def stacks(scans: int) -> np.ndarray:
    """Each scan's 16 slices, as the encoder gets them."""
    return np.random.default_rng(0).integers(1, 256, (scans, 16, 224, 224), np.uint8)


def noise(shape: list[int], scans: int) -> tuple[np.ndarray, np.ndarray]:
    """Two sizes give grey images."""
    volumes = np.random.default_rng(0).standard_normal((scans, *[*shape, 1][:3]), np.float32)
    return volumes, np.arange(scans, dtype=np.int32) % 2


class Cohort(NamedTuple):
    """What the graph stage starts from."""

    features: np.ndarray
    scores: np.ndarray
    label: np.ndarray
    cluster: np.ndarray
    hospital: np.ndarray

    def target(self, fit: int) -> np.ndarray:
        """Five folds for each seed."""
        fold = np.random.default_rng(fit // 5).permutation(len(self.label)) % 5
        return np.where(fold == fit % 5, -1, self.label).astype(np.int32)

    def selected(self, fit: int) -> np.ndarray:
        """Both sides get ctgcn's elimination, which is far quicker than scikit-learn's."""
        from ctgcn.models.classical.selection import select

        return select(self.features, self.target(fit), CONFIG.selected_features).apply(
            self.features
        )


def graph() -> Cohort:
    rng, count = np.random.default_rng(0), sum(CLUSTERS)
    x = rng.standard_normal((count, CONFIG.widths[-1]), np.float32)
    p = 1 / (1 + np.exp(-x[:, 0]))
    cluster = np.repeat(np.arange(len(CLUSTERS)), CLUSTERS)
    label = (rng.random(count) < p).astype(np.int32)
    return Cohort(x, np.stack([1 - p, p], 1), label, cluster, rng.integers(0, 8, count, np.int32))


def bags(epochs: int) -> tuple[np.ndarray, np.ndarray, Config]:
    """The paper's size: 600 patients, of whom 400 are trained on."""
    from ctgcn.recipes.copd import COPD

    x = np.random.default_rng(0).standard_normal((600, 50, 320), np.float32)
    target = np.where(np.arange(600) < 400, np.arange(600, dtype=np.int32) % 2, -1)
    return x, target, COPD.resolve(Config(recipe="paper", gcn_epochs=epochs))
