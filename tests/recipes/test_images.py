from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy import ndimage
from scipy.special import softmax

import ctgcn
from ctgcn import Config, InputError, open_cohort
from ctgcn.methods.blurred_copies import undo_pull, with_copies
from ctgcn.study.arms import Arms
from tests import writers

CONFIG = Config(backbone="light2", shape=(16, 16), folds=2, epochs=12, batch_size=8, gcn_epochs=40)


def picture(seed, ill=False):
    """Texture of its own, from 0 to 255, and in the ill a bright spot at the upper left."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48, 40)), 1)
    field[6:18, 4:16] += 2 * ill
    return np.rint((field - field.min()) / np.ptp(field) * 255).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(48):
        (place := folder / ("covid" if number % 4 == 0 else "normal")).mkdir(exist_ok=True)
        Image.fromarray(picture(number, number % 4 == 0)).save(place / f"{number}.png")
    Image.fromarray(picture(1)).resize((80, 96)).save(folder / "normal/again.jpg", quality=90)
    return folder


def test_only_training_images_of_the_smallest_class_are_blurred(folder):
    study = ctgcn.plan_study(open_cohort(folder), prepare=ctgcn.Images((16, 16)), folds=2)
    arms = Arms(study, {"metadata": ctgcn.Metadata()}, (), None, None)
    data, folds = with_copies(arms.dataset(study.inputs), plain := arms.reported["metadata"].folds)
    images, count = data.inputs, len(study.labels)
    copied = np.flatnonzero(study.labels == 0).repeat(4)
    for fold, original in zip(folds, plain, strict=True):
        assert list(fold.target[:count]) == list(original.target)
        used = fold.target[count:] >= 0
        assert list(copied[used]) == list(np.flatnonzero(original.target == 0).repeat(4))
    # Scores that are calibrated on the training images, but for odds three times too high.
    share = (original.target == 0).sum() / original.training.sum()
    pulled = np.tile([3 * share, 1 - share], (count, 1)) / (1 + 2 * share)
    undone = softmax(np.log(pulled) + undo_pull(pulled, original), 1)
    np.testing.assert_allclose(undone[:, 0], share, atol=0.01)
    gaps = np.abs(images[count:, None] - images[None, :count]).astype("f").mean((2, 3, 4))
    assert list(gaps[::4].argmin(1)) == list(copied[::4])  # the lightest blur, at least
    assert gaps.min() > 0


def test_radiographs_are_never_turned_upside_down():
    ramp = np.indices((32, 16, 3)).sum(0)[None].repeat(50, 0).astype("f")
    moved = np.asarray(ctgcn.Augmentation(is_2d=True)(jax.random.PRNGKey(0), ramp))
    assert (np.diff(moved, axis=1) >= 0).all()
    assert (np.diff(moved, axis=3) == 1).all()
    assert 10 < (moved[:, 0, 0, 0] > moved[:, 0, -1, 0]).sum() < 40


def test_every_head_from_folders_to_a_saliency_map(folder, tmp_path):
    config = replace(CONFIG, methods=("cnn", "pso_svm", "gcn"))
    study = ctgcn.xray_cv(open_cohort(folder), config, tmp_path / "run")
    assert min(found["auc"]["value"] for found in study.metrics.values()) > 0.9
    assert study.splits.set_index("id").fold[["normal/1.png", "normal/again.jpg"]].nunique() == 1
    assert "the rest may still leak" in (study.workdir / "report.html").read_text()

    Image.fromarray(picture(100, True)).save(tmp_path / "new.png")
    found = ctgcn.predict(study.workdir, tmp_path / "new.png", tmp_path / "new")
    assert list(found.predictions.predicted) == ["covid"] * 3
    assert Image.open(found.workdir / "saliency/scan-1.png").size == (40, 48)


def test_frozen_features_come_from_the_named_file_whose_path_stays_private(folder, tmp_path):
    shapes = {"convs.0": (16, 1, 3, 3), "convs.1": (32, 16, 3, 3), "hidden.0": (64, 6400)}
    rng, file = np.random.default_rng(0), tmp_path / "Secretname.safetensors"
    tensors = {
        f"{name}.weight": 0.1 * rng.standard_normal(shape, "f") for name, shape in shapes.items()
    }
    for (layer, width), part in product(
        enumerate((16, 32)), ("weight", "bias", "running_mean", "running_var")
    ):
        tensors[f"norms.{layer}.{part}"] = np.ones(width, "f")
    save_file(tensors | {"hidden.0.bias": np.zeros(64, "f")}, file)
    rows = [
        {"path": str(f), "label": f.parent.name, "patient": int(f.stem) % 24}
        for f in folder.glob("*/*.png")
    ]
    cohort = open_cohort(writers.write_manifest(tmp_path / "m.csv", rows))
    study = ctgcn.pso_svm_cv(cohort, replace(CONFIG, weights=str(file)), tmp_path / "run")
    stored = ctgcn.load_model(study.workdir)["backbone"]["params"]["convs.0"]["kernel"]
    np.testing.assert_array_equal(stored.transpose(3, 2, 0, 1), tensors["convs.0.weight"])
    assert b"Secretname" not in writers.everything_in(study.workdir)
    assert study.analysis["by_patient"]["cnn"]["auc"]["value"] > 0.9
    assert len((study.workdir / "patients.csv").read_text().splitlines()) == 1 + 3 * 24

    Image.fromarray(picture(100, True)).save(tmp_path / "new.png")
    found = ctgcn.predict(study.workdir, tmp_path / "new.png", tmp_path / "new")
    assert list(found.predictions.predicted) == ["covid"] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": "gone.safetensors"}, "no weights file"),
        ({"backbone": "googlenet"}, "no default weights"),
        ({"backbone": "cnn3d"}, "backbone must be one of light2"),
        ({"shape": (8, 8, 4)}, "two sizes"),
    ],
)
def test_what_cannot_be_had_stops_the_study(change, message, folder, tmp_path):
    with pytest.raises(InputError, match=message):
        ctgcn.slices_cv(open_cohort(folder), replace(CONFIG, **change), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("no_report")
def test_two_phantom_radiographs_that_look_alike_are_not_copies(tmp_path):
    cohort = ctgcn.phantom_cohort()
    cohort = replace(cohort, entries=tuple(cohort.entries[n] for n in (0, 1, 2, 3, 184, 337)))
    result = ctgcn.xray_cv(cohort, ctgcn.Config(folds=2, methods=("metadata",)), tmp_path / "run")
    assert result.analysis["scored"]["patients"] == 6
