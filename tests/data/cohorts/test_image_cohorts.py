import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage

import ctgcn
from ctgcn import open_cohort
from ctgcn.data.cohorts.cases import read_cases
from ctgcn.data.cohorts.images import as_images, grey
from ctgcn.data.cohorts.prepare import Preparation
from tests import writers


def picture(seed, ill=False):
    """Texture of its own, from 0 to 255, and in the ill a bright spot at the upper left."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48, 40)), 1)
    field[6:18, 4:16] += 2 * ill
    return np.rint((field - field.min()) / np.ptp(field) * 255).astype(np.uint8)


def write_dicom(path, pixels, kind, **tags):
    data = pydicom.Dataset()
    data.set_pixel_data(pixels, kind, 8 * pixels.itemsize)
    data.SOPClassUID, data.Modality = pydicom.uid.ComputedRadiographyImageStorage, "CR"
    data.update(tags)
    data.save_as(path, enforce_file_format=True)


def rotated(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


def with_palette(path, pixels):
    image = Image.fromarray(255 - pixels).convert("P")
    image.putpalette(np.arange(256)[::-1].repeat(3).tolist())
    image.save(path)


FORMS = {
    "rgba.png": lambda f, p: Image.fromarray(p).convert("RGBA").save(f),
    "deep.png": lambda f, p: Image.fromarray(p * np.uint16(257)).save(f),
    "twelve.tif": lambda f, p: Image.fromarray(p * np.uint16(16)).save(f),
    "palette.png": with_palette,
    "rotated.png": rotated,
    "plain.dcm": lambda f, p: write_dicom(f, p * np.uint16(4), "MONOCHROME2"),
    "inverted.dcm": lambda f, p: write_dicom(f, 4095 - p * np.uint16(4), "MONOCHROME1"),
    "colour.dcm": lambda f, p: write_dicom(f, np.stack([p] * 3, -1), "RGB"),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_image_is_the_same_in_any_form(name, tmp_path):
    FORMS[name](tmp_path / name, picture(0))
    np.testing.assert_allclose(ctgcn.read_image(tmp_path / name), picture(0) / 255, atol=1e-5)


def test_volumes_and_folders_become_images_of_one_patient(tmp_path):
    voxels = writers.anatomy()
    writers.write_nifti(tmp_path / "a/one.nii", voxels)
    writers.write_dicom(tmp_path / "a/two", voxels)
    writers.write_pictures(tmp_path / "b/three", writers.windowed(writers.anatomy(1)))
    for name in ("x", "y"):
        write_dicom(tmp_path / f"b/{name}.dcm", picture(ord(name)), "MONOCHROME2", PatientID=name)
    cohort = open_cohort(tmp_path)
    assert len(as_images(cohort, None).entries) == 8 + 8 + 10 + 2
    entries = {entry.id: entry for entry in as_images(cohort, 2).entries}
    assert entries.keys() >= {"a/one.nii #slice 2", "b/x.dcm", "b/three/4.png", "b/three/7.png"}
    nifti, dicom = (
        grey(entries[f"a/{name} #slice 1"].source.read()) for name in ("one.nii", "two")
    )
    np.testing.assert_allclose(nifti, dicom)
    assert np.corrcoef(nifti.ravel(), voxels[::-1, ::-1, 3].T.ravel())[0, 1] > 0.999
    table = read_cases(as_images(cohort, 2), Preparation(grey, "grey", None, is_2d=True)).table
    assert (table.patient.nunique(), table.group.nunique()) == (5, 4)
