"""A researcher's own methods through the public interface."""

from dataclasses import dataclass, replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from sklearn.svm import SVC

import ctgcn
from ctgcn import InputError
from ctgcn.training import checkpoints

pytestmark = pytest.mark.usefixtures("no_report")
WEIGHT = 1.0
run = partial(ctgcn.cross_validate, quiet=True)


class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(6, name="body")(x.reshape(len(x), -1))
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        return nn.Dense(self.outputs, name="top")(nn.Dropout(0.1)(x, not train)), x


def weighted(logits, labels):
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return entropy * jnp.where(labels == 0, WEIGHT, 1)


def mcc(labels, probabilities):
    return matthews_corrcoef(labels, probabilities.argmax(1))


def volumes(count=48, seed=0):
    label = np.arange(count) % 2
    x = np.random.default_rng(seed).normal(size=(count, 4, 4, 2))
    x[:, 0] += 2 * label[:, None, None]
    table = {
        "label": np.where(label, "ill", "healthy"),
        "patient": [f"cohort {seed} patient {n}" for n in range(count)],
        "vendor": np.where(np.arange(count) // 2 % 2, "GE", "Siemens"),
        "fold": np.arange(count) // 4 % 2,
    }
    return x, pd.DataFrame(table)


def features(count=40):
    label = np.arange(count) % 2
    x = np.random.default_rng(0).normal(size=(count, 4)) + label[:, None]
    return ctgcn.cohort_from_arrays(x, {"label": label})


def scores(result, method):
    return result.predictions.query("method == @method").p_ill.to_numpy()


CNN = ctgcn.ImageClassifier(
    Net, loss=weighted, optimizer=optax.adamw(0.02), epochs=12, batch_size=8
)
METHODS = {
    "cnn": CNN,
    "gcn": ctgcn.PopulationGcn(CNN, inductive=True, hidden=4, epochs=40, learning_rate=0.03),
    "svm": ctgcn.Sklearn(SVC(), on=CNN),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    cohort, workdir = ctgcn.cohort_from_arrays(*volumes()), tmp_path_factory.mktemp("own")
    return run(cohort, METHODS, metrics={"mcc": mcc}, workdir=workdir)


def test_own_pieces_learn_and_get_intervals_and_a_report(result):
    for name in METHODS:
        rows, found = result.predictions.query("method == @name"), result.metrics[name]
        assert found["auc"]["value"] > 0.9
        assert found["mcc"]["value"] == pytest.approx(matthews_corrcoef(rows.label, rows.predicted))
        assert found["mcc"]["low"] <= found["mcc"]["value"] <= found["mcc"]["high"]
    assert len(list(result.workdir.glob("fits/*"))) == 2  # one network for each fold serves all
    page = (result.workdir / "report.html").read_text()
    assert all(word in page for word in ("The network Net", "the loss weighted", "SVC", "mcc"))


def test_predict_is_the_mean_of_what_the_folds_would_give(result, tmp_path):
    """Each fold's model scores its own held-out scans as in the study."""
    x, table = volumes()
    new = ctgcn.cohort_from_arrays(x, table[["vendor"]])
    ctgcn.predict(result.workdir, new, tmp_path / "both", methods=METHODS, quiet=True)
    with pytest.MonkeyPatch.context() as patch:
        first = property(lambda model: dict(list(model.index["replicas"].items())[:1]))
        patch.setattr("ctgcn.study.storage.model.Model.folds", first)
        alone = ctgcn.predict(result.workdir, new, tmp_path / "one", methods=METHODS, quiet=True)
    for name in METHODS:
        held_out = table.fold == 0
        np.testing.assert_allclose(
            scores(alone, name)[held_out], scores(result, name)[held_out], atol=1e-5
        )


def test_predict_says_what_it_lacks(result, tmp_path):
    x, table = volumes(8, seed=1)
    predict = partial(ctgcn.predict, result.workdir, workdir=tmp_path, quiet=True)
    new = ctgcn.cohort_from_arrays(x, table)
    with pytest.raises(InputError, match="holds no code"):
        predict(new)
    with pytest.raises(InputError, match=r"also needs these methods.*: gcn, svm"):
        predict(new, methods={"cnn": CNN})
    with pytest.raises(InputError, match=r"inputs of shape \(4, 4, 2\)"):
        predict(ctgcn.cohort_from_arrays(x[..., :1]), methods=METHODS)
    with pytest.raises(InputError, match="trained on the patient or image of every"):
        predict(ctgcn.cohort_from_arrays(volumes()[0][:8], table), methods=METHODS)
    assert predict(new, methods=METHODS).metrics["gcn"]["auc"]["value"] > 0.8


def test_edited_code_never_returns_old_results(result, monkeypatch, tmp_path):
    again = partial(run, ctgcn.cohort_from_arrays(*volumes()), metrics={"mcc": mcc})
    assert again(METHODS, workdir=result.workdir).metrics == result.metrics
    monkeypatch.setitem(globals(), "WEIGHT", 20.0)
    with pytest.raises(InputError, match="other code"):
        again(METHODS, workdir=result.workdir)
    with pytest.raises(InputError, match="no image network"):
        again(METHODS, workdir=tmp_path, reuse=result.workdir)
    edited = again({"cnn": CNN}, workdir=tmp_path)
    assert scores(edited, "cnn").mean() < scores(result, "cnn").mean() - 0.01


@dataclass(frozen=True)
class Flaky(ctgcn.Method):
    on: ctgcn.Method
    fails: bool

    def fit(self, data, folds, runtime):
        assert not self.fails
        return [ctgcn.Fitted({}) for _ in folds]

    def predict(self, data, folds, fits, runtime):
        return [fold.earlier() for fold in folds]


def test_a_run_goes_on_after_its_code_is_mended(tmp_path, monkeypatch):
    def methods(fails, c=1.0):
        first = ctgcn.Sklearn(LogisticRegression(C=c))
        return {"first": first, "mine": Flaky(first, fails)}

    with pytest.raises(AssertionError):
        run(features(), methods(True, c=1e-3), workdir=tmp_path / "a")
    with pytest.raises(AssertionError):
        run(features(), methods(True), workdir=tmp_path / "a")
    fresh = run(features(), methods(False), workdir=tmp_path / "b")
    monkeypatch.setattr(ctgcn.Sklearn, "fit", None)
    resumed = run(features(), methods(False), workdir=tmp_path / "a")
    pd.testing.assert_frame_equal(resumed.predictions, fresh.predictions)


def test_diagnosis_starts_from_the_pretrained_checkpoint(tmp_path, monkeypatch):
    """With a step size of 0 in diagnosis, the body must be what Orbax gave, under a new head."""
    real = checkpoints.restore

    def marked(folder, *more):
        state = real(folder, *more)
        state["params"]["body"]["bias"] = np.full(6, 7, np.float32)
        return state

    frozen = replace(CNN, optimizer=optax.sgd(0.0), pretrain="vendor", epochs=1, loss=None)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "restore", marked)
        run(ctgcn.cohort_from_arrays(*volumes()), {"cnn": frozen}, workdir=tmp_path)
    saved = ctgcn.load_model(tmp_path)["replicas"]["seed0-fold0"]
    before, after = (saved[stage]["params"] for stage in ("pretrained", "cnn"))
    assert (after["body"]["bias"] == 7).all()
    np.testing.assert_array_equal(after["body"]["kernel"], before["body"]["kernel"])
    assert not np.allclose(after["top"]["kernel"], before["top"]["kernel"])


def test_a_held_out_label_reaches_no_prediction(result, tmp_path):
    x, table = volumes()
    swapped = table.label.map({"ill": "healthy", "healthy": "ill"})
    table["label"] = table.label.where((table.fold == 1) | (table.index % 3 == 0), swapped)
    changed = run(ctgcn.cohort_from_arrays(x, table), METHODS, workdir=tmp_path)
    for name in METHODS:
        same = scores(changed, name) == scores(result, name)
        assert same[table.fold == 0].all()
        assert not same[table.fold == 1].all()


def test_seeds_and_controls_serve_any_method(tmp_path):
    methods = {"mine": ctgcn.Sklearn(LogisticRegression())}
    found = run(features(200), methods, 2, 3, controls=["shuffled_labels"], workdir=tmp_path)
    assert len(found.predictions) == 2 * 3 * 200
    assert found.metrics["mine"]["auc"]["low"] > 0.8
    shuffled = found.metrics["mine@shuffled_labels"]["auc"]
    assert shuffled["low"] < 0.5 < shuffled["high"]


@dataclass(frozen=True)
class Logits(Flaky):
    def predict(self, data, folds, fits, runtime):
        return [ctgcn.Predictions(np.log(fold.earlier().scores)) for fold in folds]


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("is not a method", {"methods": {"svm": SVC()}}),
        ("at least one", {"methods": {}}),
        ("folds must be", {"folds": 1}),
        ("split must be", {"split": "site"}),
        ("no built-in metric", {"metrics": {"auc": mcc}}),
        ("not one of the controls", {"controls": ["shuffle"]}),
        ("needs scans that are read as volumes", {"controls": ["lungs_removed"]}),
        ("scores are probabilities", {"methods": {"mine": Logits(ctgcn.Linear(), False)}}),
    ],
)
def test_a_mistake_is_named(message, arguments, tmp_path):
    with pytest.raises(InputError, match=message):
        run(features(), workdir=tmp_path, **{"methods": {"linear": ctgcn.Linear()}} | arguments)
