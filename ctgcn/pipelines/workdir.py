"""Claims a folder for one run, and never for two different ones."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from ctgcn import __version__
from ctgcn.config import Config, spell
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.scans.files import AnyPath, mark_own
from ctgcn.errors import InputError
from ctgcn.presets import EXPERIMENTS, completed, with_earlier_defaults
from ctgcn.reporting import store

FORMAT = 3
LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "scikit-learn")
OUTPUTS = (
    *("config.json", "cohort.json", "metrics.json", "report.html", "figures", "model"),
    *("predictions.csv", "splits.csv", "training.csv", "scans.csv", "excluded.csv"),
    *("analysis.json", "tables", "fits", "saliency", "filtering.csv", "pictures"),
    *("regions.csv", "patients.csv"),
)
PROGRESS = ".progress"


def digest(content: Any, array: np.ndarray | None = None) -> str:
    more = b"" if array is None else array.tobytes()
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + more).hexdigest()


@cache
def _content_name(path: str, changed_ns: int) -> str:
    with open(path, "rb") as stream:
        return f"file-{hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}"


def shareable(setting: str, value: Any) -> Any:
    """A file of weights is named by its content, since settings are shared and paths are not."""
    if setting == "weights" and value and os.path.isfile(path := os.path.expanduser(value)):
        return _content_name(path, os.stat(path).st_ctime_ns)
    return value


def describe(
    experiment: str, settings: dict[str, Any], data_hash: str, synthetic: bool
) -> dict[str, Any]:
    """The content of config.json."""
    return {
        "format": FORMAT,
        "experiment": experiment,
        "settings": json.loads(json.dumps(settings)),
        "data_hash": data_hash,
        "synthetic": synthetic,
        "versions": {"ctgcn": __version__} | {name: metadata.version(name) for name in LIBRARIES},
    }


def describe_run(
    experiment: str, settings: dict[str, Any], cases: Cases, columns: pd.DataFrame
) -> dict[str, Any]:
    names = ["id", "label", "patient", "group", "vendor", "hospital", "fold", "digest", "axes"]
    data_hash = digest(cases.table.reindex(columns=names).to_numpy().tolist())
    others = [columns.to_dict("list"), list(cases.table.get("split", []))]
    return describe(experiment, settings, data_hash, cases.cohort.synthetic) | {
        "columns_hash": digest(others),
        "of_scans": cases.preparation is not None,
    }


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """config.json with the settings that came after it was written."""
    if saved["experiment"] not in EXPERIMENTS:
        return saved
    settings = completed(saved["settings"], saved["experiment"])
    return saved | {"settings": json.loads(json.dumps(settings))}


def as_begun(config: Config, experiment: str, workdir: AnyPath | None) -> Config:
    """A workdir keeps the defaults that it began with, so the command that made it opens it."""
    with suppress(InputError):  # `claim` says what is wrong with a folder
        if workdir and read_record(Path(workdir).expanduser())["format"] < 3:
            return with_earlier_defaults(config, experiment)
    return config


def changed_settings(saved: dict[str, Any], run: dict[str, Any]) -> list[str]:
    old, new = upgraded(saved)["settings"], dict(run["settings"])
    if saved["format"] == 1:  # its default methods were these without gcn_inductive
        new["methods"] = [name for name in new["methods"] if name != "gcn_inductive"]
    return [f"{name}={spell(old.get(name))}" for name in new if old.get(name) != new[name]]


def read_record(folder: Path) -> dict[str, Any]:
    """The config.json of a workdir that a user has named."""
    try:
        saved = store.read_json(folder / "config.json")
        later = saved["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a workdir of ctgcn: it has no config.json of one."
        ) from error
    if later:
        raise InputError(f"{folder} has format {saved['format']}, of a later ctgcn. Upgrade ctgcn.")
    return saved


def _difference(saved: Any, run: dict[str, Any]) -> str:
    if not isinstance(saved, dict) or "data_hash" not in saved:
        return "files of another program"
    if saved["format"] > FORMAT:
        return "a run of a later version of ctgcn"
    if saved["experiment"] != run["experiment"]:
        return f"a run of {saved['experiment']}"
    if run["experiment"] == "inspect":  # it holds no results, and is repeated after each mend
        return ""
    if changed := changed_settings(saved, run):
        return f"a run with other settings ({', '.join(changed)})"
    same = all(saved[name] == run[name] for name in ("data_hash", "columns_hash") if name in saved)
    return "" if same else "a run on other data"


def _require_free(folder: Path, run: dict[str, Any]) -> None:
    if not any((folder / name).exists() for name in OUTPUTS):
        return
    try:
        saved = store.read_json(folder / "config.json")
    except (FileNotFoundError, ValueError):
        saved = None
    if difference := _difference(saved, run):
        raise InputError(f"{folder} already holds {difference}. Name another --workdir.")


@contextmanager
def claim(workdir: AnyPath | None, cohort_name: str, run: dict[str, Any]) -> Iterator[Path]:
    """The run's folder, locked. Without `workdir` it is named from the settings and the data."""
    name = re.sub(r"\W+", "-", cohort_name).strip("-")[:40]
    tag = digest([run["settings"], run["data_hash"], run.get("columns_hash")])[:8]
    folder = Path(workdir or f"runs/{run['experiment']}-{name}-{tag}").expanduser()
    try:
        _require_free(folder, run)
        folder.mkdir(parents=True, exist_ok=True)
        mark_own(folder, OUTPUTS)
        with filelock.FileLock(folder / ".lock", blocking=False):
            _require_free(folder, run)  # another run may have ended just before the lock
            if not (folder / "metrics.json").exists():
                store.write_json(folder / "config.json", run)
            yield folder
    except filelock.Timeout as error:
        raise InputError(
            f"Another run is writing to {folder}. Wait, or name another --workdir."
        ) from error
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        mend = " Make room, and the same command goes on from its last checkpoint." if full else ""
        raise InputError(f"Cannot use the workdir {folder}: {error}.{mend}") from error
