"""Public scans read as SimpleITK reads them."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from ctgcn import read_scan
from tests.data.scans.test_scans import seen
from tests.writers import LPS


def assert_equals_itk(scan, image, tolerance=0.0):
    image = sitk.DICOMOrient(image, "RAS")
    expected = np.maximum(sitk.GetArrayFromImage(image).T, -1024)
    np.testing.assert_allclose(scan.voxels, expected, atol=tolerance, rtol=0)
    for corner in (
        (0, 0, 0),
        (*(n - 1 for n in image.GetSize()[:2]), max(image.GetDepth() - 2, 0)),
    ):
        place = image.TransformIndexToPhysicalPoint(corner)
        np.testing.assert_allclose((LPS @ scan.affine @ [*corner, 1])[:3], place, atol=0.02)


@pytest.mark.parametrize(
    "name", ["chest_ct/covid_dicom", "dicom_forms/feet_first", "dicom_forms/lung_pair/dicom"]
)
def test_real_series_equal_simpleitk(samples, name):
    files = sorted(
        (samples / name).iterdir(), key=lambda f: pydicom.dcmread(f).ImagePositionPatient[2]
    )
    assert_equals_itk(read_scan(samples / name), sitk.ReadImage(files))


def test_real_files_equal_simpleitk(samples):
    syntaxes = sorted((samples / "dicom_forms/transfer_syntaxes").iterdir())
    assert len(syntaxes) == 13
    for path in (*syntaxes, samples / "chest_ct/normal.nii.gz"):
        step = 33 if path.stem == "JPEGProcess1" else 2.1 if path.stem == "JPEGProcess2_4" else 0
        assert_equals_itk(read_scan(path), sitk.ReadImage(path), step)  # lossy decoders round apart


def test_a_real_lung_is_the_same_as_dicom_and_as_nifti(samples):
    a, b = (
        read_scan(samples / "dicom_forms/lung_pair" / name) for name in ("dicom", "phantom.nii.gz")
    )
    np.testing.assert_array_equal(seen(a, (64, 64, 32)), seen(b, (64, 64, 32)))


def test_a_real_tilted_head_starts_and_ends_where_its_slices_do(samples):
    folder = samples / "dicom_forms/tilted_uneven"
    scan, files = read_scan(folder), sorted(folder.iterdir())
    for file, k in ((files[0], 0), (files[-1], scan.voxels.shape[2] - 1)):
        image = sitk.ReadImage(file)
        np.testing.assert_allclose(
            (LPS @ scan.affine @ [511, 511, k, 1])[:3], image.GetOrigin(), atol=0.01
        )
        expected = np.maximum(sitk.GetArrayFromImage(image)[0].T, -1024)
        np.testing.assert_allclose(scan.voxels[::-1, ::-1, k], expected, atol=0.01)
