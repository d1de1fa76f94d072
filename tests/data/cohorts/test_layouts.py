"""Scans and cohorts as they are published, exported and unpacked."""

import shutil
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

from ctgcn import InputError, open_cohort, read_scan
from ctgcn.data.cohorts.images import as_images
from ctgcn.data.scans.formats import archives
from tests.writers import (
    AFFINE,
    anatomy,
    cases_of,
    chest,
    windowed,
    write_dicom,
    write_manifest,
    write_nifti,
    write_pictures,
)

TRUTH = chest()
GREY, MASK = windowed(TRUTH), ((TRUTH > -900) & (TRUTH < -700)).astype("u1") * 255


def resave(path, change):
    Image.fromarray(change(np.asarray(Image.open(path)))).save(path)


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def zipped(folder):
    shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    return folder.with_suffix(".zip")


def listed(cohort):
    return [(entry.id, entry.label) for entry in cohort.entries]


def test_pictures_of_unequal_size_make_one_volume(tmp_path):
    write_pictures(tmp_path, GREY, ".bmp")
    for number in (1, 7, 8):
        resave(tmp_path / f"{number}.bmp", lambda page: page.repeat(2, 0).repeat(2, 1))
    scan = read_scan(tmp_path)
    assert np.abs(scan.voxels - GREY).mean() < 2
    assert (scan.format, scan.has_spacing) == ("BMP", False)
    assert "differ in size" in scan.notes[0]
    resave(tmp_path / "9.bmp", lambda page: page[::6, ::6])
    with pytest.raises(InputError, match="far from the size"):
        read_scan(tmp_path)


@pytest.mark.parametrize(("factor", "tolerance"), [(1, 0), (257, 1e-3), (16, 4)])
def test_pictures_of_unequal_depth_make_one_volume(tmp_path, factor, tolerance):
    resave(write_pictures(tmp_path, GREY) / "10.png", lambda page: page * np.uint16(factor))
    scan = read_scan(tmp_path)
    np.testing.assert_allclose(scan.voxels, GREY, atol=tolerance)
    assert "bit depth" in scan.notes[0]


@pytest.mark.parametrize(
    "name", ["{}_mask.png", "mask{}.jpg", "{}m.png", "masks/{}.png", "seg_{}.bmp"]
)
def test_masks_among_pictures_are_not_slices(tmp_path, name):
    write_pictures(tmp_path / "a/P", GREY)
    for number, page in enumerate(MASK.T, 1):
        save_picture(tmp_path / "a/P" / name.format(number), page * (number > 3))
    np.testing.assert_array_equal(read_scan(tmp_path / "a/P").voxels, GREY)
    cohort = open_cohort(tmp_path)
    assert (listed(cohort), len(cohort.left_out)) == ([("a/P", "a")], 20)
    assert len(as_images(cohort, None).entries) == 20


def test_masks_that_take_turns_with_slices_under_one_numbering(tmp_path):
    both = np.stack([MASK, GREY], -1).reshape(32, 24, 40)
    np.testing.assert_array_equal(read_scan(write_pictures(tmp_path, both)).voxels, GREY)


def test_a_cut_multi_page_tiff_is_not_a_shorter_scan(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for page in TRUTH[::-1, ::-1, ::-1].T:
            tiff.write(page, contiguous=False, metadata=None)
    np.testing.assert_array_equal(read_scan(path).voxels, TRUTH)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[12].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="cut short"):
        read_scan(path)


def test_arrays(tmp_path):
    np.save(tmp_path / "xyz.npy", TRUTH)
    np.save(tmp_path / "zyx.npy", TRUTH[::-1, ::-1].T[None])
    np.savez_compressed(tmp_path / "pair.npz", lung_mask=MASK, arr=TRUTH, label=1)
    np.savez(tmp_path / "placed.npz", image=TRUTH, other=TRUTH + 5, affine=AFFINE)
    for path in tmp_path.iterdir():
        scan = read_scan(path)
        np.testing.assert_array_equal(scan.voxels, TRUTH)
        assert (scan.hounsfield, scan.has_spacing) == (True, path.stem == "placed")


def test_arrays_that_are_no_scan_are_named(tmp_path):
    np.savez(tmp_path / "two.npz", a=TRUTH, b=TRUTH)
    np.save(tmp_path / "batch.npy", np.stack([TRUTH] * 2))
    np.save(tmp_path / "objects.npy", TRUTH.astype(object))
    with open(tmp_path / "huge.npy", "wb") as stream:
        header = {"descr": "<i2", "fortran_order": False, "shape": (9000,) * 3}
        np.lib.format.write_array_header_1_0(stream, header)
    causes = {"two": "several", "batch": "4 axes", "objects": "Object", "huge": "impossible size"}
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=causes[path.stem]):
            read_scan(path)


