import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctgcn
from ctgcn import Config, InputError, graph_cv, open_cohort, phantom_cohort
from ctgcn.reporting import store
from tests.writers import everything_in

COUNT = 240
CONFIG = Config(folds=3, gcn_epochs=40, phenotypes=("site", "Sex", "age"), clusters=("arm",))
HOSTILE = ("<script>document.title='run'</script>", "=1+1")


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient": [f"MRN{n:05d}" for n in range(COUNT)],
            "label": np.where(np.arange(COUNT) % 6, *HOSTILE),
            "hospital": rng.choice(["<img src=x onerror=alert(1)>", "=2+2", "50% & #1"], COUNT),
            "arm": rng.choice(["SecretArmA", "SecretArmB"], COUNT),
            "gender": rng.choice(["M", "male", "F"], COUNT),
            "age": rng.uniform(20, 90, COUNT).round(1),
        }
    )


@pytest.fixture(scope="module")
def values(people):
    x = np.random.default_rng(1).normal(size=(COUNT, 30))
    x[:, :4] += 1.1 * (people.label == "=1+1").to_numpy()[:, None]
    return x


def opened(folder, people, values, **options):
    people.to_csv(folder / "m.csv", index=False)
    np.save(folder / "x.npy", values)
    return open_cohort(folder / "m.csv", features=folder / "x.npy", **options)


