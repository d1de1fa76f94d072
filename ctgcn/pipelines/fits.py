"""A workdir's fits/ folder: each trained image network's outputs, for resuming and for reuse."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ctgcn.config import IMAGE
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError
from ctgcn.pipelines.plan import Job, Study, distinct
from ctgcn.pipelines.workdir import changed_settings, read_record
from ctgcn.reporting.console import Console

STAGES = ("pretrained", "cnn", "linear")


def outputs(workdir: Path, name: str) -> Path:
    """Written last, so it marks the fit as whole."""
    return workdir / "fits" / name / "outputs.npz"


def weights(workdir: Path, name: str, job: Job) -> Path:
    """The main run's are the model. A sweep's or a control's lie beside their outputs."""
    return workdir / "model" / job.replica.name if job.variant.is_main else workdir / "fits" / name


def reusable(earlier: AnyPath, study: Study) -> dict[str, Path]:
    """The fits of this study that an earlier workdir has, each with that workdir."""
    folder = Path(earlier).expanduser()
    saved = read_record(folder)
    if saved["data_hash"] != study.record["data_hash"]:
        raise InputError(f"--reuse: {folder} is a run on other data.")
    names = [name for name in distinct(study.jobs, IMAGE) if outputs(folder, name).exists()]
    if not names:
        changed = ", ".join(changed_settings(saved, study.record))
        raise InputError(
            f"--reuse: {folder} has no image network with these folds and settings in fits/."
            + f" It was run with {changed}." * bool(changed)
        )
    return dict.fromkeys(names, folder)


def adopt(found: Mapping[str, Path], study: Study, workdir: Path, console: Console) -> None:
    jobs = distinct(study.jobs, IMAGE) if found else {}
    for name, folder in found.items():
        source, target = outputs(folder, name), outputs(workdir, name)
        if target.exists():
            continue
        beside = any((source.parent / stage).exists() for stage in STAGES)
        home = source.parent if beside else folder / "model" / jobs[name].replica.name
        if not home.is_dir():
            raise InputError(f"--reuse: {home} is missing.")
        for stage in (stage for stage in STAGES if (home / stage).exists()):
            shutil.copytree(
                home / stage, weights(workdir, name, jobs[name]) / stage, dirs_exist_ok=True
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target.with_suffix(".part"))
        target.with_suffix(".part").replace(target)
    if found:
        console.say(f"Reusing {len(found)} of {len(jobs)} image networks.")
