"""The population graph of Liang et al. 2021, Eq. 1 to 6, in any layout. Arrays are by slot."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any

import jax.numpy as jnp
from jax import Array

from ctgcn.graphs.layout import EdgeValues, Layout

KERNELS = ("features", "scores")


def unit_rows(features: Any) -> Any:
    """Rows whose dot products are correlations. One of equal values correlates with nothing."""
    centred = features - features.mean(-1, keepdims=True)
    length = (centred**2).sum(-1, keepdims=True) ** 0.5
    return centred * (length > 1e-6) / length.clip(1e-6)


def distances(
    layout: Layout,
    features: Annotated[Array, "slots features"],
    scores: Annotated[Array, "slots classes"],
) -> list[EdgeValues]:
    """Correlation distance (Eq. 4) and score difference (Eq. 5).

    The score difference is half the L1 distance between probability vectors: with two classes,
    that of either probability.
    """
    correlation = [jnp.maximum(1 - dot, 0) for dot in layout.dots(unit_rows(features))]
    gaps = [layout.pairs(lambda a, b: jnp.abs(a - b) / 2, p) for p in scores.T]
    return [correlation, [sum(parts[1:], parts[0]) for parts in zip(*gaps, strict=True)]]


def links(layout: Layout, member: Array) -> EdgeValues:
    """Which edges join two different members."""
    slot = jnp.where(member, jnp.arange(len(member)), -1)
    return layout.pairs(lambda a, b: (a >= 0) & (b >= 0) & (a != b), slot)


def kernel_widths(apart: Sequence[EdgeValues], counted: EdgeValues) -> Annotated[Array, "2"]:
    """Each kernel's sigma: the mean of its distances over the counted edges."""
    totals = [
        sum(jnp.where(c, d, 0).sum() for d, c in zip(parts, counted, strict=True))
        for parts in apart
    ]
    mean = jnp.stack(totals) / jnp.maximum(sum(c.sum(dtype=jnp.float32) for c in counted), 1)
    return jnp.where(mean > 1e-6, mean, 1)


def similarity(
    apart: Sequence[EdgeValues], sigma: Array, linked: EdgeValues, without: Collection[str]
) -> EdgeValues:
    """The mean of the Gaussian kernels (Eq. 6), or 1 without either; zero where not linked."""
    used = [k for k, name in enumerate(KERNELS) if name not in without]
    found = []
    for part, link in enumerate(linked):
        kernels = [jnp.exp(-0.5 * (apart[k][part] / sigma[k]) ** 2) for k in used] or [jnp.ones(())]
        found.append(jnp.where(link, sum(kernels) / len(kernels), 0))
    return found


def with_phenotypes(
    layout: Layout,
    similar: EdgeValues,
    phenotypes: Annotated[Array, "slots columns"],
    tolerance: Annotated[Array, "columns"],
    constant: float,
) -> EdgeValues:
    """Sim x (1 + matching phenotypes) (Eq. 1 and 2). NaN matches nothing."""
    weights = [constant * part for part in similar]
    for values, most in zip(phenotypes.T, tolerance, strict=True):
        gaps = layout.pairs(jnp.subtract, values)
        parts = zip(weights, similar, gaps, strict=True)
        weights = [jnp.where(jnp.abs(gap) <= most, w + s, w) for w, s, gap in parts]
    return weights


def with_labels(
    layout: Layout,
    weights: EdgeValues,
    similar: EdgeValues,
    label: Annotated[Array, "slots classes"],
) -> EdgeValues:
    """Adds Sim where two labels are the same (Eq. 3). They are one-hot, and zero if unknown."""
    return [w + s * same for w, s, same in zip(weights, similar, layout.dots(label), strict=True)]
