"""Makes format3.tar.xz: small workdirs of all six experiments, as release 0.3.0 writes them.

    PYTHONPATH=CHECKOUT_OF_742e83e python tests/stored/make_format3.py

Each folder of the archive has a cohort, its study, and what `predict` gave for new scans.
"""

import shutil
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
from PIL import Image

import ctgcn
from ctgcn.models.backbones import BACKBONES, light

COUNT, NEW = 24, 6
SMALL = {"folds": 2, "epochs": 3, "batch_size": 8, "gcn_epochs": 20, "gcn_hidden": 8}
VOLUMES = SMALL | {"shape": (8, 8, 4), "widths": (4, 6), "pretrain_epochs": 1}
IMAGES = SMALL | {"shape": (8, 8), "backbone": "light2", "steps": ()}
# By folder: the experiment, the kind of cohort, and the settings.
STUDIES = {
    "covid": ("covid_cv", "volumes", VOLUMES),
    "covid_paper": ("covid_cv", "volumes", VOLUMES | {"recipe": "paper"}),
    "graph": ("graph_cv", "features", {"split": "hospital", "phenotypes": ("hospital", "age")}),
    "graph_near": ("graph_cv", "features", SMALL | {"recipe": "paper", "neighbours": 3}),
    "copd": ("copd_cv", "chests", SMALL | {"rois": 4, "roi_size": 5}),
    "copd_table": ("copd_cv", "regions", SMALL | {"roi_edges": "near", "roi_rule": "all"}),
    "slices": ("slices_cv", "images", IMAGES | {"methods": ("cnn", "gcn")}),
    "pso_svm": ("pso_svm_cv", "images", IMAGES | {"tuning": "frozen"}),
    "xray": ("xray_cv", "images", IMAGES),
}


def narrow_light2():
    """At its real widths, each of its checkpoints would take 1.5 MB."""
    narrow = BACKBONES["light2"]._replace(trunk=partial(light.light, (4, 2), (6,)))
    return mock.patch.dict(BACKBONES, light2=narrow)


def chest(rng, ill):
    x, y, z = (np.indices((24, 20, 12)) + 0.5) / np.reshape((24, 20, 12), (3, 1, 1, 1)) * 2 - 1
    voxels = np.where((x / 0.9) ** 2 + (y / 0.85) ** 2 < 1, 40.0, -1000)
    lungs = ((np.abs(x) - 0.4) / 0.3) ** 2 + (y / 0.55) ** 2 + (z / 0.9) ** 2 < 1
    voxels[lungs] = -850 - 40 * ill
    return (voxels + 30 * rng.integers(-2, 3, voxels.shape)).clip(-1024).astype(np.int16)


def write_cohort(folder, kind):
    """train.csv and new.csv. The release takes `healthy control` for the positive class."""
    rng, rows = np.random.default_rng(0), []
    folder.mkdir()
    for n in range(COUNT + NEW):
        ill = n % 3 == 0
        row = {
            "patient": f"p{n}",
            "label": "covid" if ill else "healthy control",
            "vendor": "Canon" if n == COUNT else ("GE", "Siemens")[n // 3 % 2],
            "hospital": f"H{n // 6 % 3}",
            "age": 40 + n % 7,
        }
        if kind in ("volumes", "chests"):
            noise = rng.normal(-700 + 150 * ill * (np.arange(8) > 3)[:, None], 150, (8, 8, 4))
            voxels = chest(rng, ill) if kind == "chests" else noise.astype(np.int16)
            nib.save(nib.Nifti1Image(voxels, np.diag([12, 12, 20, 1])), folder / f"{n}.nii.gz")
            rows.append(row | {"path": f"{n}.nii.gz"})
        elif kind == "images":
            pixels = rng.integers(0, 180, (12, 12)) + 60 * ill * (np.arange(12) > 5)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{n}.png")
            rows.append(row | {"path": f"{n}.png"})
        else:
            rows += [
                row | {f"f{k}": round(rng.normal(ill), 3) for k in range(6)}
                for _ in range(4 if kind == "regions" else 1)
            ]
    table = pd.DataFrame(rows)
    is_new = table.patient.str[1:].astype(int) >= COUNT
    for name, part in (("train", table[~is_new]), ("new", table[is_new])):
        if kind == "features":
            part.filter(regex=r"^f\d").to_csv(folder / f"{name}_features.csv", index=False)
            part = part.drop(columns=part.filter(regex=r"^f\d").columns)
        part.to_csv(folder / f"{name}.csv", index=False)


def options(root, name, part):
    """What `open_cohort` and `predict` take for the `part` train or new."""
    kind = STUDIES[name][1]
    features = {"features": root / kind / f"{part}_features.csv"} if kind == "features" else {}
    return {"data": root / kind / f"{part}.csv", **features}


def run_study(root, name, workdir, quiet=True, **changes):
    experiment, _, settings = STUDIES[name]
    cohort = ctgcn.open_cohort(**options(root, name, "train"))
    more = {"reuse": changes.pop("reuse")} if "reuse" in changes else {}
    config = ctgcn.Config(**settings | changes)
    return getattr(ctgcn, experiment)(cohort, config, workdir, quiet, **more)


def main(root):
    assert ctgcn.__version__ == "0.3.0"
    for kind in {kind for _, kind, _ in STUDIES.values()}:
        write_cohort(root / kind, kind)
    for name in STUDIES:
        study, scored = root / name / "study", root / name / "scored"
        run_study(root, name, study)
        ctgcn.predict(study, workdir=scored, quiet=True, saliency=0, **options(root, name, "new"))
        for folder in (study, scored):  # these are large, and are drawn again
            shutil.rmtree(folder / "figures")
            (folder / "report.html").unlink()
    for folder in root.glob("*/*/saliency"):
        shutil.rmtree(folder)
    (root / "copd/study/pictures/regions.npz").unlink()
    with tarfile.open(Path(__file__).with_name("format3.tar.xz"), "w:xz") as archive:
        for folder in sorted(root.iterdir()):
            archive.add(folder, folder.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, narrow_light2():
        main(Path(scratch))
