"""A workdir's model/ folder. It is meant to be shared, so it holds no paths or ids."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.config import Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.repeats.seen import repeats_of_saved, save_signatures
from ctgcn.data.names import folded, key
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError, listing
from ctgcn.pipelines import links
from ctgcn.pipelines.inputs import encode
from ctgcn.pipelines.plan import Study
from ctgcn.presets import completed, resolve
from ctgcn.reporting import store

FORMAT = 3
STAGES = ("pretrained", "cnn", "linear", "pso_svm", "gcn")
# Record numbers are few enough to try them all against a fast hash.
SCRYPT = {"n": 2**10, "r": 8, "p": 1, "dklen": 16}


def salted(text: str, salt: str) -> str:
    word = text.casefold().encode("utf-8", "surrogateescape")
    return hashlib.scrypt(word, salt=bytes.fromhex(salt), **SCRYPT).hex()


def _salted_all(cells: Iterable[Any], salt: str) -> list[Any]:
    """Text is hashed. Numbers stay, and what is empty becomes None."""
    listed = list(cells)
    names = list({cell for cell in listed if isinstance(cell, str) and cell})
    with ThreadPoolExecutor() as pool:
        hashes = dict(zip(names, pool.map(salted, names, [salt] * len(names)), strict=True))
    return [hashes.get(cell) if isinstance(cell, str) else cell for cell in listed]


def _identities(scans: pd.DataFrame, salt: str) -> dict[str, list[Any]]:
    """The ways in which a scan can be known again. A header's id holds within its hospital."""
    headers = (
        s.header_patient and f"{key(s.hospital)}/{s.header_patient}" for s in scans.itertuples()
    )
    return {
        # A row's number names nobody.
        "patient": _salted_all(scans.patient.str.replace(r"^row \d+$", "", regex=True), salt),
        "header": _salted_all(headers, salt),
        "image": [hashlib.sha256((salt + d).encode()).hexdigest()[:32] for d in scans.digest],
    }


def write_index(workdir: Path, study: Study) -> None:
    """model.json: the settings, and whom each replica has seen."""
    salt, scans, folder = secrets.token_hex(16), study.cases.table, workdir / "model"
    (vendor, vendors), (hospital, hospitals) = encode(scans.vendor), encode(scans.hospital)
    kept = ("experiment", "settings", "classes", "positive", "synthetic", "versions")
    cells = (
        links.read(study.columns, study.config) if "clusters" in study.record["settings"] else {}
    )
    index = {
        "format": FORMAT,
        **{name: study.record[name] for name in kept},
        "vendors": vendors,
        "hospitals": hospitals,
        "features": study.cases.cohort.feature_names,
        "hounsfield": sorted(set(scans.get("hounsfield", []))),
        "salt": salt,
        "scrypt": SCRYPT,
        "scans": _identities(scans, salt)
        | {"vendor": vendor.tolist(), "hospital": hospital.tolist()},
        "links": {name: _salted_all(column, salt) for name, column in cells.items()},
        "replicas": {
            job.replica.name: {
                "trained_on": np.flatnonzero(job.replica.training).tolist(),
                "prior": job.prior.tolist(),
            }
            for job in study.jobs[: len(study.replicas)]
        },
    }
    folder.mkdir(exist_ok=True)
    save_signatures(study.cases, folder)
    store.write_json(folder / "model.json", index, indent=None)


