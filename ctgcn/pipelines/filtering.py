"""What the graph does to the features: Table 4 and Figures 6 and 7 of Liang et al. 2021."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.feature_selection import f_classif
from sklearn.manifold import TSNE

from ctgcn.data.cohorts.columns import require_columns
from ctgcn.pipelines.plan import Study
from ctgcn.reporting import store
from ctgcn.training import gcn

SHOWN_FEATURES = 9
MOST_EMBEDDED = 3000


def _embedding(x: np.ndarray) -> np.ndarray:
    """t-SNE of evenly spread rows; NaN for the others."""
    rows = np.unique(np.linspace(0, len(x) - 1, MOST_EMBEDDED).astype(int))
    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", random_state=0)
    places = np.full((len(x), 2), np.nan)
    places[rows] = tsne.fit_transform(x[rows])
    return places


def save_filtering(study: Study, nodes: gcn.Nodes, workdir: Path) -> None:
    """filtering.csv: the first replica's features, before and after averaging over neighbours."""
    scans, training = study.cases.table, nodes.target >= 0
    after = np.asarray(jax.jit(gcn.averaged, static_argnums=0)(study.config, nodes))
    with np.errstate(all="ignore"):
        strength = np.nan_to_num(f_classif(nodes.features[training], nodes.target[training])[0])
    best = np.argsort(-strength)[:SHOWN_FEATURES]
    names = require_columns(study.columns, study.config.clusters, "clusters")
    cluster = [" / ".join(row) or "unknown" for row in study.columns[names].to_numpy()]
    tables = [
        pd.DataFrame(
            np.hstack([x[:, best], _embedding(x)]),
            columns=[*(f"feature {n + 1}" for n in best), "x", "y"],
        ).assign(
            stage=stage,
            scan=scans.number,
            cluster=cluster if names else "all",
            label=scans.label,
            training=training,
        )
        for stage, x in (("before", nodes.features), ("after", after))
    ]
    store.write_csv(workdir / "filtering.csv", pd.concat(tables))