def test_zipped_dicom(tmp_path, monkeypatch):
    write_dicom(tmp_path / "study/DICOM/1", TRUTH)
    path = zipped(tmp_path / "study")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._IM1.dcm", "a resource fork")
    np.testing.assert_array_equal(read_scan(path).voxels, TRUTH)
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        read_scan(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        read_scan(path)


def test_arrays_and_archives_are_scans_unless_they_are_copies(tmp_path):
    for number in range(2):
        zipped(write_dicom(tmp_path / f"a/{number}", anatomy(number)))
    shutil.make_archive(tmp_path / "a/2", "zip", write_dicom(tmp_path / "a/2", anatomy(2)))
    np.save(tmp_path / "a/2/volume.npy", anatomy(2))
    np.save(tmp_path / "a/3.npy", anatomy(3))
    np.save(tmp_path / "a/labels.npy", np.arange(4))
    table = cases_of(open_cohort(tmp_path)).table
    assert sorted(table.id) == ["a/0.zip", "a/1.zip", "a/2", "a/3.npy"]
    assert sorted(table.patient) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("data", ["", "studies"])
def test_mosmed(tmp_path, data):
    for k in range(5):
        write_nifti(tmp_path / f"studies/CT-{k}/study_000{k}.nii.gz", anatomy(k))
    write_nifti(tmp_path / "masks/study_0001_mask.nii.gz", MASK // 255)
    (tmp_path / "dataset_registry.xlsx").touch()
    classes = {"normal": ["CT-0"], "covid": ["CT-1", "ct-2", "CT-3"]}
    cases = cases_of(open_cohort(tmp_path / data, classes=classes))
    assert list(cases.table.label) == ["normal", "covid", "covid", "covid"]
    assert list(cases.table.patient) == [f"study_000{k}" for k in range(4)]
    assert cases.cohort.left_out[-1][1] == "its class was not picked"


@pytest.mark.parametrize(
    "folders",
    [
        ["NCP/1/10", "NCP/1/11", "NCP/2/12", "Normal/2/13", "CP/CP/3/14"],
        [
            "NCP-1/NCP/1/10",
            "NCP-1/NCP/1/11",
            "NCP-2/NCP/2/12",
            "Normal-1/Normal/2/13",
            "CP-1/CP/3/14",
        ],
    ],
)
def test_cc_ccii(tmp_path, folders):
    for k, scan in enumerate(folders):
        write_pictures(tmp_path / scan, windowed(anatomy(k)))
    table = cases_of(open_cohort(tmp_path)).table
    assert list(table.label) == ["cp", "ncp", "ncp", "ncp", "normal"]
    assert list(table.patient) == ["3", "1", "1", "ncp/2", "normal/2"]
    assert list(table.group) == [0, 1, 1, 2, 2]  # the two named 2 might be one person


def test_covid_ct_md(tmp_path):
    for k, name in enumerate(["COVID-19 Cases/P001", "Cap Cases/cap001", "Normal Cases/normal001"]):
        write_dicom(tmp_path / name, anatomy(k), StudyInstanceUID="", SeriesInstanceUID="")
    np.save(tmp_path / "Slice-level-labels.npy", np.zeros((3, 10)))
    assert list(cases_of(open_cohort(tmp_path)).table.patient) == ["P001", "cap001", "normal001"]


@pytest.mark.parametrize(
    "above", [["", ""], ["covid", "normal"], ["part 1/covid", "part 2/normal"]]
)
def test_covid_ctset_with_its_label_sheet(tmp_path, above):
    for k, (patient, series) in enumerate([(1, 2), (1, 3), (2, 2)]):
        folder = tmp_path / above[patient - 1] / f"patient{patient}/SR_{series}"
        write_pictures(folder, (anatomy(k) + 1024).astype("u2"), ".tif")
    rows = [
        {"Patient ID": "patient1", "COVID-19 Infection": "Positive"},
        {"Patient ID": "Patient2", "COVID-19 Infection": "Negative"},
    ]
    sheet = write_manifest(tmp_path / "Patient_details.csv", rows)
    table = cases_of(open_cohort(sheet, columns={"label": "COVID-19 Infection"})).table
    assert list(table.label) == ["positive", "positive", "negative"]
    assert list(table.group) == [0, 0, 1]


def test_a_label_sheet_is_not_misled_by_numbered_classes_series_and_slices(tmp_path):
    for patient in (1, 2, 3):
        write_pictures(
            tmp_path / f"{patient % 2}/{patient}/{4 - patient}", windowed(anatomy(patient))
        )
    write_nifti(tmp_path / "0/4.nii", anatomy(4))
    rows = [{"patient": k, "label": "ab"[k % 2]} for k in range(1, 6)]
    cases = cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows)))
    found = [entry.source.path.relative_to(tmp_path).as_posix() for entry in cases.entries]
    assert found == ["1/1/3", "0/2/2", "1/3/1", "0/4.nii"]
    assert list(map(str, cases.problems)) == ["row 6, 5: no scan matches this row"]


