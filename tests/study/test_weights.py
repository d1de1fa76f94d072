"""--weights=WORKDIR: three studies of different patients, each begun from the one before."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import ctgcn
from ctgcn import InputError, cli
from tests.writers import TINY_CONFIG, everything_in, flags_of, write_cohort, write_manifest

pytestmark = pytest.mark.usefixtures("no_report")
CONFIG = replace(TINY_CONFIG, methods=("cnn",))
# So small a step that the network stays where it began. Its widths are left to the weights.
STILL = replace(CONFIG, learning_rate=1e-7, widths=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("Secretname")


@pytest.fixture(scope="module")
def cohorts(folder):
    rows = write_cohort(folder, patients=54)
    rows = [row | {"path": str(folder / row["path"])} for row in rows]
    return rows[:36], rows[36:72], rows[72:]


def study(rows, workdir, config=STILL, weights=None):
    manifest = write_manifest(workdir.with_suffix(".csv"), rows)
    config = replace(config, weights=weights and str(weights))
    return cli.main([f"--data={manifest}", f"--workdir={workdir}", *flags_of(config)])


@pytest.fixture(scope="module")
def second(folder, cohorts):
    """The first study is then moved away: the second must not depend on it."""
    assert study(cohorts[0], folder / "first", CONFIG) == 0
    assert study(cohorts[1], folder / "second", weights=folder / "first") == 0
    (folder / "first").rename(folder / "moved")
    return folder / "second"


def networks(workdir):
    return [saved["cnn"]["params"] for saved in ctgcn.load_model(workdir)["replicas"].values()]


def test_every_fold_starts_from_the_first_folds_network_under_a_new_head(second, folder):
    start, other, _ = networks(folder / "moved")
    for found in networks(second):
        for layer in ("conv0", "conv1"):
            np.testing.assert_allclose(found[layer]["kernel"], start[layer]["kernel"], atol=1e-5)
            assert not np.allclose(found[layer]["kernel"], other[layer]["kernel"], atol=0.01)
        assert not np.allclose(found["head"]["kernel"], start["head"]["kernel"], atol=0.01)
    words = ctgcn.open_result(second, quiet=True).analysis["description"]["methods"]["cnn"]
    assert "from the weights of an earlier study on 36 other scans" in words


def test_no_path_reaches_what_is_shared(second, folder):
    shared = ("config.json", "analysis.json", "report.html", "model")
    found = everything_in(*(second / name for name in shared))
    assert b"Secretname" not in found
    assert b"MRN000" not in found


@pytest.mark.parametrize("ancestor", [0, 1])
def test_nobody_is_scored_whom_the_weights_or_their_ancestors_have_seen(
    ancestor, second, cohorts, tmp_path, capsys
):
    seen, fresh = cohorts[ancestor][0], cohorts[2]
    same_patient = fresh[0] | {"patient": seen["patient"]}
    same_image = seen | {"patient": "renamed"}
    for row in (same_patient, same_image):
        assert study([row, *fresh[2:]], tmp_path / "third", weights=second) == 1
        assert f"cannot be held out:\n  {row['path']}\nTake" in capsys.readouterr().err
        assert not (tmp_path / "third").exists()
        with pytest.raises(InputError, match="trained on the patient or image of every"):
            ctgcn.predict(second, write_manifest(tmp_path / "new.csv", [row]), tmp_path / "new")


def test_a_model_folder_serves_and_passes_on_whom_it_has_seen(second, cohorts, tmp_path):
    shutil.copytree(second / "model", tmp_path / "shared")
    assert study(cohorts[2], tmp_path / "third", weights=tmp_path / "shared") == 0
    shutil.rmtree(tmp_path / "shared")
    manifest = write_manifest(tmp_path / "new.csv", [rows[0] for rows in cohorts])
    with pytest.raises(InputError, match="trained on the patient or image of every"):
        ctgcn.predict(tmp_path / "third", manifest, tmp_path / "new")


def test_weights_that_do_not_fit_are_refused(second, cohorts, tmp_path, capsys):
    assert study(cohorts[2], tmp_path / "a", replace(STILL, widths=(6, 9)), second) == 1
    assert "conv1/kernel" in capsys.readouterr().err
    assert study(cohorts[2], tmp_path / "b", weights=tmp_path / "nowhere") == 1
    assert "nowhere holds no finished model" in capsys.readouterr().err
