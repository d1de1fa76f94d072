import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctgcn import InputError, open_cohort, phantom_cohort, read_scan, write_phantom
from ctgcn.data.cohorts import checks, prepare
from ctgcn.data.scans.read import Files
from tests.writers import (
    anatomy,
    cases_of,
    dicom_slices,
    save_slices,
    windowed,
    write_dicom,
    write_manifest,
    write_nifti,
    write_pictures,
)


def test_header_ids_hold_within_a_hospital_and_placeholders_name_nobody(tmp_path):
    people = [
        ("001", "North"),
        ("001", "NORTH"),
        ("001", "South"),
        ("ANONYMOUS", "North"),
        ("ANONYMOUS", "North"),
        ("", ""),
    ]
    for k, (patient, hospital) in enumerate(people):
        tags = {"PatientID": patient, "InstitutionName": hospital, "Manufacturer": "SIEMENS"}
        write_dicom(tmp_path / f"class{k % 2}/P{k}", anatomy(k), StudyInstanceUID="", **tags)
    table = cases_of(open_cohort(tmp_path)).table.sort_values("folder")
    assert list(table.patient) == ["North/001", "North/001", "South/001", "P3", "P4", "P5"]
    assert table.group.nunique() == 5
    assert set(table.vendor) == {"Siemens"}


def test_an_id_that_everyone_has_is_a_placeholder(tmp_path):
    for k in range(6):
        write_dicom(tmp_path / f"a/P{k}", anatomy(k), PatientID="TRIAL42")
    assert cases_of(open_cohort(tmp_path)).table.group.nunique() == 6


def test_an_id_that_everyone_has_does_not_fill_a_blank_patient(tmp_path):
    rows = [{"path": f"s{k}", "label": "a", "patient": f"p{k}" if k else ""} for k in range(6)]
    for k in range(6):
        write_dicom(tmp_path / f"s{k}", anatomy(k), PatientID="TRIAL42")
    cases = cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows)))
    assert [(p.entry.id, p.error.cause) for p in cases.problems] == [
        ("s0", "the patient is missing")
    ]


def test_a_strangers_slice_between_the_probes_is_still_caught(tmp_path):
    folder = write_dicom(tmp_path / "a/P", anatomy(shape=(8, 8, 40)), PatientID="one")
    save_slices(folder, dicom_slices(anatomy(shape=(8, 8, 1)), PatientID="other"), ["IM1b"])
    assert "several patients" in str(cases_of(open_cohort(tmp_path)).problems[0])


def test_patients_dumped_in_one_folder_are_told_apart(tmp_path):
    for k in range(3):
        write_dicom(tmp_path / "a/batch", anatomy(k), PatientID=f"id{k}")
    table = cases_of(open_cohort(tmp_path)).table
    assert (list(table.patient), table.group.nunique(), table.id.nunique()) == (
        ["id0", "id1", "id2"],
        3,
        3,
    )


@pytest.mark.parametrize("column", ["MRN", "Accession Number"])
def test_a_label_sheet_joins_to_an_export(tmp_path, column):
    for k, name in enumerate(["007", "8", "9"]):
        tags = (
            {"PatientID": name}
            if column == "MRN"
            else {"PatientID": f"p{k}", "AccessionNumber": name}
        )
        write_dicom(tmp_path / f"export/Secretname{k}/ct", anatomy(k), **tags)
    rows = [{column: name, "label": label} for name, label in (("8", "b"), ("7", "a"), ("10", "a"))]
    cases = cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows)))
    assert list(zip(cases.table.id, cases.table.label, strict=True)) == [("8", "b"), ("7", "a")]
    assert [entry.source.path.parent.name for entry in cases.entries] == [
        "Secretname1",
        "Secretname0",
    ]
    assert list(map(str, cases.problems)) == ["row 4, 10: no scan matches this row"]
    assert [name for name, _ in cases.cohort.left_out] == ["9" if column == "MRN" else "p2"]


def test_one_id_at_two_hospitals_is_not_joined_by_guess(tmp_path):
    for k, site in enumerate(["North", "South"]):
        write_dicom(tmp_path / f"export/{k}", anatomy(k), PatientID="001", InstitutionName=site)
    rows = [{"patient": "001", "label": "a", "site": site} for site in ("south", "north", "")]
    cases = cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows)))
    assert [entry.source.path.name for entry in cases.entries] == ["1", "0"]
    assert cases.table.group.nunique() == 2
    assert "several hospitals" in str(cases.problems[0])


def test_all_problems_are_listed_at_once(tmp_path):
    write_nifti(tmp_path / "good.nii", anatomy())
    write_nifti(tmp_path / "mask.nii", (anatomy() > -400).astype("u1"))
    write_nifti(tmp_path / "flat.nii", anatomy() * 0)
    write_nifti(tmp_path / "slice.nii", anatomy()[:, :, :1])
    (tmp_path / "junk.nii.gz").write_text("junk")
    names = ["gone.nii", "junk.nii.gz", "mask.nii", "flat.nii", "slice.nii", ""]
    rows = [{"path": name, "label": "a", "patient": "p"} for name in names]
    rows += [
        {"path": "good.nii", "label": "n/a", "patient": "p"},
        {"path": "good.nii", "label": "a", "patient": ""},
    ]
    with pytest.raises(InputError) as error:
        checks.require_trainable(cases_of(open_cohort(write_manifest(tmp_path / "m.csv", rows))))
    causes = [
        "missing",
        "unreadable",
        "a mask",
        "one value",
        "single slice",
        "no path",
        "label is",
        "patient is",
    ]
    for row, (line, cause) in enumerate(
        zip(str(error.value).splitlines()[1:], causes, strict=True), 2
    ):
        assert line.startswith(f"  row {row}")
        assert cause in line


