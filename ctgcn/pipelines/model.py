"""A workdir's model/ folder. It is meant to be shared, so it holds no paths or ids."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ctgcn.errors import InputError
from ctgcn.evaluation.splits import Replica
from ctgcn.pipelines.inputs import encode
from ctgcn.reporting import store
from ctgcn.training import checkpoints

FORMAT = 1
# Record numbers are few enough to try them all against a fast hash.
SCRYPT = {"n": 2**10, "r": 8, "p": 1, "dklen": 16}


def salted(text: str, salt: str) -> str:
    word = text.casefold().encode("utf-8", "surrogateescape")
    return hashlib.scrypt(word, salt=bytes.fromhex(salt), **SCRYPT).hex()


def _name(replica: Replica) -> str:
    return f"seed{replica.seed}-fold{replica.number}"


def checkpoint(folder: Path, replica: Replica, stage: str) -> Path:
    return folder / _name(replica) / stage


def write_index(
    folder: Path, run: dict[str, Any], scans: pd.DataFrame, replicas: Sequence[Replica]
) -> None:
    """model.json: the settings, and whom each replica has seen."""
    salt = secrets.token_hex(16)
    patients = {name: salted(name, salt) for name in set(scans.patient)}
    (vendor, vendors), (hospital, hospitals) = encode(scans.vendor), encode(scans.hospital)
    kept = ("experiment", "settings", "classes", "positive", "synthetic", "versions")
    index = {
        "format": FORMAT,
        **{name: run[name] for name in kept},
        "vendors": vendors,
        "hospitals": hospitals,
        "salt": salt,
        "scrypt": SCRYPT,
        "scans": {
            "patient": [patients[name] for name in scans.patient],
            "image": [hashlib.sha256((salt + d).encode()).hexdigest()[:32] for d in scans.digest],
            "vendor": vendor.tolist(),
            "hospital": hospital.tolist(),
        },
        "replicas": {
            _name(r): {"trained_on": (~r.held_out).nonzero()[0].tolist()} for r in replicas
        },
    }
    store.write_json(folder / "model.json", index)


def load_model(workdir: str | Path) -> dict[str, Any]:
    """model.json, with each replica's checkpoints under their stage's name as NumPy arrays."""
    folder = Path(workdir) / "model"
    if not (folder / "model.json").exists():
        raise InputError(f"{workdir} holds no finished model.")
    index = store.read_json(folder / "model.json")
    if index["format"] > FORMAT:
        raise InputError(f"{folder} has format {index['format']}, of a later ctgcn. Upgrade ctgcn.")
    for name, replica in index["replicas"].items():
        for stage in ("pretrained", "cnn", "gcn"):
            if (folder / name / stage).exists():
                replica[stage] = checkpoints.restore(folder / name / stage)
    return index
