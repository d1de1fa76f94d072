"""One small case of each way in which real cohorts have been misread."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from ctgcn import InputError, open_cohort, read_image, read_scan
from ctgcn.data.cohorts.cases import read_cases
from tests.data.scans.test_images import FILM, OUTSIDE, film, stretched
from tests.data.scans.test_series import DERIVED, ENHANCED, TRUTH, assert_truth, part, read, spoil
from tests.data.scans.test_values import as_dicom, unsigned
from tests.writers import (
    AFFINE,
    dicom_slices,
    outside_the_field,
    windowed,
    write_nifti,
    write_pictures,
)

PADDED = outside_the_field(TRUTH.shape)
STORED = np.where(PADDED, -2000, TRUTH + 1024).astype("i2")
IODINE = np.repeat(TRUTH > -300, 2, axis=2) * np.int16(30)
FOLDERS = {
    "phases half a step apart": lambda: [part(TRUTH), part(ENHANCED, shift=0.5, first=21)],
    "passes sharing one slice": lambda: [
        part(TRUTH, range(12), AcquisitionNumber=1),
        part(TRUTH, range(11, 20), first=13, AcquisitionNumber=2),
    ],
    "bolus tracking outnumbers the scan": lambda: [
        dicom_slices(TRUTH[:, :, [10] * 24], places=[10] * 24, SeriesNumber=1),
        part(TRUTH),
    ],
    "an iodine map beside a derived scan": lambda: [
        dicom_slices(IODINE, signed=False, ImageType=DERIVED, SeriesNumber=1),
        part(TRUTH, ImageType=DERIVED),
    ],
    "a decimal comma in the thickness": lambda: [
        spoil(part(TRUTH), "SliceThickness", "DS", b"2,50")
    ],
}


@pytest.mark.parametrize("name", FOLDERS)
def test_the_whole_scan_is_read(tmp_path, name):
    assert_truth(read(tmp_path, *FOLDERS[name]()))


def test_a_field_of_view_that_changes_midway_is_refused(tmp_path):
    with pytest.raises(InputError, match="field of view"):
        read(tmp_path, part(TRUTH, range(12)), part(TRUTH, range(12, 20), PixelSpacing=[1, 1]))


def test_twelve_signed_bits_declared_unsigned(tmp_path):
    scan = read_scan(as_dicom(tmp_path, unsigned(TRUTH, 12), 0, 12))
    np.testing.assert_array_equal(scan.voxels, TRUTH)


def test_unsigned_padding_that_wraps(tmp_path):
    scan = read_scan(as_dicom(tmp_path, unsigned(STORED, 16), -1024))
    np.testing.assert_array_equal(scan.voxels, np.where(PADDED, -1024, TRUTH))


def test_an_intercept_that_was_already_applied(tmp_path):
    np.testing.assert_array_equal(read_scan(as_dicom(tmp_path, TRUTH, -1024)).voxels, TRUTH)


def test_stored_values_with_padding_in_nifti(tmp_path):
    assert not read_scan(write_nifti(tmp_path / "a.nii", STORED)).hounsfield


def test_nifti_forms_in_conflict(tmp_path):
    image = nib.Nifti1Image(TRUTH, AFFINE)
    image.set_qform(AFFINE @ np.diag([-1, 1, 1, 1]), 1, update_affine=False)
    nib.save(image, tmp_path / "a.nii")
    assert_truth(scan := read_scan(tmp_path / "a.nii"))
    assert "sform and qform disagree" in scan.notes[0]


def test_masks_between_slice_pictures(tmp_path):
    write_pictures(tmp_path, windowed(TRUTH))
    write_pictures(tmp_path, (TRUTH < -500) * np.uint8(255), "_mask.png")
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, windowed(TRUTH))


def test_pictures_of_unequal_size(tmp_path):
    write_pictures(tmp_path, windowed(TRUTH))
    Image.open(tmp_path / "3.png").resize((21, 15)).save(tmp_path / "3.png")
    scan = read_scan(tmp_path)
    assert np.corrcoef(scan.voxels.ravel(), windowed(TRUTH).ravel())[0, 1] > 0.99
    assert "differ in size" in scan.notes[0]


def test_a_film_with_a_window_and_a_bright_marker(tmp_path):
    marked = FILM.copy()
    marked[:2, :2] = 60000
    film(tmp_path / "a", marked, WindowCenter=2000.5, WindowWidth=3001)
    np.testing.assert_allclose(
        read_image(tmp_path / "a"), stretched(marked.clip(500, 3500)), atol=1e-5
    )


def test_a_film_with_padding(tmp_path):
    data = film(tmp_path / "a", np.where(OUTSIDE, 0, FILM).astype("u2"))
    data.add_new("PixelPaddingValue", "US", 0)
    data.save_as(tmp_path / "a", enforce_file_format=True)
    image = read_image(tmp_path / "a")
    np.testing.assert_allclose(image[~OUTSIDE], stretched(FILM[~OUTSIDE]), atol=1e-5)
    assert not image[OUTSIDE].any()


ROW = np.arange(200)
ILL = ROW < 100
LABELS = pd.DataFrame({"label": np.where(ILL, "covid", "normal")})
NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 40))).add_prefix("f")
SIGNAL = NOISE.iloc[:, :5] + 0.9 * ILL[:, None]


@pytest.fixture
def cases(tmp_path):
    def cases(manifest, features):
        manifest.to_csv(tmp_path / "m.csv", index=False, encoding="utf-8")
        features.to_csv(tmp_path / "f.csv", index=False)
        return read_cases(open_cohort(tmp_path / "m.csv", features=tmp_path / "f.csv"))

    return cases


def auc(cases):
    """What scikit-learn makes of the features, labels and groups as they were read."""
    x, table = [entry.values for entry in cases.entries], cases.table
    model = make_pipeline(SimpleImputer(), LogisticRegression())
    folds = GroupKFold(5, shuffle=True, random_state=0)
    labels, groups = list(table.label), list(table.group)
    return cross_val_score(model, x, labels, groups=groups, cv=folds, scoring="roc_auc").mean()


def test_rows_in_another_order(cases):
    ids = {"ID": [f"P{row}" for row in ROW]}
    assert auc(cases(LABELS.assign(**ids), SIGNAL.assign(**ids).sample(200, random_state=0))) > 0.85


def test_a_row_number_among_the_features(cases):
    assert auc(cases(LABELS, NOISE.assign(record_id=ROW))) < 0.65


def test_a_patient_column_in_the_features_alone(cases):
    features = NOISE.iloc[ROW // 4].reset_index(drop=True) + 0.1 * NOISE
    found = cases(LABELS, features.assign(patient=[f"P{row // 4}" for row in ROW]))
    assert found.table.group.nunique() == 50
    assert auc(found) < 0.75


def test_label_spellings(cases):
    labels = np.resize(["COVID-19", "normal", "covid19", "COVID-19", "unknown"], 200)
    found = cases(pd.DataFrame({"label": labels}), SIGNAL)
    assert found.table.label.value_counts().to_dict() == {"covid-19": 120, "normal": 40}


def test_empty_cells(cases):
    found = cases(LABELS, SIGNAL.mask(NOISE.to_numpy()[:, -5:] > 2))
    assert len(found.table) == 200
    assert auc(found) > 0.85


def test_utf8_that_is_valid_windows_1252_too(cases):
    names = ["São José", "North"] * 100
    assert list(cases(LABELS.assign(hospital=names), SIGNAL).table.hospital) == names
