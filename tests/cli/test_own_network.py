"""--backbone=module:Class, from a study to new patients, and what an edit of the module does."""

import importlib
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import ctgcn
from ctgcn import cli
from ctgcn.study import datasets
from tests.writers import TINY_CONFIG, cases_of, flags_of, write_cohort, write_manifest

pytestmark = pytest.mark.usefixtures("no_report")
SOURCE = """
from flax import linen as nn

class MyNet(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        features = nn.relu(nn.Dense(8, name="body")(x.reshape(len(x), -1)))
        return nn.Dense(self.outputs, name="top")(features), features
"""
CONFIG = replace(TINY_CONFIG, backbone="my_module:MyNet", widths=None, methods=("cnn",))
STUDY = ["--data=study.csv", *flags_of(CONFIG)]
PREDICT = ["--experiment=predict", "--model=run", "--data=new.csv"]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the module as a new process would find it, beside a study that has used it."""

    def write(*change):
        (tmp_path / "my_module.py").write_text(SOURCE.replace(*change) if change else SOURCE)
        sys.modules.pop("my_module", None)
        importlib.invalidate_caches()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    rows = write_cohort(tmp_path, patients=22)
    write_manifest(tmp_path / "study.csv", rows[:36])
    write_manifest(tmp_path / "new.csv", rows[36:])
    write()
    assert cli.main([*STUDY, "--workdir=run"]) == 0
    yield write
    sys.modules.pop("my_module", None)


def test_an_own_network_learns_and_scores_new_patients(edit, tmp_path, capsys):
    study = ctgcn.open_result("run", quiet=True)
    assert study.metrics["cnn"]["auc"]["value"] > 0.9
    assert "The network MyNet was trained" in study.analysis["description"]["methods"]["cnn"]
    assert cli.main([*PREDICT, "--workdir=new"]) == 0
    assert "WARNING" not in capsys.readouterr().out

    x = datasets.load(cases_of(ctgcn.open_cohort("new.csv"))).astype(float).reshape(8, -1)
    scores = []
    for saved in ctgcn.load_model("run")["replicas"].values():
        body, top = (saved["cnn"]["params"][name] for name in ("body", "top"))
        features = np.maximum(x @ body["kernel"] + body["bias"], 0)
        scores.append(softmax(features @ top["kernel"] + top["bias"], 1)[:, 0])
    found = pd.read_csv("new/predictions.csv").p_covid
    np.testing.assert_allclose(found, np.mean(scores, 0), atol=1e-4)
    assert len(list(tmp_path.glob("new/saliency/*.nii.gz"))) == 8


def test_an_edited_network_never_gets_the_old_results(edit, tmp_path, capsys):
    def says(status, *flags):
        assert cli.main(flags) == status
        return "".join(capsys.readouterr())

    says(0, *PREDICT, "--workdir=new")
    edit("class MyNet", "# A comment changes nothing.\nclass MyNet")
    assert "finished before" in says(0, *STUDY, "--workdir=run")

    edit("nn.relu", "nn.tanh")
    assert "results of other code" in says(1, *STUDY, "--workdir=run")
    assert "results of other code" in says(1, *PREDICT, "--workdir=new")
    assert "no image network" in says(1, *STUDY, "--reuse=run", "--workdir=reused")
    assert "is not the code that was trained" in says(0, *PREDICT, "--workdir=mismatched")
    says(0, *STUDY, "--workdir=edited")
    before, after = (pd.read_csv(f"{name}/predictions.csv").p_covid for name in ("run", "edited"))
    assert (before != after).all()

    edit("Dense(8", "Dense(9")
    assert "body/kernel" in says(1, *PREDICT, "--workdir=wider")
    edit("class MyNet", "class Renamed")
    assert "my_module:MyNet cannot be imported" in says(1, *PREDICT, "--workdir=renamed")