def _upgraded(index: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had the paper's graph alone, and predicted the most probable class."""
    if index["format"] > 1:
        return index
    names = {"vendor": index["vendors"], "hospital": index["hospitals"]}
    cells = {
        role: [folded([*names[role], ""][code]) for code in index["scans"][role]] for role in names
    }
    even = [1 / len(index["classes"])] * len(index["classes"])
    return index | {
        "settings": index["settings"] | {"balance": "off"},
        "features": [],
        "links": {role: _salted_all(column, index["salt"]) for role, column in cells.items()},
        "replicas": {name: saved | {"prior": even} for name, saved in index["replicas"].items()},
    }


@dataclass(frozen=True)
class Model:
    folder: Path
    index: dict[str, Any]
    config: Config
    restored: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return self.index["classes"]

    @property
    def positive(self) -> int:
        return self.classes.index(self.index["positive"])

    @property
    def replicas(self) -> dict[str, Any]:
        return self.index["replicas"]

    @property
    def links(self) -> links.Cells:
        return self.index["links"]

    @property
    def size(self) -> int:
        return len(self.index["scans"]["image"])

    def prior(self, replica: str) -> np.ndarray:
        return np.array(self.replicas[replica]["prior"])

    def hashed(self, cells: Any) -> dict[str, list[Any]]:
        return {name: _salted_all(column, self.index["salt"]) for name, column in cells.items()}

    def checkpoints(self, stage: str) -> list[Any]:
        """Every replica's, read once."""
        from ctgcn.training import checkpoints  # slow to load

        if stage not in self.restored:
            self.restored[stage] = [
                checkpoints.restore(self.folder / n / stage) for n in self.replicas
            ]
        return self.restored[stage]

    def networks(self) -> list[Any]:
        """The image networks' weights: each replica's, or the frozen ones that all share."""
        from ctgcn.training import checkpoints  # slow to load

        if self.config.tuning == "frozen" and "cnn" not in self.restored:
            self.restored["cnn"] = [checkpoints.restore(self.folder / "backbone")]
        return self.checkpoints("cnn")

    def feature_order(self, names: Sequence[str]) -> list[int]:
        """Where each of the model's features is among `names`. Unnamed ones go by position."""
        own, place = self.index["features"], {folded(name): i for i, name in enumerate(names)}
        if "#1" in (own[0], names[0]) or len(place) < len(names):
            if len(own) != len(names):
                raise InputError(
                    f"The model takes {len(own)} features, but there are {len(names)}."
                )
            return list(range(len(own)))
        if absent := [name for name in own if folded(name) not in place]:
            raise InputError(f"The model needs these features too:{listing(absent)}")
        return [place[folded(name)] for name in own]

    def has_seen(self, cases: Cases) -> np.ndarray:
        """The scans whose patient or image any replica was trained on."""
        trained = sorted({row for saved in self.replicas.values() for row in saved["trained_on"]})
        scans, seen = cases.table, np.zeros(len(cases.table), bool)
        for name, hashes in _identities(scans, self.index["salt"]).items():
            known = set(np.array(self.index["scans"].get(name, [None] * self.size))[trained]) - {
                None
            }
            seen |= [one in known for one in hashes]
        if self.index["format"] > 1:
            seen |= repeats_of_saved(cases, self.folder, trained)
        return scans.group.isin(scans.group[seen]).to_numpy()


def _read_index(workdir: AnyPath) -> tuple[Path, dict[str, Any]]:
    folder = Path(workdir).expanduser()
    folder = folder if (folder / "model.json").exists() else folder / "model"
    try:
        index = store.read_json(folder / "model.json")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{workdir} holds no finished model.") from error
    except ValueError as error:
        raise InputError(f"{folder / 'model.json'} is damaged. Copy it again.") from error
    if index["format"] > FORMAT:
        raise InputError(f"{folder} has format {index['format']}, of a later ctgcn. Upgrade ctgcn.")
    return folder, index


def open_model(workdir: AnyPath) -> Model:
    """From a workdir or its model folder, in any format."""
    folder, index = _read_index(workdir)
    index = _upgraded(index)
    settings = completed(index["settings"], index["experiment"])
    del settings["folds"]  # one split is stored as one fold, which no study may ask for
    return Model(folder, index, resolve(Config(**settings), index["experiment"]))


def load_model(workdir: AnyPath) -> dict[str, Any]:
    """model.json, with each replica's checkpoints under their stage's name as NumPy arrays."""
    from ctgcn.training import checkpoints  # slow to load

    folder, index = _read_index(workdir)
    for name, replica in index["replicas"].items():
        for stage in (stage for stage in STAGES if (folder / name / stage).exists()):
            replica[stage] = checkpoints.restore(folder / name / stage)
    if (folder / "backbone").exists():
        index["backbone"] = checkpoints.restore(folder / "backbone")
    return index
