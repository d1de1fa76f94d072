"""A file that was cut short or altered is named by each command that reads it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from ctgcn import cli, covid_cv, open_cohort
from ctgcn.study.storage.fits import OWNER
from tests.writers import TINY_CONFIG, anatomy, flags_of, write_cohort, write_manifest, write_nifti

CONFIG = replace(TINY_CONFIG, methods=("cnn", "gcn"))
RESULTS = ("*.json", "*.csv", "pictures/*")
READS = {
    "again": RESULTS,
    "show": RESULTS,
    "compare": RESULTS,
    "predict": ("model/*.*", "model/seed0-fold0/cnn/**/*", "model/seed0-fold2/gcn/_METADATA"),
    "reuse": ("config.json", "fits/seed0-fold0*/outputs.npz", "model/seed0-fold0/cnn/d/*"),
}


def cut_short(content):
    return content[: len(content) // 2]


def altered(content):
    """One bit in the middle. In text that is a digit's, so the file can still be read."""
    places = range(len(content) // 2, len(content))
    digits = (at for at in places if content[at : at + 1].isdigit())
    at = next(digits, places[0]) if content.isascii() else places[0]
    if b"NUMPY" in content:  # in the first array, past its header
        at = content.find(b"NUMPY") + 200
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    manifest = write_manifest(folder / "manifest.csv", write_cohort(folder))
    covid_cv(open_cohort(manifest), CONFIG, folder / "whole")
    write_nifti(folder / "new.nii", anatomy(100))
    return folder


def flags_for(command, folder, workdir, out):
    study = [f"--data={folder}/manifest.csv", *flags_of(CONFIG)]
    model, out = [f"--experiment={command}", f"--model={workdir}"], f"--workdir={out}"
    return {
        "again": [*study, f"--workdir={workdir}"],
        "reuse": [*study, f"--reuse={workdir}", out],
        "show": model,
        "compare": [*model, f"--against={folder}/whole", out],
        "predict": [*model, f"--data={folder}/new.nii", out],
    }[command]


@pytest.mark.parametrize("command", READS)
def test_a_damaged_file_is_named(command, folder, tmp_path, capsys):
    workdir, missed = shutil.copytree(folder / "whole", tmp_path / "copy"), []
    for pattern in READS[command]:
        files = sorted(f for f in workdir.glob(pattern) if f.is_file() and f.name != OWNER)
        assert files, pattern
        for file, damage in ((file, damage) for file in files for damage in (cut_short, altered)):
            whole = file.read_bytes()
            file.write_bytes(damage(whole))
            status = cli.main(flags_for(command, folder, workdir, tmp_path / "out"))
            file.write_bytes(whole)
            shutil.rmtree(tmp_path / "out", ignore_errors=True)
            said = capsys.readouterr().err.rpartition("Error: ")[2]
            named = next((p for p in file.parents if p.name in ("cnn", "gcn")), file)
            if status != 1 or f"{named} is" not in said or "damaged" not in said:
                missed.append(f"{file.relative_to(workdir)}, {damage.__name__}: {said[-200:]}")
    assert missed == []


def test_half_a_report_is_drawn_again(folder, tmp_path):
    page = shutil.copytree(folder / "whole", tmp_path / "copy") / "report.html"
    whole = page.read_bytes()
    page.write_bytes(cut_short(whole))
    assert cli.main(flags_for("show", folder, page.parent, None)) == 0
    assert page.read_bytes() == whole


@pytest.mark.usefixtures("no_report")
def test_the_damaged_checkpoint_of_an_interrupted_run_says_what_to_delete(
    folder, tmp_path, capsys, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    flags, states = flags_for("again", folder, tmp_path, None), tmp_path / ".progress/states"
    with monkeypatch.context() as patch:
        patch.setattr("ctgcn.training.checkpoints.Unfinished.forget", interrupt)
        patch.setattr("ctgcn.training.checkpoints.SECONDS_BETWEEN_SAVES", 0)
        assert cli.main(flags) == 130
    for file in states.glob("*/**/d/*"):
        file.write_bytes(altered(file.read_bytes()))
    assert cli.main(flags) == 1
    assert f"damaged. Delete {states};" in capsys.readouterr().err
    shutil.rmtree(states)
    assert cli.main(flags) == 0
    resumed, unbroken = (f / "predictions.csv" for f in (tmp_path, folder / "whole"))
    assert resumed.read_text() == unbroken.read_text()


INTERRUPTED_IMPORT = """
import signal, sys
class Interrupter:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
from ctgcn.cli import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("module", ["absl", "numpy._core.multiarray", "jax"])
def test_ctrl_c_while_a_library_loads_prints_no_traceback(module, folder, tmp_path):
    flags = flags_for("again", folder, tmp_path, None)
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, module, *flags]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert ended.returncode == 130
    assert ended.stderr.endswith("Interrupted.\n")
    assert "Traceback" not in ended.stderr