@pytest.fixture(scope="module")
def result(people, values, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    methods = ("linear", "logistic", "mlp", "parisot", "gcn", "gcn_inductive", "metadata")
    more = {"seeds": 2, "controls": ["shuffled_labels"], "filtering": True, "methods": methods}
    return graph_cv(opened(folder, people, values), replace(CONFIG, **more), folder / "run")


def test_a_rare_class_is_found_and_shuffled_labels_are_not(result):
    for method in ("linear", "logistic", "mlp", "parisot", "gcn", "gcn_inductive"):
        assert result.metrics[method]["auc"]["value"] > 0.8
        chance = result.metrics[f"{method}@shuffled_labels"]["auc"]
        assert chance["low"] <= 0.5 <= chance["high"]  # a fold of equal scores has exactly 0.5
    gcn = result.metrics["gcn"]
    assert min(gcn["sensitivity"]["value"], gcn["specificity"]["value"]) > 0.75
    assert not result.analysis["warnings"]


def test_the_analysis_agrees_with_the_predictions(result, people):
    rows = result.predictions.query("method == 'gcn'").merge(people, on="patient")
    right = (rows.label_x == rows.predicted).groupby([rows.gender != "F", rows.seed]).mean()
    found = {(r["by"], r["level"], r["method"]): r["metrics"] for r in result.analysis["subgroups"]}
    assert found["sex", "male", "gcn"]["accuracy"]["value"] == pytest.approx(right[True].mean())
    assert {level for by, level, _ in found if by == "age"} == {
        "18-39",
        "40-59",
        "60-79",
        "80 and over",
    }
    by_seed = (rows.label_x == rows.predicted).groupby(rows.seed).mean()
    assert result.analysis["spread"]["gcn"]["accuracy"]["sd"] == pytest.approx(by_seed.std())
    (gap,) = (d["metrics"]["auc"] for d in result.analysis["differences"] if d["method"] == "gcn")
    assert gap["value"] == pytest.approx(
        np.subtract(*(result.metrics[m]["auc"]["value"] for m in ("gcn", "linear")))
    )
    filtering = store.read_csv(result.workdir / "filtering.csv").groupby("stage")
    spread = filtering.std(numeric_only=True).filter(like="feature")
    assert (spread.loc["after"] < spread.loc["before"]).all()


def test_tables_and_figures_are_files_in_which_text_stays_text(result):
    workdir = result.workdir
    assert (
        {f.stem for f in workdir.glob("figures/*.png")}
        == {f.stem for f in workdir.glob("figures/*.svg")}
        > {"roc", "tsne"}
    )
    saved = store.read_csv(workdir / "tables/metrics.csv").set_index("method")
    assert saved["AUC low"]["gcn"] == result.metrics["gcn"]["auc"]["low"]
    assert r"50\% \& \#1" in (workdir / "tables/subgroups.tex").read_text()
    for table in workdir.rglob("*.csv"):
        assert not re.search('(^|,)"?=', table.read_text(), re.MULTILINE)
    assert not re.search(b"MRN000|(?i:secretarm)", everything_in(workdir / "model"))


def test_the_report_in_a_browser(result):
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    with api.sync_playwright() as driver:
        sandbox = hasattr(os, "geteuid") and os.geteuid() != 0
        browser = driver.chromium.launch(executable_path=program, chromium_sandbox=sandbox)
        page, events = browser.new_page(viewport={"width": 420, "height": 800}, bypass_csp=True), []
        for name in ("request", "dialog", "pageerror"):
            page.on(name, events.append)
        page.goto((result.workdir / "report.html").as_uri())
        assert len(events) == 1  # the page itself
        assert page.title() == "ctgcn graph_cv"
        assert all(text in page.inner_text("body") for text in (*HOSTILE, "<img src=x"))
        assert f"{result.metrics['gcn']['auc']['value']:.3f}" in page.inner_text("h1 + p")
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == len(
            list(result.workdir.glob("figures/*.png"))
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 420


@pytest.mark.usefixtures("no_report")
def test_the_scale_of_the_features_does_not_matter(result, people, values, tmp_path):
    scaled = np.c_[values * np.logspace(-9, 12, 30) + 100 * np.logspace(-9, 12, 30)]
    graph_cv(opened(tmp_path, people, scaled), replace(CONFIG, seeds=2), tmp_path / "run")
    paired = ctgcn.compare(tmp_path / "run", result.workdir, tmp_path / "both").differences
    assert [d["method"] for d in paired] == [
        f"first {m}" for m in ("gcn", "linear", "gcn_inductive", "metadata")
    ]
    assert max(abs(end) for d in paired for end in d["metrics"]["auc"].values()) < 0.005


@pytest.mark.parametrize("columns", [1, 1500])
@pytest.mark.usefixtures("no_report")
def test_any_number_of_features_will_do(columns, people, values, tmp_path):
    signal = values[:, :4].sum(1, keepdims=True)
    x = np.exp(
        2 * (signal + np.random.default_rng(0).normal(size=(COUNT, columns)) * np.log(columns))
    )
    found = graph_cv(
        opened(tmp_path, people, x), Config(folds=2, methods=["gcn"]), tmp_path / "run"
    )
    assert found.metrics["gcn"]["auc"]["value"] > 0.85


@pytest.mark.parametrize("neighbours", [None, 5])
@pytest.mark.usefixtures("no_report")
def test_predict_takes_features_and_repeats_the_inductive_scores(
    neighbours, people, values, tmp_path
):
    people = people.assign(split=np.where(np.arange(COUNT) < 180, "train", "test"))
    config = replace(
        CONFIG, split="column", neighbours=neighbours, recipe="paper", methods=["gcn_inductive"]
    )
    study = graph_cv(opened(tmp_path, people, values), config, tmp_path / "run")
    new = opened(tmp_path, people[180:], values[180:])
    found = ctgcn.predict(study.workdir, new, tmp_path / "new").predictions.query("method == 'gcn'")
    np.testing.assert_allclose(found["p_=1+1"], study.predictions["p_=1+1"], atol=1e-5)
    assert list(found.predicted) == list(study.predictions.predicted)
    with pytest.raises(InputError, match="takes 30 features, but there are 29"):
        ctgcn.predict(study.workdir, opened(tmp_path, people[180:], values[180:, 1:]))


def test_a_label_that_follows_the_vendor_sets_off_the_warning(tmp_path, capsys):
    plain, config = phantom_cohort(120), Config(methods=["linear", "metadata"])
    graph_cv(plain, config, tmp_path / "plain")
    assert "WARNING" not in capsys.readouterr().out
    entries = [
        replace(e, vendor="GE" if e.label == "covid" and n % 20 > 1 else e.vendor)
        for n, e in enumerate(plain.entries)
    ]
    graph_cv(replace(plain, entries=tuple(entries)), config, tmp_path / "confounded")
    said = "may reflect the source, not the disease"
    assert re.search(f"WARNING: .*vendor.*{said}", capsys.readouterr().out)
    assert said in (tmp_path / "confounded/report.html").read_text().split('class="finding"')[0]


@pytest.mark.usefixtures("no_report")
def test_a_site_with_one_class_gets_no_auc(people, values, tmp_path):
    people = people.assign(
        hospital=people.hospital.mask(np.isin(np.arange(COUNT), (1, 2, 3)), "tiny")
    )
    config = Config(split="hospital", methods=["linear", "metadata"], covariates=["age"])
    graph_cv(opened(tmp_path, people, values), config, tmp_path / "run")
    subgroups = json.loads((tmp_path / "run/analysis.json").read_text())["subgroups"]
    assert {row["level"] for row in subgroups if "auc" not in row["metrics"]} == {"tiny"}


@pytest.mark.usefixtures("no_report")
def test_rows_without_ids_are_known_again_by_their_values_alone(people, values, tmp_path):
    labels, config = people[["label"]], Config(folds=2, methods=["linear"])
    study = graph_cv(opened(tmp_path, labels[:120], values[:120]), config, tmp_path / "run")
    found = ctgcn.predict(
        study.workdir, opened(tmp_path, labels[110:], values[110:]), tmp_path / "new"
    )
    assert list(found.predictions.id) == [f"row {number}" for number in range(12, 132)]


def test_the_label_under_another_name_is_refused(people, values, tmp_path):
    leaky = np.c_[values, np.ones(COUNT), people.label == "=1+1"]
    with pytest.raises(InputError, match=r"restate the label. Remove them:\s+#32$"):
        graph_cv(opened(tmp_path, people, leaky), CONFIG, tmp_path / "run")


@pytest.mark.usefixtures("no_report")
def test_each_seed_of_a_holdout_is_scored_on_its_own_test_part(people, values, tmp_path):
    twins = people.assign(patient=people.patient.iloc[np.arange(COUNT) % 200].to_numpy())
    config = Config(holdout=(2, 0, 1), seeds=3, methods=("linear", "metadata"))
    result = graph_cv(opened(tmp_path, twins, values), config, tmp_path / "run")
    rows = result.predictions.query("method == 'linear'")
    assert rows.groupby("seed").patient.agg(frozenset).nunique() == 3
    aucs = [roc_auc_score(one.label == "=1+1", one["p_=1+1"]) for _, one in rows.groupby("seed")]
    assert result.metrics["linear"]["auc"]["value"] == pytest.approx(np.mean(aucs))
    assert result.analysis["scored"]["patients"] == rows.patient.nunique()
    same = ctgcn.compare(result.workdir, result.workdir, tmp_path / "same")
    assert same.differences[0]["metrics"]["auc"] == {"value": 0, "low": 0, "high": 0}
