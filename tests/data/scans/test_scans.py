import gzip
import shutil
from itertools import permutations

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from ctgcn import InputError, read_scan
from ctgcn.data.scans.formats.dicom_spacing import find_gap
from ctgcn.imaging.resample import network_input
from tests.writers import (
    AFFINE,
    LPS,
    anatomy,
    dicom_slices,
    save_slices,
    windowed,
    write_dicom,
    write_nifti,
    write_pictures,
)

VOXELS = anatomy()
ORIENTATIONS = st.tuples(
    st.sampled_from([*permutations(range(3))]), st.tuples(*[st.booleans()] * 3)
)
CODECS = {
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(
        a.view("u2"), lossless=True, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda a: imagecodecs.jpegls_encode(a.view("u2")),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True
    ),
}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless, *CODECS]


def reoriented(order, flips):
    """The same anatomy in the same place, stored with other axes."""
    voxels, affine = VOXELS.transpose(order), AFFINE[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        voxels = np.flip(voxels, axis)
        affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
        affine[:, axis] *= -1
    return voxels, affine


def encoded(slices, syntax):
    for data in slices:
        if syntax == uid.RLELossless:
            data.compress(syntax, encoding_plugin="pydicom")
        elif syntax in CODECS:
            data.PixelData = encapsulate([bytes(CODECS[syntax](data.pixel_array))])
            data["PixelData"].VR = "OB"
        data.file_meta.TransferSyntaxUID = syntax
        yield data


def seen(scan, shape=(8, 8, 4)):
    return network_input(scan.voxels, scan.affine, scan.hounsfield, shape)


def assert_anatomy(scan):
    np.testing.assert_array_equal(scan.voxels, VOXELS)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-3)
    assert scan.hounsfield
    np.testing.assert_array_equal(seen(scan), network_input(VOXELS, AFFINE, True, (8, 8, 4)))


@settings(max_examples=60)
@given(ORIENTATIONS, st.sampled_from(SYNTAXES), st.booleans(), st.booleans(), st.randoms())
def test_dicom_in_any_orientation_order_and_encoding(
    tmp_path_factory, orientation, syntax, signed, blank, random
):
    tags = {"SeriesInstanceUID": "", "StudyInstanceUID": ""} if blank else {}
    slices = list(dicom_slices(*reoriented(*orientation), signed, slopes=(1, 0.5, 0.25), **tags))
    for data, number in zip(slices, random.sample(range(99), len(slices)), strict=True):
        data.InstanceNumber = number
    random.shuffle(slices)
    assert_anatomy(read_scan(save_slices(tmp_path_factory.mktemp("s"), encoded(slices, syntax))))


def write_itk(path, voxels, affine):
    image, lps = sitk.GetImageFromArray(voxels.T), LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetDirection((lps[:3, :3] / spacing).ravel())
    image.SetOrigin(lps[:3, 3])
    sitk.WriteImage(image, path, useCompression=path.suffix == ".nrrd")
    return path


@settings(max_examples=60)
@given(
    ORIENTATIONS,
    st.sampled_from([".nii", ".nii.gz", ".NII.GZ", ".nrrd", ".nhdr", ".mha", ".mhd"]),
    st.booleans(),
)
def test_volume_files_in_any_orientation(tmp_path_factory, orientation, suffix, variant):
    path, (voxels, affine) = tmp_path_factory.mktemp("s") / f"a{suffix}", reoriented(*orientation)
    if "nii" not in suffix.lower():
        write_itk(path, voxels.astype("f4" if variant else "i2"), affine)
    elif variant:  # NIfTI-2, scaled, with a trailing axis
        image = nib.Nifti2Image(((voxels + 2000) * 2).astype("u2")[..., None], affine)
        image.header.set_slope_inter(0.5, -2000)
        nib.save(image, path)
    else:
        write_nifti(path, voxels, affine)
    assert_anatomy(read_scan(path))


def test_enhanced_multiframe(tmp_path):
    slices = list(dicom_slices(VOXELS, signed=False))[::-1]
    whole = slices[0]

    def group(source, **sequences):
        item = pydicom.Dataset()
        for name, keywords in sequences.items():
            inner = pydicom.Dataset()
            inner.update({keyword: source.get(keyword) for keyword in keywords.split()})
            setattr(item, f"{name}Sequence", [inner])
        return item

    own = {
        "PlanePosition": "ImagePositionPatient",
        "PixelValueTransformation": "RescaleSlope RescaleIntercept",
    }
    shared = {"PlaneOrientation": "ImageOrientationPatient", "PixelMeasures": "PixelSpacing"}
    whole.PerFrameFunctionalGroupsSequence = [group(data, **own) for data in slices]
    whole.SharedFunctionalGroupsSequence = [group(whole, **shared)]
    whole.set_pixel_data(np.stack([data.pixel_array for data in slices]), "MONOCHROME2", 16)
    for keyword in " ".join((own | shared).values()).split():
        delattr(whole, keyword)
    assert_anatomy(read_scan(save_slices(tmp_path, [whole])))


