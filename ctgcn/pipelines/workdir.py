"""Claims a folder for one run, and never for two different ones."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from ctgcn import __version__
from ctgcn.data.cases import Cases
from ctgcn.data.files import mark_own
from ctgcn.errors import InputError
from ctgcn.reporting import store

FORMAT = 1
LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "scikit-learn")
OUTPUTS = (
    *("config.json", "cohort.json", "metrics.json", "report.html", "figures", "model"),
    *("predictions.csv", "splits.csv", "training.csv", "scans.csv", "excluded.csv"),
)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def describe_run(experiment: str, settings: dict[str, Any], cases: Cases) -> dict[str, Any]:
    """The content of config.json."""
    columns = ["id", "label", "patient", "group", "vendor", "hospital", "fold", "digest", "axes"]
    return {
        "format": FORMAT,
        "experiment": experiment,
        "settings": json.loads(json.dumps(settings)),
        "data_hash": _digest(cases.table.reindex(columns=columns).to_numpy().tolist()),
        "synthetic": cases.cohort.synthetic,
        "versions": {"ctgcn": __version__} | {name: metadata.version(name) for name in LIBRARIES},
    }


def _difference(saved: Any, run: dict[str, Any]) -> str:
    if not isinstance(saved, dict) or "data_hash" not in saved:
        return "files of another program"
    if saved["format"] > FORMAT:
        return "a run of a later version of ctgcn"
    if saved["experiment"] != run["experiment"]:
        return f"a run of {saved['experiment']}"
    if run["experiment"] == "inspect":  # it holds no results, and is repeated after each mend
        return ""
    old = saved["settings"]
    changed = [
        f"{name}={old.get(name)}" for name, new in run["settings"].items() if old.get(name) != new
    ]
    if changed:
        return f"a run with other settings ({', '.join(changed)})"
    return "" if saved["data_hash"] == run["data_hash"] else "a run on other data"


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
def claim(
    workdir: str | os.PathLike[str] | None, cohort_name: str, run: dict[str, Any]
) -> Iterator[Path]:
    """The run's folder, locked. Without `workdir` it is named from the settings and the data."""
    name = re.sub(r"\W+", "-", cohort_name).strip("-")[:40]
    tag = _digest([run["settings"], run["data_hash"]])[:8]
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
        raise InputError(f"Cannot use the workdir {folder}: {error}.") from error
