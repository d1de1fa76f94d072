"""Values that were wrapped, shifted or padded give Hounsfield units only if they are right."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ctgcn import InputError, read_scan
from tests.writers import AFFINE, chest, dicom_slices, outside_the_field, save_slices, write_nifti

TRUTH = chest(shape=(32, 24, 8))
OUTSIDE = outside_the_field(TRUTH.shape)


def as_dicom(folder, stored, intercept, bits=16, **tags):
    """The stored values as they are, under any header."""
    slices = list(dicom_slices(np.zeros(stored.shape), **tags))
    for index, data in enumerate(slices):
        data.set_pixel_data(np.ascontiguousarray(stored[:, :, index].T), "MONOCHROME2", bits)
        data.RescaleIntercept = np.broadcast_to(intercept, len(slices))[index]
    return save_slices(folder, slices)


def unsigned(values, bits):
    return (values.astype(int) % 2**bits).astype("u2")


def assert_truth(scan):
    assert scan.hounsfield
    np.testing.assert_array_equal(scan.voxels[~OUTSIDE], TRUTH[~OUTSIDE])
    assert -1024 <= scan.voxels[OUTSIDE].min() <= scan.voxels[OUTSIDE].max() < -900


@pytest.mark.parametrize("bits", [12, 13, 16])
def test_signed_values_declared_unsigned(tmp_path, bits):
    assert_truth(read_scan(as_dicom(tmp_path, unsigned(TRUTH, bits), 0, bits)))
    assert_truth(read_scan(write_nifti(tmp_path / "a.nii", unsigned(TRUTH, bits))))


@pytest.mark.parametrize(("padding", "bits"), [(-2000, 16), (-2000, 12), (-1, 16), (2**15, 16)])
def test_padding_that_wraps_becomes_air(tmp_path, padding, bits):
    stored = unsigned(np.where(OUTSIDE, padding, TRUTH.astype(int) + 1024), bits)
    assert_truth(read_scan(as_dicom(tmp_path, stored, -1024, bits)))


def test_noise_below_zero_that_wraps_is_air_again(tmp_path):
    noisy = np.where(TRUTH < -1015, -1030, TRUTH)
    scan = read_scan(as_dicom(tmp_path, unsigned(noisy + 1024, 16), -1024))
    np.testing.assert_array_equal(scan.voxels, noisy.clip(-1024))


def test_an_intercept_that_was_already_applied(tmp_path):
    scan = read_scan(as_dicom(tmp_path, TRUTH, -1024))
    assert_truth(scan)
    assert "already included" in scan.notes[0]
    with pytest.raises(InputError, match="applied twice"):
        read_scan(write_nifti(tmp_path / "a.nii", TRUTH - 1024))


def test_lungs_that_another_program_clipped_away_are_missed(tmp_path):
    with pytest.raises(InputError, match="lungs were clipped away"):
        read_scan(as_dicom(tmp_path, TRUTH.clip(0).astype("u2"), -1024))


@pytest.mark.parametrize("slope", [0.5, 3])
def test_a_wrong_slope_does_not_give_hounsfield_units(tmp_path, slope):
    stored = ((TRUTH + 1024) * slope).astype("u2")
    with pytest.raises(InputError, match="check RescaleSlope"):
        read_scan(as_dicom(tmp_path, stored, -1024))


def test_lungs_are_not_erased_before_uneven_slices_are_interpolated(tmp_path):
    scan = read_scan(as_dicom(tmp_path, TRUTH, -1024, places=[0, 1, 2, 3, 4, 5.5, 7, 8.5]))
    np.testing.assert_array_equal(scan.voxels[:, :, 0], TRUTH[:, :, 0])


@pytest.mark.parametrize("odd", [[0], [3], [4, 5, 6, 7]])
def test_an_intercept_that_some_slices_lack(tmp_path, odd):
    lacking = np.isin(range(8), odd)
    with pytest.raises(InputError, match="intercept is missing from some slices"):
        read_scan(as_dicom(tmp_path / "a", TRUTH + 1024, np.where(lacking, None, -1024)))
    for shift in (1024, -1024):
        with pytest.raises(InputError, match="some slices and not to others"):
            read_scan(write_nifti(tmp_path / "a.nii", (TRUTH + shift * lacking).astype("i2")))


def test_unsigned_bone_read_as_signed_is_not_clipped_to_air(tmp_path):
    stored = np.where(TRUTH > 600, 2400 - 4096, TRUTH + 1024).astype("i2")
    with pytest.raises(InputError, match="read as signed"):
        read_scan(as_dicom(tmp_path, stored, -1024, 12))


@pytest.mark.parametrize("padding", [-2000, -1024, -1000])
@pytest.mark.parametrize("blur", [0, 0.7])
def test_stored_values_with_padding_and_a_rim_are_not_hounsfield_units(tmp_path, padding, blur):
    stored = ndimage.gaussian_filter(np.where(OUTSIDE, padding, TRUTH + 1024.0), (blur, blur, 0))
    scan = read_scan(write_nifti(tmp_path / "a.nii", stored.astype("f4")))
    assert (scan.hounsfield, scan.value_scale) == (False, "16 bit")
    np.testing.assert_array_equal(scan.voxels, stored.astype("f4"))


def test_declared_padding_does_not_make_stored_values_hounsfield_units(tmp_path):
    stored = np.where(OUTSIDE, -2000, TRUTH + 1024).astype("i2")
    scan = read_scan(as_dicom(tmp_path, stored, 0, PixelPaddingValue=-2000))
    assert (scan.hounsfield, scan.voxels.min()) == (False, stored[~OUTSIDE].min())


LUNGS = (TRUTH > -900) & (TRUTH < -700)
UNUSUAL = {
    "blurred padding": ndimage.gaussian_filter(np.where(OUTSIDE, -3024.0, TRUTH), (0.7, 0.7, 0)),
    "lungs alone": np.where(LUNGS, TRUTH, -2048),
    "lungs alone, resampled": ndimage.gaussian_filter(np.where(LUNGS, TRUTH, -2000.0), 0.5),
    "a crop of lung": TRUTH[7:12, 10:16, 2:6],
    "added slices of zeros": np.pad(TRUTH, ((12, 12), (12, 12), (0, 0)), constant_values=-1000)
    * (np.arange(8) < 6),
    "a lung window": TRUTH.clip(-1000, 400),
    "metal": np.where(TRUTH > 715, 30000, TRUTH),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_volumes_in_hounsfield_units_stay_as_they_are(tmp_path, name):
    voxels = UNUSUAL[name].astype("f4")
    scan = read_scan(write_nifti(tmp_path / "a.nii", voxels))
    assert (scan.hounsfield, scan.notes) == (True, ())
    np.testing.assert_array_equal(scan.voxels, voxels.clip(-1024))


@pytest.mark.parametrize("top", [255, 4095, 65535])
@pytest.mark.parametrize("window", [(-1350, 150), (-160, 240), (-1000, 1000)])
def test_windowed_volumes_are_not_unwrapped(tmp_path, top, window):
    voxels = np.interp(TRUTH, window, (0, top)).astype("u2")
    scan = read_scan(write_nifti(tmp_path / "a.nii", voxels))
    assert not scan.hounsfield
    np.testing.assert_array_equal(scan.voxels, voxels)


@settings(max_examples=120)
@given(
    st.sampled_from([0, 1000, 1024]),
    st.sampled_from([0, -1, -2]),
    st.sampled_from([None, -2000, -2048, -1024]),
    st.sampled_from([12, 16]),
    st.booleans(),
    st.sampled_from(["dicom", "nii", "npy"]),
)
def test_any_encoding_gives_the_truth_or_says_that_it_does_not(
    tmp_path_factory, offset, times, padding, bits, signed, form
):
    """The values are stored with an offset, which the header takes off never, once or twice."""
    folder, stored = tmp_path_factory.mktemp("s"), TRUTH + offset
    stored = stored if padding is None else np.where(OUTSIDE, padding, stored).astype("i2")
    stored, intercept = stored if signed else unsigned(stored, bits), times * offset
    if form == "dicom":
        path = as_dicom(folder, stored, intercept, bits)
    elif form == "nii":
        path = write_nifti(folder / "a.nii", stored.astype("f4") + intercept)
    else:
        np.save(path := folder / "a.npy", stored.astype("i4") + intercept)
    sound = signed and offset + intercept == 0
    try:
        scan = read_scan(path)
    except InputError:
        assert not sound
        return
    if scan.hounsfield or sound:
        inside = ~OUTSIDE & (TRUTH + offset >= 0 if offset else True)  # less wraps, and is air
        np.testing.assert_array_equal(scan.voxels[inside], TRUTH[inside])
        assert scan.hounsfield
        assert np.median(scan.voxels[OUTSIDE]) < -900


def test_a_placeholder_affine_gives_no_spacing(tmp_path):
    for affine in (np.eye(4), np.diag([-1.0, -1, 1, 1]), None):
        scan = read_scan(write_nifti(tmp_path / "a.nii", TRUTH, affine))
        assert not scan.has_spacing
        assert "placeholder" in scan.notes[-1]
    resampled = np.eye(4)
    resampled[:3, 3] = -180, -170, -300
    scan = read_scan(write_nifti(tmp_path / "a.nii", TRUTH, resampled))
    assert (scan.has_spacing, scan.notes) == (True, ())


@pytest.mark.parametrize(
    ("sform", "qform", "note"),
    [
        (AFFINE, AFFINE @ np.diag([1, 1, -1, 1]), "the sform was used"),
        (np.eye(4), AFFINE, "the qform was used"),
    ],
)
def test_two_affines_in_conflict_get_a_note(tmp_path, sform, qform, note):
    image = nib.Nifti1Image(TRUTH, sform)
    image.set_qform(qform, code=1)
    nib.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert_truth(scan)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)
    assert note in scan.notes[0]


def test_real_nodule_crops_are_in_hounsfield_units(samples):
    for path in sorted((samples / "lidc_nodules/scans").iterdir())[::5]:
        scan, expected = read_scan(path), nib.as_closest_canonical(nib.load(path)).get_fdata()
        assert (scan.hounsfield, scan.has_spacing, scan.notes) == (True, True, ())
        np.testing.assert_array_equal(scan.voxels, expected.clip(-1024))