def test_padding_becomes_air_in_every_form(tmp_path):
    padded, expected = VOXELS.copy(), VOXELS.copy()
    expected[:2, :2] = -1024
    for value, tags in ((-3024, {}), (3000, {"PixelPaddingValue": 3000})):
        padded[:2, :2] = value
        scan = read_scan(write_dicom(tmp_path / str(value), padded, **tags))
        np.testing.assert_array_equal(scan.voxels, expected)
    padded[:2, :2] = -2000
    np.testing.assert_array_equal(
        read_scan(write_nifti(tmp_path / "a.nii", padded)).voxels, expected
    )


def test_a_declared_padding_value_that_is_tissue_is_kept(tmp_path):
    assert_anatomy(
        read_scan(write_dicom(tmp_path, VOXELS, PixelPaddingValue=int(VOXELS[11, 9, 5])))
    )


def ball(shape, affine, places=None):
    index = np.indices(shape).astype(float)
    index[2] = index[2] if places is None else places
    world = np.tensordot(affine[:3, :3], index, 1) + affine[:3, 3, None, None, None]
    return (-1000 + 1000 * np.exp(-((world - 20) ** 2).sum(0) / 72)).astype(np.int16)


def test_a_tilted_unevenly_spaced_series_keeps_its_shape(tmp_path):
    affine, places = np.eye(4), [*range(20), *np.arange(20, 42, 2)]
    affine[1:3, 1] = np.cos(0.4), -np.sin(0.4)
    affine[2, 3] = 8
    voxels = ball((40, 44, len(places)), affine, places)
    scan = read_scan(write_dicom(tmp_path, voxels, affine=affine, places=places))
    np.testing.assert_allclose(scan.voxels, ball(scan.voxels.shape, scan.affine), atol=20)
    assert "spaced evenly" in scan.notes[0]
    upright = seen(scan, (20, 20, 20))
    moments = np.cov(
        np.indices(upright.shape).reshape(3, -1), aweights=(upright - upright.min()).ravel()
    )
    assert abs(moments[1, 2]) < 0.05 * moments[1, 1]  # a sheared ball would give 0.3


@given(st.sets(st.integers(1, 28), min_size=1, max_size=8), st.booleans())
def test_any_lost_slices_are_noticed(lost, backwards):
    kept = np.array([k for k in range(30) if k not in lost])
    assert find_gap(np.diff(kept) * 1.25, list(-kept if backwards else kept)) is not None


@pytest.mark.parametrize("number", [None, 1])
def test_a_missing_slice_is_an_error_whatever_the_numbers(tmp_path, number):
    (write_dicom(tmp_path, VOXELS, InstanceNumber=number) / "IM4").unlink()
    with pytest.raises(InputError, match=r"slices are missing \(5 mm between IM3 and IM5"):
        read_scan(tmp_path)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("kept", [0, 140, 400, 700, -200, -30])
def test_a_cut_last_slice_is_an_error(tmp_path, syntax, kept):
    last = save_slices(tmp_path, encoded(dicom_slices(VOXELS), syntax)) / "IM9"
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut short \(IM9"):
        read_scan(tmp_path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_cut_volume_is_an_error(tmp_path, suffix):
    path = write_itk(tmp_path / f"a{suffix}", VOXELS, AFFINE)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"a{suffix}.*cut short"):
        read_scan(path)


def test_a_flipped_bit_in_a_compressed_volume_is_an_error(tmp_path):
    large = anatomy(shape=(64, 64, 40))
    packed = bytearray(gzip.compress(nib.Nifti1Image(large, AFFINE).to_bytes(), compresslevel=0))
    packed[2000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path / "a.nii.gz")


def test_what_lies_beside_a_series_is_passed_over(tmp_path):
    write_dicom(tmp_path, VOXELS)
    write_dicom(tmp_path, anatomy(1, (9, 9, 12)), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path, anatomy(2, (9, 9, 1)), ImagePositionPatient=None)  # a dose screen
    for kind in (uid.XRayRadiationDoseSRStorage, uid.MediaStorageDirectoryStorage):
        other = pydicom.Dataset()
        other.SOPClassUID, other.SOPInstanceUID = kind, uid.generate_uid()
        other.save_as(tmp_path / kind.keyword, implicit_vr=True, enforce_file_format=True)
    shutil.copy(tmp_path / "IM3", tmp_path / "IM3 (copy)")
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "._IM1.dcm").write_text("a resource fork")
    (tmp_path / "loop").symlink_to(tmp_path)
    Image.new("L", (4, 4)).save(tmp_path / "preview.png")
    assert_anatomy(read_scan(tmp_path))