def test_a_name_below_two_classes_is_not_joined_by_guess(tmp_path):
    for k, name in enumerate(["covid/p1", "normal/p1", "covid/p2", "normal/p2"]):
        write_dicom(tmp_path / name, anatomy(k))
    rows = [{"patient": "p1", "label": "Normal"}, {"patient": "p2", "label": "other"}]
    cases = cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows)))
    assert [entry.source.path for entry in cases.entries] == [tmp_path / "normal/p1"]
    assert "several places" in str(cases.problems[0])


@pytest.mark.parametrize("pattern", ["{split}/{label}", "{label}/{split}", "data/{split}/{label}"])
def test_train_val_and_test_folders_are_a_split(tmp_path, pattern):
    for split in ("Train", "validation", "test_set"):
        for label in ("covid", "normal"):
            save_picture(tmp_path / pattern.format(split=split, label=label) / "1.png", GREY[0])
    cohort = open_cohort(tmp_path)
    assert sorted((entry.split, entry.label) for entry in cohort.entries) == [
        (split, label) for split in ("test", "train", "val") for label in ("covid", "normal")
    ]
    assert len({entry.folder for entry in cohort.entries}) == 3  # each split counts from 1
    assert "2 train, 2 val, 2 test" in cohort.notes[0]
    assert listed(open_cohort(tmp_path, known_classes=["covid"])) == listed(cohort)


def test_a_patient_in_two_splits_stays_one_and_an_unlabelled_split_is_no_class(tmp_path):
    for k, name in enumerate(["train/a/P1", "train/b/P2", "val/a/P1", "test/P3", "test/P4"]):
        write_pictures(tmp_path / name, windowed(anatomy(k)))
    cases = cases_of(open_cohort(tmp_path))
    assert (list(cases.table.label), list(cases.table.group)) == (["a", "b", "a"], [0, 1, 0])
    assert [name for name, _ in cases.cohort.left_out] == ["test/P3", "test/P4"]


def test_masks_beside_volumes_and_radiographs_are_left_out(tmp_path):
    write_nifti(tmp_path / "a/1.nii.gz", TRUTH)
    write_nifti(tmp_path / "a/1_lung.nii.gz", MASK)
    write_nifti(tmp_path / "a/P/masked_lungs_roi.nii.gz", TRUTH * (MASK > 0))
    write_nifti(tmp_path / "a/P/segmentation.nii.gz", MASK // 255 * 3)
    for number in range(2):
        save_picture(tmp_path / f"b/images/{number}.png", GREY[:, :, number])
        save_picture(tmp_path / f"b/masks/{number}.png", MASK[:, :, number])
    cohort = open_cohort(tmp_path)
    scans = ["a/1.nii.gz", "a/P/masked_lungs_roi.nii.gz", "b/images/0.png", "b/images/1.png"]
    assert [entry.id for entry in cohort.entries] == scans
    assert [why for _, why in cohort.left_out] == ["it is a mask"] * 4


def test_a_listed_mask_of_0_and_255_is_refused(tmp_path):
    write_nifti(tmp_path / "a.nii", MASK)
    cohort = open_cohort(write_manifest(tmp_path / "m.csv", [{"path": "a.nii", "label": "a"}]))
    assert "it is a mask" in str(cases_of(cohort).problems[0])


BESIDE = {
    "DICOM": lambda folder: write_dicom(folder / "ct", TRUTH),
    "pictures": lambda folder: write_pictures(folder, GREY),
    "a smaller file": lambda folder: write_nifti(folder / "ct.nii.gz", TRUTH),
}


@pytest.mark.parametrize("scan", BESIDE)
def test_a_mask_that_is_not_called_one(tmp_path, scan):
    BESIDE[scan](tmp_path / "a/P")
    write_nifti(tmp_path / "a/P/lung.nii", MASK.astype("f4"))
    write_pictures(tmp_path / "a/P/lesions", MASK)
    cohort = open_cohort(tmp_path)
    assert [entry.source.read().voxels.max() for entry in cohort.entries] in (
        [TRUTH.max()],
        [GREY.max()],
    )
    assert len(cohort.left_out) == 1 + MASK.shape[2]


def test_a_split_within_the_folder_of_its_archive(tmp_path):
    expected = [(split, label) for split in ("test", "train") for label in "ab"]
    for number, (split, label) in enumerate(expected):
        write_nifti(tmp_path / f"chest/{split}/{label}/{number}.nii", TRUTH)
    assert [(entry.split, entry.label) for entry in open_cohort(tmp_path).entries] == expected
