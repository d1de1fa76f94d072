"""Empty cells are filled in from a fold's training rows, and from no others."""

import numpy as np
import pandas as pd
import pytest

import ctgcn
from ctgcn import Config, cli
from ctgcn.models.classical.linear import Scaler, fit_linear
from ctgcn.models.classical.selection import select

COUNT = 120
LABEL = np.arange(COUNT) % 2
TARGET = np.where(np.arange(COUNT) < 80, LABEL, -1)


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    values = rng.normal(10, size=(COUNT, 8)) + 1.5 * LABEL[:, None] * (np.arange(8) < 3)
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)


FITS = {
    "linear": lambda x: fit_linear(x, TARGET, np.arange(COUNT), 2)[0].probabilities,
    "components": lambda x: select(x, TARGET, 8, "components").apply,
    "rfe": lambda x: select(x, TARGET, 8, "rfe").apply,
    "rfe_row_sum": lambda x: select(x, TARGET, 8, "rfe_row_sum").apply,
    "regions": lambda x: Scaler.fit(x[TARGET >= 0]).apply,
}


@pytest.mark.parametrize("name", FITS)
def test_an_empty_cell_takes_the_training_median(name, x):
    median = np.nanquantile(x[TARGET >= 0], 0.5, axis=0, method="higher")
    found = FITS[name](x)(x)
    np.testing.assert_allclose(found, FITS[name](x)(np.where(np.isnan(x), median, x)))
    other_held_out = np.where(TARGET[:, None] >= 0, x, 1000)
    np.testing.assert_array_equal(found, FITS[name](other_held_out)(x))
    assert np.isfinite(found).all()


@pytest.mark.parametrize("name", FITS)
def test_a_feature_without_training_values_has_no_say(name, x):
    x[TARGET >= 0, 0] = np.nan
    apply = FITS[name](x)
    np.testing.assert_array_equal(apply(x), apply(x + 50 * (np.arange(8) == 0)))
    assert np.isfinite(apply(x)).all()


def test_one_table_with_empty_cells_from_study_to_new_patients(x, tmp_path):
    people = {"patient": [f"P{n}" for n in range(COUNT)], "scanner": np.arange(COUNT) // 2 % 2}
    table = pd.DataFrame(x).add_prefix("f").assign(**people)
    table["label"] = np.where(LABEL, "COVID-19", "normal")
    table["split"] = np.where(TARGET >= 0, "train", "test")
    table.to_csv(tmp_path / "t.csv", index=False)
    config = Config(
        split="column",
        methods=["linear", "svm", "gcn_inductive"],
        gcn_epochs=20,
        reduction="rfe",
        clusters=["scanner"],
        positive="covid19",
    )
    study = ctgcn.graph_cv(ctgcn.open_cohort(tmp_path / "t.csv"), config, tmp_path / "run", True)
    assert min(found["auc"]["value"] for found in study.metrics.values()) > 0.85

    table[TARGET < 0].replace("COVID-19", "covid19").to_csv(tmp_path / "new.csv", index=False)
    flags = [f"--{k}={tmp_path / v}" for k, v in (("model", "run"), ("data", "new.csv"))]
    assert cli.main(["--experiment=predict", *flags, f"--workdir={tmp_path / 'new'}"]) == 0
    new = pd.read_csv(tmp_path / "new/predictions.csv").query("method == 'gcn'")
    old = study.predictions.query("method == 'gcn_inductive'")
    np.testing.assert_allclose(new["p_covid-19"], old["p_covid-19"], atol=1e-5)