def test_files_with_uids_of_their_own_and_no_preamble_are_one_series(tmp_path):
    for k, data in enumerate(dicom_slices(VOXELS)):
        data.SeriesInstanceUID = data.StudyInstanceUID = uid.generate_uid()
        del data.file_meta
        data.save_as(tmp_path / str(k), implicit_vr=True)
    assert_anatomy(read_scan(tmp_path))


def test_the_choice_among_series_is_stated_and_can_be_overridden(tmp_path):
    thick, coronal = anatomy(1, (14, 12, 8)), AFFINE[:, [0, 2, 1, 3]]
    write_dicom(tmp_path / "a", thick, SeriesNumber=1, SeriesDescription="Mediastinum 5 mm")
    write_dicom(tmp_path / "b", anatomy(2, (9, 9, 20)), affine=coronal, SeriesNumber=3)
    write_dicom(
        tmp_path / "b", anatomy(3, (9, 9, 20)), ImageType=["DERIVED", "SECONDARY"], SeriesNumber=4
    )
    write_dicom(tmp_path / "b", VOXELS, SeriesNumber=5, SeriesDescription="Lung")
    scan = read_scan(tmp_path)
    assert_anatomy(scan)
    assert scan.notes[0].startswith("chose series 5 (Lung, 10 slices) over series 1")
    for wanted in (1, "mediastinum"):
        np.testing.assert_array_equal(read_scan(tmp_path, wanted).voxels, thick)
    with pytest.raises(InputError, match=r"no series fits.*Lung"):
        read_scan(tmp_path, "bone")


@pytest.mark.parametrize(
    ("tags", "message"),
    [({}, "two different slices lie at one position"), ({"PatientID": "b"}, "several patients")],
)
def test_scans_that_cannot_be_told_apart_are_not_mixed(tmp_path, tags, message):
    blank = {"SeriesInstanceUID": "", "StudyInstanceUID": "", "PatientID": "a"}
    write_dicom(tmp_path, VOXELS, **blank)
    write_dicom(tmp_path, anatomy(1), **blank | tags)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".JPG"])
def test_slice_pictures_come_in_natural_order_and_unclipped(tmp_path, suffix):
    voxels = anatomy(shape=(14, 12, 23))
    stored = (voxels + 33000.0).astype("u2") if suffix == ".tif" else windowed(voxels)
    scan = read_scan(
        write_pictures(tmp_path, stored, suffix, **{"quality": 100} if "J" in suffix else {})
    )
    np.testing.assert_allclose(scan.voxels, stored, atol=2 if "J" in suffix else 0)
    assert (scan.hounsfield, scan.notes) == (False, ())
    (tmp_path / f"7{suffix}").unlink()
    assert "may be missing" in read_scan(tmp_path).notes[0]


@pytest.mark.parametrize("values", [VOXELS + 1024, windowed(VOXELS), (VOXELS + 400) / 300])
def test_other_values_are_not_taken_for_hounsfield_units(tmp_path, values):
    scan = read_scan(write_nifti(tmp_path / "a.nii", values))
    assert not scan.hounsfield
    np.testing.assert_allclose(seen(scan), network_input(VOXELS, AFFINE, True, (8, 8, 4)), atol=0.1)


@pytest.mark.parametrize(
    ("voxels", "message"),
    [(np.stack([VOXELS] * 2, -1), "several volumes"), (np.where(VOXELS > 0, np.nan, 1), "NaN")],
)
def test_unusable_volumes_are_named(tmp_path, voxels, message):
    with pytest.raises(InputError, match=message):
        read_scan(write_nifti(tmp_path / "a.nii", voxels))


def test_absurd_sizes_are_refused(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(99))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\n"
        "endian: little\nencoding: raw\n\n"
    )
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    write_dicom(tmp_path / "series", VOXELS, Rows=60000, Columns=60000)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"impossible size.*limit"):
            read_scan(path)
