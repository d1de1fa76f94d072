"""Where the graph helps: few labels, many unlabelled scans, and scanners that differ strongly.

    python -m experiments.few_shot FOLDER [more flags of run.py]

It writes 600 synthetic chests to FOLDER, and trains on 30 of them in each of ten seeds.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import ctgcn
from ctgcn import cli

PATIENTS = 600
# The share of each vendor's image that is scatter. It lightens the lungs, as disease does.
SCATTER = dict(zip("ABCDEF", (0, 0.24, 0.12, 0.3, 0.06, 0.18), strict=True))
STUDY = ("--shape=32,32,16", "--holdout=1,0,19", "--seed=20", "--seeds=10")


def write_cohort(folder: Path) -> None:
    """The phantom, whose vendors are drawn without regard to the label, with scatter added."""
    for scan in pd.read_csv(ctgcn.write_phantom(folder, PATIENTS)).itertuples():
        image = nib.Nifti1Image.from_filename(folder / scan.path)
        voxels = image.get_fdata(dtype=np.float32)
        voxels += SCATTER[scan.vendor[-1]] * (ndimage.uniform_filter(voxels, (21, 21, 13)) - voxels)
        nib.save(nib.Nifti1Image(voxels.round().astype(np.int16), image.affine), folder / scan.path)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    folder, more = Path(sys.argv[1]), sys.argv[2:]
    if not (folder / "manifest.csv").exists():
        write_cohort(folder)
    raise SystemExit(cli.main([f"--data={folder / 'manifest.csv'}", *STUDY, *more]))