def test_mixed_units_are_called_out(tmp_path):
    write_nifti(tmp_path / "a/1.nii", anatomy(1))
    write_pictures(tmp_path / "b/2", windowed(anatomy(2)))
    assert (
        "mixes Hounsfield units with other values (1 b"
        in checks.warnings(cases_of(open_cohort(tmp_path)))[0]
    )


def test_one_image_in_five_forms_is_one_group(tmp_path):
    voxels = anatomy(shape=(40, 36, 12))
    write_nifti(tmp_path / "a/1.nii.gz", voxels)
    write_dicom(tmp_path / "a/2", voxels, PatientID="other")
    write_pictures(tmp_path / "a/3", windowed(voxels)[:, :, ::-1])
    write_pictures(tmp_path / "a/4", windowed(voxels), ".jpg", quality=90)
    write_nifti(tmp_path / "a/5.nii", voxels.transpose(1, 0, 2)[::-1] + 1024)
    write_nifti(tmp_path / "b/6.nii", anatomy(1, voxels.shape))  # the same anatomy, scanned again
    cases = cases_of(open_cohort(tmp_path))
    assert list(cases.table.group) == [0, 0, 0, 0, 0, 1]
    checks.require_trainable(cases)
    shutil.move(tmp_path / "a/3", tmp_path / "b")
    with pytest.raises(InputError, match=r"conflicting labels:\n.*a/1.nii.gz \(a\) and b/3 \(b\)"):
        checks.require_trainable(cases_of(open_cohort(tmp_path)))


def test_a_real_chest_is_found_again_as_windowed_jpeg(samples, tmp_path):
    voxels = read_scan(samples / "chest_ct/normal.nii.gz").voxels[:, :, 20:80]
    write_nifti(tmp_path / "a/1.nii", voxels)
    write_pictures(tmp_path / "a/2", windowed(voxels), ".jpg", quality=75)
    write_nifti(
        tmp_path / "a/3.nii", read_scan(samples / "chest_ct/pneumonia.nii.gz").voxels[:, :, 20:80]
    )
    assert cases_of(open_cohort(tmp_path)).table.group.tolist() == [0, 1, 0]


@pytest.fixture
def reads(monkeypatch):
    seen, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda self: seen.append(self.path.name) or read(self))
    return seen


def test_the_cache_serves_only_what_is_unchanged(tmp_path, reads):
    path = write_nifti(tmp_path / "data/a/1.nii", anatomy(1))
    write_dicom(tmp_path / "data/a/2", anatomy(2))
    files = set((tmp_path / "data").rglob("*"))

    def digests(**options):
        reads.clear()
        cohort = open_cohort(tmp_path / "data", cache_dir=tmp_path / "cache")
        return [volume.tobytes() for volume in cases_of(cohort, **options).volumes([0, 1])]

    first = digests()
    assert (digests(), reads) == (first, [])
    assert not set(digests(shape=(4, 4, 4))) & set(first)
    for entry in (tmp_path / "cache").rglob("*.npz"):  # as a full disk or a crash leaves them
        entry.write_bytes(entry.read_bytes()[:-40])
    assert (digests(), len(reads)) == (first, 2)
    before = path.stat()
    write_nifti(path, anatomy(3))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date
    assert (digests()[0] != first[0], reads) == (True, ["1.nii"])
    assert set((tmp_path / "data").rglob("*")) == files


def test_the_cache_sees_a_change_to_a_detached_data_file(tmp_path):
    (tmp_path / "a").mkdir()
    header = "NDims = 3\nDimSize = 14 12 10\nElementType = MET_SHORT\nElementDataFile = other.raw\n"
    (tmp_path / "a/1.mhd").write_text(header)
    digests = set()
    for seed in range(2):
        anatomy(seed).T.tofile(tmp_path / "a/other.raw")
        digests |= set(cases_of(open_cohort(tmp_path)).table.digest)
    assert len(digests) == 2


def test_worker_processes_give_the_same_inputs_and_errors(tmp_path, monkeypatch):
    write_dicom(tmp_path / "data/a/1", anatomy(1, (200, 200, 9)))
    (write_dicom(tmp_path / "data/a/2", anatomy(2)) / "IM4").unlink()
    alone = cases_of(open_cohort(tmp_path / "data", cache_dir=tmp_path / "one"))
    monkeypatch.setattr(prepare, "PARALLEL_BYTES", 0)
    spread = cases_of(open_cohort(tmp_path / "data", cache_dir=tmp_path / "many"))
    assert spread.table.equals(alone.table)
    assert spread.problems[0].error.cause == "slices are missing"


def test_runs_can_fill_one_cache_at_once(tmp_path):
    with ThreadPoolExecutor(3) as runs:
        tables = list(runs.map(lambda _: cases_of(phantom_cohort(12, tmp_path)).table, range(3)))
    assert all(table.equals(tables[0]) for table in tables)
    assert len(list(tmp_path.rglob("*.npz"))) == 12 + 1  # the scans, and the repeats among them


def test_the_written_phantom_is_the_generated_one(tmp_path):
    written, generated = open_cohort(write_phantom(tmp_path, 20)), phantom_cohort(20)
    columns = ["id", "label", "patient", "group", "vendor", "hospital", "digest", "hounsfield"]
    assert cases_of(written).table[columns].equals(cases_of(generated).table[columns])
    assert written.synthetic
    assert not cases_of(written).duplicates
    with pytest.raises(InputError, match="not an empty folder"):
        write_phantom(tmp_path)
