"""The population graph of Liang et al. 2021, Eq. 1 to 6, in any layout."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float

from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.layout import EdgeValues, Layout

KERNELS = ("features", "scores")
AGE_YEARS = 2.0


class Nodes(NamedTuple):
    """What a graph is made from. Each array has a row for each scan.

    Attributes:
        features: (nodes, features), after the reduction.
        scores: (nodes, classes), the first model's probabilities.
        labels: class numbers; -1 where a label is held out, or hidden in this epoch.
        columns: by the table's column name, numbers or codes of categories, as floats. NaN is
            unknown. Codes count the categories in sorted order.
    """

    features: Any
    scores: Any
    labels: Any
    columns: Mapping[str, Any]


def unit_rows(features: Any) -> Any:
    """Rows whose dot products are correlations. One of equal values correlates with nothing."""
    centred = features - features.mean(-1, keepdims=True)
    length = (centred**2).sum(-1, keepdims=True) ** 0.5
    return centred * (length > 1e-6) / length.clip(1e-6)


def distances(
    layout: Layout, features: Float[Array, "nodes features"], scores: Float[Array, "nodes classes"]
) -> list[EdgeValues]:
    """Correlation distance (Eq. 4) and score difference (Eq. 5), from arrays in layout order.

    The score difference is half the L1 distance between probability vectors: with two classes,
    that of either probability.
    """
    correlation = [jnp.maximum(1 - dot, 0) for dot in layout.dots(unit_rows(features))]
    gaps = [layout.pairs(lambda a, b: jnp.abs(a - b) / 2, p) for p in scores.T]
    return [correlation, [sum(parts[1:], parts[0]) for parts in zip(*gaps, strict=True)]]


def links(layout: Layout, member: Bool[ArrayLike, " nodes"]) -> EdgeValues:
    """Which edges join two different members."""
    number = jnp.where(member, jnp.arange(jnp.size(member)), -1)
    return layout.pairs(lambda a, b: (a >= 0) & (b >= 0) & (a != b), number)


def _mean_distances(apart: Sequence[EdgeValues], counted: EdgeValues) -> Float[Array, "2"]:
    totals = [
        sum(jnp.where(c, d, 0).sum() for d, c in zip(parts, counted, strict=True))
        for parts in apart
    ]
    mean = jnp.stack(totals) / jnp.maximum(sum(c.sum(dtype=jnp.float32) for c in counted), 1)
    return jnp.where(mean > 1e-6, mean, 1)


def parse_phenotype(phenotype: str) -> tuple[str, float | None]:
    """Its column, and how near two numbers must be to match: `age:5`."""
    if found := re.fullmatch(r"(.+):\s*(\d+\.?\d*|\.\d+)", phenotype):
        return found[1], float(found[2])
    return phenotype, None


@dataclass(frozen=True)
class PopulationGraph:
    """The patient graph of Liang et al. 2021.

    Two scans of one cluster are linked with the weight

        Sim(i, j) x (1 + matching phenotypes + same known label),

    where Sim is the mean of two Gaussian kernels, on the features' correlation distance and on
    the difference of the scores. Each sigma is its distance's mean over the labelled pairs.

    Args:
        clusters: columns that two scans must share to be linked.
        phenotypes: columns whose match strengthens an edge. `bmi:3` matches numbers within 3.
        without: terms to leave out, of features, scores, constant and labels.
        neighbours: link each scan to this many of its nearest alone.

    Example:
        Called on `Nodes`, it gives the weights, so a graph of your own can build on it.

        >>> nodes = Nodes(jnp.eye(3), jnp.full((3, 2), 0.5), jnp.array([0, 0, -1]), {})
        >>> graph = PopulationGraph(clusters=(), phenotypes=(), without=("features",))
        >>> graph(nodes)[0].tolist()
        [0.0, 2.0, 1.0]
    """

    clusters: tuple[str, ...] = ("vendor",)
    phenotypes: tuple[str, ...] = ("hospital",)
    without: tuple[str, ...] = ()
    neighbours: int | None = None

    def edges(
        self, layout: Layout, nodes: Nodes, sigma: Array | None = None
    ) -> tuple[Callable[[Array], EdgeValues], Array]:
        """The weights as a function of the visible labels, and the sigmas unless they are given.

        The layout keeps the clusters apart. The labels are in its order.
        """
        apart = distances(layout, layout.arrange(nodes.features), layout.arrange(nodes.scores))
        if sigma is None:
            sigma = _mean_distances(apart, links(layout, layout.arrange(nodes.labels, -1) >= 0))
        used = [k for k, name in enumerate(KERNELS) if name not in self.without]
        similar = []
        real = layout.arrange(jnp.ones(len(nodes.labels), bool), False)
        for part, link in enumerate(links(layout, real)):
            kernels = [jnp.exp(-0.5 * (apart[k][part] / sigma[k]) ** 2) for k in used]
            similar.append(jnp.where(link, sum(kernels) / len(kernels) if used else 1.0, 0))
        fixed = [part * ("constant" not in self.without) for part in similar]
        for name, tolerance in map(parse_phenotype, self.phenotypes):
            gaps = layout.pairs(jnp.subtract, layout.arrange(nodes.columns[name]))
            parts = zip(fixed, similar, gaps, strict=True)
            fixed = [jnp.where(jnp.abs(gap) <= (tolerance or 0), w + s, w) for w, s, gap in parts]

        def weights(labels: Array) -> EdgeValues:
            if "labels" in self.without:
                return fixed
            same = layout.dots(jax.nn.one_hot(labels, nodes.scores.shape[1]))
            return [w + s * match for w, s, match in zip(fixed, similar, same, strict=True)]

        return weights, sigma

    def __call__(self, nodes: Nodes) -> Float[Array, "nodes nodes"]:
        layout = stack_clusters(np.zeros(len(nodes.labels)))
        together = jnp.ones((len(nodes.labels),) * 2, bool)
        for name in self.clusters:
            cluster = jnp.nan_to_num(nodes.columns[name], nan=-1)
            together &= cluster[:, None] == cluster[None]
        apart = distances(layout, layout.arrange(nodes.features), layout.arrange(nodes.scores))
        sigma = _mean_distances(apart, [links(layout, nodes.labels >= 0)[0] & together[None]])
        return self.edges(layout, nodes, sigma)[0](nodes.labels)[0][0] * together
