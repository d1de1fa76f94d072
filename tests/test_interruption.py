"""Whole commands in processes of their own: killed, short of disk, or on two hosts."""

import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from ctgcn import covid_cv, load_model, open_cohort
from ctgcn.reporting import store
from tests.writers import TINY_CONFIG, flags_of, write_cohort, write_manifest

CONFIG = replace(TINY_CONFIG, conv="native", methods=("cnn", "gcn"))
# Short turns, each of them saved. The process kills itself in the nth call of a function.
PROGRAM = """
import os, resource, sys
from pkgutil import resolve_name
from ctgcn import cli
from ctgcn.training import cnn, gcn, journal
cnn.TURN_VOXELS, gcn.TURN_WORK, journal.SECONDS = 2**13, 2**21, 0
resource.setrlimit(resource.RLIMIT_FSIZE, [int(os.environ.get("ROOM", -1))] * 2)
place, name, calls = sys.argv[1].split()
real, left = getattr(resolve_name(place), name), [int(calls)]
def fatal(*arguments, **more):
    left[0] -= 1
    return real(*arguments, **more) if left[0] else os.kill(os.getpid(), 9)
setattr(resolve_name(place), name, fatal)
sys.exit(cli.main(sys.argv[2:]))
"""
NEVER = "ctgcn.training.turns require_finite -1"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return write_manifest(folder / "manifest.csv", write_cohort(folder))


@pytest.fixture(scope="module")
def unbroken(manifest):
    return covid_cv(open_cohort(manifest), CONFIG, manifest.parent / "run").predictions


def start(manifest, workdir, *flags, kill=NEVER, devices=2, **options):
    places = [f"--data={manifest}", f"--workdir={workdir}"]
    command = [sys.executable, "-c", PROGRAM, kill, *places, *flags_of(CONFIG), *flags]
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": paths} | options
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **pipes)


def finish(process, status=0):
    try:
        said = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == status, said
    return said


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(manifest, unbroken, tmp_path):
    for kill in (
        "os fsync 17",  # while a checkpoint of the CNN is half written
        "ctgcn.training.checkpoints:ocp.Checkpointer close 3",  # between two of the model's parts
        "ctgcn.training.gcn:GcnTrainer fit 1",
        "ctgcn.training.journal:Journal note 3",  # in the middle of the GCN
    ):
        finish(start(manifest, tmp_path, kill=kill), -signal.SIGKILL)
        assert not (tmp_path / "metrics.json").exists()
    said = finish(start(manifest, tmp_path))
    assert "goes on from it" in said
    assert not re.search("^CNN", said, re.MULTILINE)
    assert re.search(r"^gcn +\d\.\d{3} \(", said, re.MULTILINE)
    pd.testing.assert_frame_equal(
        store.read_csv(tmp_path / "predictions.csv"), unbroken, check_exact=True
    )
    assert all(
        one.keys() >= {"pretrained", "cnn", "gcn"}
        for one in load_model(tmp_path)["replicas"].values()
    )
    assert not (tmp_path / ".progress").exists()


def test_a_full_disk_is_named_and_two_hosts_finish_what_one_began(manifest, unbroken, tmp_path):
    finish(
        start(manifest, tmp_path, kill="ctgcn.training.journal:Journal note 20", devices=1),
        -signal.SIGKILL,
    )
    saved = {file: file.read_bytes() for file in tmp_path.glob(".progress/*")}
    said = finish(start(manifest, tmp_path, devices=1, ROOM="20000"), 1)
    assert "Make room" in said
    assert "Traceback" not in said
    assert {file: file.read_bytes() for file in tmp_path.glob(".progress/*")} == saved != {}

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--distributed", f"--coordinator={address}", "--hosts=2"]
    folders = (tmp_path, tmp_path / "on another disk")
    hosts = [
        start(manifest, f, *flags, f"--host_rank={rank}", devices=1)
        for rank, f in enumerate(folders)
    ]
    try:
        leader, follower = map(finish, hosts)
    finally:
        hosts[1].kill()
    assert "goes on from it" in leader
    assert "Report" not in follower
    assert not folders[1].exists()
    assert store.read_json(tmp_path / "analysis.json")["devices"] == "2 x cpu"
    pd.testing.assert_frame_equal(store.read_csv(tmp_path / "predictions.csv"), unbroken, atol=1e-4)


def test_a_mistake_is_answered_without_loading_the_slow_libraries(tmp_path):
    manifest = write_manifest(
        tmp_path / "m.csv", [{"path": f"{n}.nii", "label": n} for n in range(2)]
    )
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['jax', 'sklearn', 'matplotlib']));"
        "from ctgcn.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, f"--data={manifest}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        "0.nii: the file is missing"
        in subprocess.run(command, capture_output=True, text=True, env=environment).stderr
    )
