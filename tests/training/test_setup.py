"""What the command sets for its process, and what it leaves to the user."""

import os
from unittest.mock import Mock

import pytest

from ctgcn.training.hardware import setup

OWN = "--xla_backend_extra_options=mine"


@pytest.mark.parametrize(("given", "after"), [("--a", f"--a {setup.NO_UNROLLING}"), (OWN, OWN)])
def test_the_user_s_flags_are_kept(monkeypatch, given, after):
    monkeypatch.setenv("XLA_FLAGS", given)
    setup.tune_for_cpus()
    setup.tune_for_cpus()
    assert os.environ["XLA_FLAGS"] == after


@pytest.mark.parametrize(
    ("library", "environment", "changed"),
    [("glibc", {}, True), ("glibc", {"MALLOC_ARENA_MAX": "4"}, False), ("", {}, False)],
)
def test_only_an_untuned_glibc_is_told_to_keep_memory(monkeypatch, library, environment, changed):
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr("platform.libc_ver", lambda: (library, ""))
    monkeypatch.setattr("ctypes.CDLL", load := Mock())
    setup.tune_for_cpus()
    assert load.return_value.mallopt.called == changed
