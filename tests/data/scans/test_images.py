"""`read_image` gives the same anatomy however an image is stored."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import apply_voi_lut

from ctgcn import InputError, read_image
from tests.writers import chest, outside_the_field, write_dicom, write_nifti

SLICE = chest()[::-1, ::-1, 10].T
FILM = (SLICE * 2 + 2450).astype("u2")
OUTSIDE = outside_the_field((*FILM.shape, 1))[:, :, 0]


def stretched(values):
    return (values - values.min()) / np.ptp(values.astype(float))


def film(path, pixels, kind="MONOCHROME2", **tags):
    data = pydicom.Dataset()
    data.set_pixel_data(pixels, kind, 16)
    data.SOPClassUID, data.Modality = pydicom.uid.ComputedRadiographyImageStorage, "CR"
    data.update(tags)
    data.save_as(path, enforce_file_format=True)
    return data


def table(values):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), 0, 16])
    item.add_new("LUTData", "OW", values.astype("<u2").tobytes())
    return [item]


def colour(grey):
    return np.stack([grey] * 3, -1)


def with_thumbnail(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(FILM)
        tiff.write(FILM[::4, ::4], subfiletype=1)


SQUARES = np.rint(np.arange(4096) ** 2 / 256)
FORMS = {
    "colour.png": lambda f: f.write_bytes(imagecodecs.png_encode(colour(FILM).copy())),
    "alpha.png": lambda f: f.write_bytes(
        imagecodecs.png_encode(np.dstack([FILM, FILM * 0 + 9]).copy())
    ),
    "colour.tif": lambda f: tifffile.imwrite(f, colour(FILM), photometric="rgb"),
    "planes.tif": lambda f: tifffile.imwrite(
        f, np.stack([FILM] * 3), photometric="rgb", planarconfig="separate"
    ),
    "white.tif": lambda f: tifffile.imwrite(f, 65535 - FILM, photometric="miniswhite"),
    "big_endian.tif": lambda f: tifffile.imwrite(f, FILM, byteorder=">", compression="lzw"),
    "float.tif": lambda f: tifffile.imwrite(f, FILM / FILM.max()),
    "turned.tif": lambda f: tifffile.imwrite(f, np.rot90(FILM), extratags=[(274, "H", 1, 6)]),
    "thumbnail.tif": with_thumbnail,
    "array.npy": lambda f: np.save(f, FILM),
    "table.dcm": lambda f: film(f, 4095 - FILM, ModalityLUTSequence=table(np.arange(4096)[::-1])),
    "inverse.dcm": lambda f: film(f, 4095 - FILM, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "stale_window.dcm": lambda f: film(f, FILM, WindowCenter=128, WindowWidth=256),
}


@pytest.mark.parametrize("name", FORMS)
def test_deep_images_keep_their_values(tmp_path, name):
    FORMS[name](tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name), stretched(FILM), atol=1e-5)


def test_eight_bit_white_is_zero_and_bmp(tmp_path):
    grey = (FILM // 16).astype("u1")
    tifffile.imwrite(tmp_path / "a.tif", 255 - grey, photometric="miniswhite")
    Image.fromarray(grey).save(tmp_path / "a.bmp")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_image(path), stretched(grey), atol=1e-6)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "tags",
    [
        {"WindowCenter": [1600, 100], "WindowWidth": [2000, 50]},
        {"WindowCenter": 1600, "WindowWidth": 2000, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": table(SQUARES)},
    ],
)
def test_the_stated_window_is_applied_as_pydicom_does(tmp_path, kind, tags):
    marked = FILM.copy()
    marked[:2, :2] = 65535 if "WindowCenter" in tags else FILM.max()
    expected = stretched(apply_voi_lut(marked, film(tmp_path / "a.dcm", marked, kind, **tags)))
    found = read_image(tmp_path / "a.dcm")
    np.testing.assert_allclose(1 - found if kind[-1] == "1" else found, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["a.dcm", "a.png"])
def test_a_marker_does_not_squeeze_the_anatomy_without_a_window(tmp_path, name):
    marked, path = FILM.copy(), tmp_path / name
    marked[:3, :4] = 65535
    film(path, marked) if name == "a.dcm" else Image.fromarray(marked).save(path)
    expected = np.where(marked == 65535, 1, stretched(FILM))
    np.testing.assert_allclose(read_image(path), expected, atol=0.01)


@pytest.mark.parametrize("tags", [{}, {"RescaleIntercept": 0, "RescaleSlope": 1}])
@pytest.mark.parametrize(
    ("kind", "padding"), [("MONOCHROME2", 0), ("MONOCHROME2", 4095), ("MONOCHROME1", 0)]
)
def test_padding_is_black_and_left_out_of_the_stretch(tmp_path, kind, padding, tags):
    pixels = np.where(OUTSIDE, padding, FILM if kind[-1] == "2" else 4095 - FILM).astype("u2")
    film(tmp_path / "a.dcm", pixels, kind, PixelPaddingValue=padding, **tags)
    found = read_image(tmp_path / "a.dcm")
    np.testing.assert_allclose(found[~OUTSIDE], stretched(FILM[~OUTSIDE]), atol=1e-5)
    assert not found[OUTSIDE].any()


def test_markers_of_several_brightnesses(tmp_path):
    marked = FILM.copy()
    marked[0, :8] = np.linspace(15000, 60000, 8)
    Image.fromarray(marked).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_image(tmp_path / "a.png")[1:], stretched(FILM)[1:], atol=0.01)


def test_padding_along_an_edge_that_reaches_no_corner(tmp_path):
    padded = FILM.copy()
    padded[4:-4, :5] = 9000
    data = film(tmp_path / "a", padded)
    data.add_new("PixelPaddingValue", "US", 9000)
    data.save_as(tmp_path / "a", enforce_file_format=True)
    image, inside = read_image(tmp_path / "a"), padded < 9000
    np.testing.assert_allclose(image[inside], stretched(FILM[inside]), atol=1e-5)
    assert not image[~inside].any()


def test_a_ct_slice_gets_the_lung_window_in_any_format(tmp_path):
    voxels = SLICE.T[::-1, ::-1, None]
    film(tmp_path / "a.dcm", SLICE, Modality="CT", WindowCenter=40, WindowWidth=400)
    film(tmp_path / "twice.dcm", SLICE, Modality="CT", RescaleIntercept=-1024)
    tifffile.imwrite(tmp_path / "a.tif", SLICE)
    write_nifti(tmp_path / "a.nii", voxels)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_image(path), stretched(SLICE.clip(-1000, 150)), atol=1e-6)


def test_what_is_not_one_image_is_named(tmp_path):
    write_nifti(tmp_path / "a.nii", chest())
    write_dicom(tmp_path / "series", chest())
    tifffile.imwrite(tmp_path / "a.tif", chest().T)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: it is a volume"):
            read_image(path)
    with pytest.raises(InputError, match="missing"):
        read_image(tmp_path / "gone.png")
