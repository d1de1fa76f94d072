"""The population graph of Liang et al. 2021, Eq. 1 to 6, one stack of clusters at a time."""

from collections.abc import Sequence
from typing import Annotated

import jax.numpy as jnp
from jax import Array, lax


def distances(
    features: Annotated[Array, "blocks n features"], scores: Annotated[Array, "blocks n classes"]
) -> Annotated[Array, "2 blocks n n"]:
    """Correlation distance (Eq. 4) and score difference (Eq. 5).

    A node whose features are all equal correlates with nothing. The score difference is half
    the L1 distance between probability vectors: with two classes, that of either probability.
    """
    centred = features - features.mean(-1, keepdims=True)
    length = jnp.linalg.norm(centred, axis=-1, keepdims=True)
    unit = jnp.where(length > 1e-6, centred / jnp.maximum(length, 1e-6), 0)
    correlation = jnp.matmul(unit, unit.mT, precision=lax.Precision.HIGHEST)
    gaps = sum(jnp.abs(p[:, :, None] - p[:, None, :]) for p in jnp.moveaxis(scores, -1, 0))
    return jnp.stack([jnp.maximum(1 - correlation, 0), gaps / 2])


def pairs(member: Annotated[Array, "blocks n"]) -> Annotated[Array, "blocks n n"]:
    """The pairs of two different members."""
    return member[:, :, None] & member[:, None, :] & ~jnp.eye(member.shape[1], dtype=bool)[None]


def kernel_widths(apart: Sequence[Array], training: Sequence[Array]) -> Annotated[Array, "2"]:
    """Each kernel's sigma: the mean of its distances over training pairs that share a cluster."""
    counted = [pairs(member) for member in training]
    totals = [jnp.where(c[None], d, 0).sum((1, 2, 3)) for d, c in zip(apart, counted, strict=True)]
    mean = sum(totals) / jnp.maximum(sum(c.sum(dtype=jnp.float32) for c in counted), 1)
    return jnp.where(mean > 1e-6, mean, 1)


def similarity(
    apart: Annotated[Array, "2 blocks n n"],
    sigma: Annotated[Array, "2"],
    real: Annotated[Array, "blocks n"],
) -> Annotated[Array, "blocks n n"]:
    """The mean of the two Gaussian kernels (Eq. 6); zero on the diagonal and for padding."""
    kernels = jnp.exp(-0.5 * (apart / sigma[:, None, None, None]) ** 2)
    return jnp.where(pairs(real), (kernels[0] + kernels[1]) / 2, 0)


def adjacency(
    similar: Annotated[Array, "blocks n n"],
    hospital: Annotated[Array, "blocks n"],
    label: Annotated[Array, "blocks n"],
) -> Annotated[Array, "blocks n n"]:
    """Sim x (1 + same hospital + same label) (Eq. 1 to 3). A negative code matches nothing."""

    def same(code: Array) -> Array:
        return ((code[:, :, None] == code[:, None, :]) & (code[:, :, None] >= 0)).astype(float)

    return similar * (1 + same(hospital) + same(label))
