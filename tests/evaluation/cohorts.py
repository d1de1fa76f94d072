"""Small tables of scans, and held-out scores whose true AUC is known."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from ctgcn.evaluation.metrics import HeldOut


def table(label, group, **columns):
    names = [f"p{g}" for g in group]
    return pd.DataFrame({"id": names, "patient": names, "label": label, "group": group, **columns})


def held_out(label, scores, fold=0, site=0):
    fold, site = (np.broadcast_to(given, len(label)) for given in (fold, site))
    return HeldOut(label, scores, scores.argmax(1), fold, site, np.arange(len(label)))


def binormal(rng, count=120, gap=1.0, shared=0.0, label=None, fold=0):
    """With `shared`, two scans in a row are one patient's, and have that share of their noise."""
    label = np.asarray(label if label is not None else np.arange(count) // 2 % 2)
    noise = shared**0.5 * rng.normal(size=count // 2).repeat(2) + (1 - shared) ** 0.5 * rng.normal(
        size=count
    )
    p = norm.cdf(gap * (label - 0.5) + noise)
    return held_out(label, np.stack([1 - p, p], 1), fold)
