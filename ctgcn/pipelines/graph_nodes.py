"""Makes scans the nodes of a population graph: a study's own, or new ones beside a model's."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from ctgcn.config import Config
from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.levelling import level
from ctgcn.graphs.population import unit_rows
from ctgcn.pipelines import links
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.results import Described, Scored
from ctgcn.training import gcn, selection

# New scans that join the dense blocks together. They do not hear from each other.
NEW_AT_ONCE = 1024


def starting_scores(
    config: Config, scores: np.ndarray, target: np.ndarray, sends: np.ndarray, cluster: np.ndarray
) -> np.ndarray:
    return level(scores, target, sends, cluster) if config.gcn_start == "levelled" else scores


def make_nodes(
    features: np.ndarray,
    scores: np.ndarray,
    target: np.ndarray,
    sends: np.ndarray,
    linked: links.Links,
    prior: np.ndarray,
    neighbours: int | None,
) -> gcn.Nodes:
    scores, prior = scores.astype(np.float32), prior.astype(np.float32)
    if neighbours is None:
        layout: Any = stack_clusters(linked.cluster)
    else:
        from ctgcn.graphs.nearest import nearest

        layout = nearest(
            np.hstack([unit_rows(features), scores]), linked.cluster, sends, neighbours
        )
    return gcn.Nodes(
        layout, features, scores, target, sends, linked.phenotypes, linked.tolerance, prior
    )


def with_fallback(
    scores: np.ndarray, first: np.ndarray, cluster: np.ndarray, training: np.ndarray
) -> Scored:
    """A scan whose cluster has no training scan keeps the `first` model's score."""
    unseen = ~np.isin(cluster, cluster[training])
    return Scored(np.where(unseen[:, None], first, scores), fallback=unseen)


def _with_new(
    saved: Mapping[str, Any], trained_on: Sequence[int], old: int, new: Described
) -> list[np.ndarray]:
    """Features, scores and target of all the model's scans, then of the new ones.

    Scans that this replica was not trained on stay as blanks, so all replicas have one shape.
    """
    reduced = selection.restore(saved["selection"]).apply(new.features)
    added = {"features": reduced, "scores": new.scored.scores, "target": np.full(len(reduced), -1)}
    found = []
    for name, values in added.items():
        known = np.full((old, *values.shape[1:]), -(name == "target"), saved["nodes"][name].dtype)
        known[trained_on] = saved["nodes"][name]
        found.append(np.concatenate([known, values], dtype=known.dtype))
    return found


def attach(
    model: Model, described: Sequence[Described], columns: pd.DataFrame
) -> dict[str, Sequence[Scored]]:
    """For each replica, the scores of new scans that each hear from its training scans alone."""
    if not {"gcn", "gcn_inductive"} & set(model.config.methods):
        return {}
    config, old, count = model.config, model.size, len(columns)
    cells = model.hashed(links.read(columns, config))
    linked = links.encode({k: [*model.links[k], *cells[k]] for k in cells}, old + count, config)
    neighbours = links.neighbours(linked.cluster[:old], config)
    known = old + np.flatnonzero(np.isin(linked.cluster[old:], linked.cluster[:old]))
    size, score, found = (
        count if neighbours else NEW_AT_ONCE,
        jax.jit(partial(gcn.score, config)),
        [],
    )
    for name, saved, new in zip(model.replicas, model.checkpoints("gcn"), described, strict=True):
        features, scores, target = _with_new(saved, model.replicas[name]["trained_on"], old, new)
        scores = starting_scores(config, scores, target, target >= 0, linked.cluster)
        result = scores.copy()
        for added in (known[start : start + size] for start in range(0, len(known), size)):
            rows = np.append(
                np.flatnonzero(np.isin(linked.cluster[:old], linked.cluster[added])), added
            )
            part = links.Links(linked.cluster[rows], linked.phenotypes[rows], linked.tolerance)
            arrays = features[rows], scores[rows], target[rows], target[rows] >= 0
            nodes = make_nodes(*arrays, part, model.prior(name), neighbours)
            result[added] = np.asarray(score(nodes, {"params": saved["params"]}, saved["sigma"]))[
                -len(added) :
            ]
        scored = with_fallback(
            result, np.vstack([scores[:old], new.scored.scores]), linked.cluster, target >= 0
        )
        found.append(Scored(scored.scores[old:], fallback=np.asarray(scored.fallback)[old:]))
    return {"gcn": found}
