"""The graph helps where its edges know something, and gains nothing from a site's class mix."""

from dataclasses import dataclass, replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ctgcn

pytestmark = pytest.mark.usefixtures("no_report")
run = partial(ctgcn.cross_validate, quiet=True)
SMALL = {"hidden": 8, "epochs": 60, "learning_rate": 0.02, "reduction": ctgcn.Components(4)}
LINEAR = ctgcn.Linear()


def auc(result, method, metric="auc"):
    return result.metrics[method][metric]["value"]


def verdict(result, method):
    return next(one["verdict"] for one in result.analysis["differences"] if one["method"] == method)


def families(count=240):
    """Relatives share their class, and each one's features say a little of it."""
    family = np.arange(count) // 12
    x = np.random.default_rng(0).normal(size=(count, 4)) + 0.5 * (family % 2)[:, None]
    table = {"label": family % 2, "family": family, "fold": np.arange(count) % 2}
    return x, pd.DataFrame(table)


def relatives(nodes):
    family = nodes.columns["family"]
    return (family[:, None] == family[None]) * (1 - jnp.eye(len(family)))


def nobody(nodes):
    return jnp.zeros((len(nodes.labels),) * 2)


class Learned(nn.Module):
    """It starts with strong edges between strangers too."""

    @nn.compact
    def __call__(self, nodes):
        strangers = nn.sigmoid(10 * self.param("strangers", nn.initializers.constant(-0.1), ()))
        return relatives(nodes) + strangers * (1 - relatives(nodes))


def test_the_gain_comes_through_the_edges(tmp_path):
    gcn = ctgcn.PopulationGcn(LINEAR, graph=relatives, **SMALL)
    adjacency = np.kron(np.eye(20), np.ones((12, 12))) - np.eye(240)
    built_in = ctgcn.PopulationGraph(clusters=("family",), phenotypes=())
    methods = {
        "linear": LINEAR,
        "gcn": gcn,
        "no edges": replace(gcn, graph=nobody),
        "matrix": replace(gcn, graph=lambda nodes: adjacency),
        "learned": replace(gcn, graph=Learned),
        "correction": replace(gcn, graph=built_in, correction=ctgcn.Correction()),
    }
    found = run(ctgcn.cohort_from_arrays(*families()), methods, workdir=tmp_path)
    for name in ("gcn", "learned", "correction"):
        assert auc(found, name) > auc(found, "linear") + 0.1
        assert verdict(found, name) == "better"
    assert auc(found, "matrix") == pytest.approx(auc(found, "gcn"), abs=1e-3)
    assert auc(found, "no edges") < auc(found, "linear") + 0.02
    assert min(row["kept"] for row in found.analysis["corrections"]) > 0
    for saved in ctgcn.load_model(tmp_path)["replicas"].values():
        assert saved["gcn-4"]["params"]["graph"]["strangers"] < -0.2


def test_new_scans_get_the_correction_that_held_out_ones_got(tmp_path):
    x, table = families()
    table["split"] = np.where(table.pop("fold"), "train", "test")
    table["hospital"] = table.family // 10
    graph = ctgcn.PopulationGraph(clusters=("family",), phenotypes=())
    gcn = ctgcn.PopulationGcn(
        LINEAR, graph=graph, correction=ctgcn.Correction(), inductive=True, **SMALL
    )
    methods, test = {"linear": LINEAR, "gcn": gcn}, table.split == "test"
    study = run(ctgcn.cohort_from_arrays(x, table), methods, split="column", workdir=tmp_path)
    new = ctgcn.cohort_from_arrays(x[test], table[test])
    scored = ctgcn.predict(tmp_path, new, tmp_path / "new", methods=methods, quiet=True)
    np.testing.assert_allclose(scored.predictions.p_1, study.predictions.p_1, atol=1e-5)
    assert auc(scored, "gcn") > auc(scored, "linear") + 0.05


def test_a_directed_edge_carries_one_way(tmp_path):
    """Each scan hears from earlier relatives alone, so a later one's features cannot move it."""

    def from_elders(nodes):
        born = nodes.columns["born"]
        return relatives(nodes) * (born[None] < born[:, None])

    (x, table), found = families(48), []
    cohort = partial(ctgcn.cohort_from_arrays, table=table.assign(born=table.index))
    methods = {
        "gcn": ctgcn.PopulationGcn(
            LINEAR, graph=from_elders, **SMALL | {"epochs": 1, "learning_rate": 0}
        )
    }
    for shift in (0, 3):
        moved = x + shift * (table.index == 6).astype(float)[:, None]
        rows = run(cohort(moved), methods, workdir=tmp_path / str(shift)).predictions
        found.append(rows.p_1.to_numpy()[:12:2])  # held out together
    assert (found[0] == found[1]).tolist() == [True] * 3 + [False] * 3


@dataclass(frozen=True)
class Memorising(ctgcn.Method):
    """A network on noise: right on its training scans, and at chance on the others."""

    def fit(self, data, folds, runtime):
        return [ctgcn.Fitted({}) for _ in folds]

    def predict(self, data, folds, fits, runtime):
        for fold in folds:
            x = data.inputs * [1, 0.3, 0.3, 0.3]
            x[:, 0] += 2 * np.where(fold.training, 2 * fold.target - 1, 0)
            ill = 1 / (1 + np.exp(-x[:, 0] / 2))
            yield ctgcn.Predictions(np.c_[1 - ill, ill], x)


@pytest.mark.parametrize("first", [Memorising(), LINEAR])
def test_the_correction_gains_nothing_from_a_vendors_class_mix(first, tmp_path):
    rng, vendor = np.random.default_rng(0), np.arange(300) % 2
    ill = rng.random(300) < np.where(vendor, 0.87, 0.13)
    table = {"label": ill.astype(int), "vendor": np.where(vendor, "GE", "Siemens")}
    paper = ctgcn.PopulationGcn(first, **SMALL)
    methods = {"cnn": first, "gcn": replace(paper, correction=ctgcn.Correction()), "paper": paper}
    found = run(
        ctgcn.cohort_from_arrays(rng.normal(size=(300, 4)), table), methods, 2, workdir=tmp_path
    )
    assert abs(auc(found, "gcn") - auc(found, "cnn")) < 0.01
    assert auc(found, "gcn") < 0.6
    assert "better" not in (verdict(found, "gcn"), verdict(found, "paper"))
    assert "vendor" in found.analysis["warnings"][0]
    within = {row["method"]: row["auc"]["value"] for row in found.analysis["within"]}
    assert within["gcn"] == pytest.approx(auc(found, "gcn", "site_auc"))


def test_an_unseen_hospital_keeps_the_first_models_score(tmp_path):
    x, table = families(96)
    cohort = ctgcn.cohort_from_arrays(
        x, table.drop(columns="fold").assign(hospital=table.index % 2)
    )
    gcn = ctgcn.PopulationGcn(LINEAR, **SMALL)
    methods = {"linear": LINEAR, "gcn": gcn, "anyway": replace(gcn, unseen_sites="graph")}
    rows = run(cohort, methods, split="hospital", workdir=tmp_path).predictions
    scores = {name: own.p_1.tolist() for name, own in rows.groupby("method")}
    assert scores["gcn"] == scores["linear"] != scores["anyway"]
    assert ((rows.fallback != "") == (rows.method == "gcn")).all()
