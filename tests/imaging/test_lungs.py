import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import ctgcn
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.synthetic.anatomy import VENDORS
from ctgcn.data.synthetic.emphysema import Emphysema
from ctgcn.data.synthetic.phantom import Phantom
from ctgcn.imaging import morphology, texture
from ctgcn.imaging.lungs import bounding_box, emphysema_index, litres, lung_mask, require_plausible
from ctgcn.imaging.scalespace import responses
from ctgcn.imaging.texture import bin_edges, draw_rois, histograms, roi_quantiles, roi_slices
from experiments.benchmark import scipy_texture

SPACING = np.array([2.5, 2.5, 4.0])


def millimetres(shape, spacing):
    axes = [(np.arange(n) - n // 2) * step for n, step in zip(shape, spacing, strict=True)]
    return np.meshgrid(*axes, indexing="ij")


X, Y, Z = millimetres((144, 120, 76), SPACING)


def blob(centre, size):
    axes = zip((X, Y, Z), centre, np.broadcast_to(size, 3), strict=True)
    return sum(((axis - middle) / half) ** 2 for axis, middle, half in axes) < 1


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.fixture(scope="module")
def chest():
    """Voxels, the true lungs, the lesions in them, and the air that is not lung."""
    left, right = (blob((side * 72, 0, 20), (52, 70, 110)) for side in (-1, 1))
    lungs = left | right
    trachea = (np.hypot(X, Y) < 9) & (Z > 40)
    bronchi = (np.hypot(Y, Z - 40 + 0.7 * abs(X)) < 7) & (abs(X) < 30) & ~lungs
    others = {
        "airways": trachea | bronchi,
        "stomach": blob((-70, 0, -125), (35, 35, 22)),
        "table": (abs(Y + 120) < 12) & (abs(X) < 140),
    }
    lesions = {
        "ground glass": (blob((-100, -30, 20), 30) & lungs, -450),
        "consolidation": (blob((72, -66, 20), 11) & blob((72, 0, 20), (48, 64, 106)), 30),
        "bulla": (blob((72, 0, 110), 25) & lungs, -1000),
        "vessel": ((np.hypot(Y, Z) < 4) & (abs(X - 70) < 35), 50),
    }
    voxels = np.where(blob((0, 0, 0), (155, 105, np.inf)), 30, -1000)
    voxels[(abs(Y + 120) < 16) & (abs(X) < 144)] = 200
    voxels[lungs] = -850
    for place, value in [*lesions.values(), *((place, -960) for place in others.values())]:
        voxels[place] = value
    voxels = (voxels + np.random.default_rng(0).normal(0, 20, X.shape)).astype(np.int16)
    return voxels, lungs, {name: place for name, (place, _) in lesions.items()}, others


def test_the_mask_keeps_lesions_and_leaves_out_other_air(chest):
    voxels, lungs, lesions, others = chest
    mask = lung_mask(voxels, SPACING)
    assert mask.dtype == bool and dice(mask, lungs) > 0.99
    for name, place in lesions.items():
        assert mask[place].mean() > 0.8, name
    # The bronchi's ends open straight into the lungs, so neither side of that joint is wrong.
    apart = ~ndimage.binary_dilation(lungs, iterations=2)
    for name, place in others.items():
        assert mask[place & apart].mean() < 0.05, name


@pytest.mark.parametrize(
    "crop",
    [np.s_[:, :, 30:55], np.s_[19:-19, 28:-28], np.s_[28:-28], np.s_[:70]],
    ids=["lungs at both ends", "body wall cut", "lungs cut", "half a chest"],
)
def test_the_mask_copes_with_a_tight_field(chest, crop):
    voxels, lungs, *_ = chest
    assert dice(lung_mask(voxels[crop], SPACING), lungs[crop]) > 0.98


def test_the_mask_copes_with_a_round_field_and_with_one_lung(chest):
    voxels, lungs, *_ = chest
    field = np.hypot(X, Y) < 118
    assert dice(lung_mask(np.where(field, voxels, -1024), SPACING), lungs & field) > 0.97
    gone = lungs & (X < 0)
    assert dice(lung_mask(np.where(gone, 30, voxels), SPACING), lungs & ~gone) > 0.98


def test_lungs_that_are_mostly_bullae_are_still_lungs(chest):
    voxels, lungs, *_ = chest
    assert dice(lung_mask(np.where(lungs & (Z > 0), -1000, voxels), SPACING), lungs) > 0.99


def test_nothing_depends_on_how_the_voxels_lie_in_memory(chest):
    voxels = chest[0]
    view = np.asfortranarray(voxels[::-1], np.float32)[::-1]
    mask = lung_mask(voxels, SPACING)
    assert np.array_equal(mask, lung_mask(view, SPACING))
    centres = draw_rois(mask, 3, 9, 1)
    assert np.array_equal(centres, draw_rois(np.ascontiguousarray(mask), 3, 9, 1))
    assert np.array_equal(*(roi_quantiles(v, mask, SPACING, centres, 9) for v in (voxels, view)))


@pytest.mark.parametrize("vendor", VENDORS)
def test_both_phantoms_have_lungs(vendor):
    for source in (Phantom(1, True, vendor), Emphysema(1, True, vendor)):
        scan = source.read()
        assert 3.3 < litres(lung_mask(scan.voxels, scan.spacing), scan.spacing) < 5.5


@pytest.mark.parametrize(("mean", "deviation"), [(0, 300), (-300, 400), (-600, 500), (-850, 0)])
@pytest.mark.parametrize("shape", [(48, 48, 48), (48, 48, 1), (1, 1, 1)])
def test_noise_has_no_lungs(mean, deviation, shape):
    with pytest.raises(ScanError):
        lung_mask(np.random.default_rng(0).normal(mean, deviation, shape), (3, 3, 3))


def test_a_mask_that_cannot_be_lungs_is_refused(chest):
    voxels, lungs, lesions, _ = chest
    require_plausible(lungs, voxels, SPACING)
    noise = np.random.default_rng(0).normal(-850, 50, X.shape)
    for mask, image, cause in [
        (lungs[1:], voxels, "another shape"),
        (np.zeros_like(lungs), voxels, "empty"),
        (lesions["bulla"], voxels, "volume"),
        (np.ones_like(lungs), voxels, "volume"),
        (blob((0, 0, 0), (18, 90, 140)), voxels, "not like lung"),
        (Y > 120, voxels, "not like lung"),
        (lungs, voxels + 1024, "not like lung"),
        (lungs, noise, "not like lung"),
    ]:
        with pytest.raises(ScanError, match=cause):
            require_plausible(mask, image, SPACING)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("chest_ct/normal.nii.gz", 4.55),
        ("chest_ct/pneumonia.nii.gz", 4.05),
        ("dicom_forms/lung_pair/phantom.nii.gz", 1.19),
    ],
)
def test_real_lungs_keep_their_volume(samples, path, expected):
    scan = ctgcn.read_scan(samples / path)
    mask = lung_mask(scan.voxels, scan.spacing)
    assert litres(mask, scan.spacing) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    "path", ["dicom_forms/tilted_uneven", "lidc_nodules/scans/LIDC-IDRI-0001_R_1.nii.gz"]
)
def test_a_head_and_a_nodule_have_no_lungs(samples, path):
    scan = ctgcn.read_scan(samples / path)
    with pytest.raises(ScanError):
        lung_mask(scan.voxels, scan.spacing)


def test_measures_of_a_mask():
    mask, voxels = np.zeros((6, 7, 8), bool), np.full((6, 7, 8), -1000)
    assert not mask[bounding_box(mask)].size
    mask[1:5, 2:7, :5], voxels[2:] = True, -950
    assert bounding_box(mask) == np.s_[1:5, 2:7, 0:5]
    assert litres(mask, (10, 20, 50)) == pytest.approx(1)
    assert emphysema_index(voxels, mask) == 0.25


def test_morphology_agrees_with_scipy():
    mask = np.random.default_rng(0).random((3, 20, 24)) < 0.02
    spacing = np.array([1.1, 2.0, 1.5])
    near = ndimage.distance_transform_edt(~mask, spacing) <= 5.2
    assert np.array_equal(morphology.dilate(mask, 5.2, spacing), near)
    filled = [ndimage.binary_fill_holes(plane) for plane in near]
    assert np.array_equal(morphology.fill_slices(near), filled)
    corners = np.zeros((2, 9, 9), bool)
    corners[0, [0, 0, 8], [0, 8, 0]] = True
    hulls = morphology.slice_hulls(corners)
    assert np.array_equal(hulls[0], np.tri(9, dtype=bool)[::-1]) and not hulls[1].any()


def test_rois_are_seeded_and_lie_in_the_mask_and_the_scan():
    mask = np.random.default_rng(0).random((30, 20, 6)) < 0.1
    centres = draw_rois(mask, 200, 11, 3)
    assert mask[tuple(centres.T)].all() and len(np.unique(centres, axis=0)) == 200
    assert np.array_equal(centres, draw_rois(mask, 200, 11, 3))
    assert not np.array_equal(centres, draw_rois(mask, 200, 11, 4))
    assert {mask[roi_slices(at, 11, mask.shape)].shape for at in centres} == {(11, 11, 6)}
    assert roi_slices((15, 19, 2), 11, mask.shape) == np.s_[10:21, 9:20, 0:6]
    assert mask[tuple(draw_rois(mask, 1000, 11, 3).T)].all()
    with pytest.raises(ScanError, match="empty"):
        draw_rois(np.zeros_like(mask), 1, 11, 3)
    with pytest.raises(ValueError, match="nothing of the mask"):
        roi_quantiles(mask, np.zeros_like(mask), SPACING, centres, 11)


def expected_responses(value, gradient, hessian):
    """From derivatives whose first axes are the direction, in the order of `responses`."""
    roots = np.linalg.eigvalsh(np.transpose(hessian)).T[::-1]
    length, norm = np.linalg.norm(gradient, axis=0), np.linalg.norm(roots, axis=0)
    return np.stack([value, length, roots.sum(0), *roots, roots.prod(0), norm])


def assert_responses(voxels, spacing, scale, expected, tolerance):
    box = roi_slices(np.array(voxels.shape) // 2, 7, voxels.shape)
    found = responses(voxels, np.ones(voxels.shape, bool), spacing, box, scale)
    for row, truth in zip(found, expected, strict=True):
        assert np.abs(row - truth[box].T.ravel()).max() <= tolerance * np.abs(truth[box]).max()


@pytest.mark.parametrize("scale", texture.SCALES_MM)
def test_derivatives_are_exact_on_a_parabola_at_any_scale(scale):
    spacing = (1.0, 2.5, 9.0)
    at = np.stack(millimetres((47, 25, 13), spacing))
    slope, curve = (
        np.array([3, -2, 1]),
        np.array([[2, 0.5, -0.3], [0.5, -1, 0.2], [-0.3, 0.2, 0.4]]),
    )
    bend = np.tensordot(curve, at, 1)
    gradient = bend + slope[:, None, None, None]
    voxels = ((gradient - bend / 2) * at).sum(0) - 800
    hessian = np.multiply.outer(curve, np.ones(voxels.shape))
    expected = expected_responses(voxels, gradient, hessian)
    box, mask = roi_slices((23, 12, 6), 7, voxels.shape), np.ones(voxels.shape, bool)
    found = responses(voxels, mask, spacing, box, scale)
    np.testing.assert_allclose(found[1:], [e[box].T.ravel() for e in expected[1:]], 1e-3, 1e-3)
    flat = responses(np.full(voxels.shape, -850), mask, spacing, np.s_[0:7, 0:7, 0:7], scale)
    assert (flat[0] == -850).all() and not flat[1:].any()


@pytest.mark.parametrize("scale", [1.2, 2.4])
def test_responses_match_a_gaussian_blob(scale):
    spacing, width = (0.6, 0.8, 1.2), np.array([3.0, 4.0, 6.0])[:, None, None, None]
    at, wider = np.stack(millimetres((41, 33, 25), spacing)), width**2 + scale**2
    value = 1000 * np.prod(width / np.sqrt(wider)) * np.exp(-(at**2 / wider).sum(0) / 2)
    pull = -at / wider
    hessian = (pull[:, None] * pull - np.eye(3)[..., None, None, None] / wider) * value
    voxels = 1000 * np.exp(-(at**2 / width**2).sum(0) / 2)
    assert_responses(voxels, spacing, scale, expected_responses(value, pull * value, hessian), 0.01)


def test_responses_match_scipy_where_sigma_is_a_voxel_or_more():
    spacing, unit = np.array([0.6, 0.8, 1.2]), np.eye(3, dtype=int)
    voxels = np.random.default_rng(0).normal(0, 100, (25, 19, 9))

    def derivative(order):
        image = ndimage.gaussian_filter(voxels, 1.2 / spacing, order, mode="nearest")
        return image / np.prod(spacing**order)

    hessian = [[derivative(a + b) for a in unit] for b in unit]
    expected = expected_responses(derivative(0 * unit[0]), [*map(derivative, unit)], hessian)
    assert_responses(voxels, spacing, 1.2, expected, 0.01)


@pytest.mark.parametrize(("spacing", "count"), [((0.7, 0.9, 2.0), 3), ((5.5, 5.5, 9.0), 40)])
def test_quantiles_match_the_scipy_peer(spacing, count):
    rng = np.random.default_rng(0)
    voxels = ndimage.gaussian_filter(rng.normal(-800, 900, (40, 36, 12)), 1).astype(np.int16)
    mask = voxels < -750
    centres = draw_rois(mask, count, 15, 0)
    found = roi_quantiles(voxels, mask, spacing, centres, 15)
    peer = scipy_texture.roi_quantiles(voxels, mask, spacing, centres, 15)
    assert found.shape == (count, 32, 100) and found.dtype == np.float32
    # SciPy's second derivative, cut off at four sigma, is up to 1% low. Curvature cubes that.
    tolerance = np.tile([1e-4, 2e-3, *[0.015] * 4, 0.04, 0.015], 4)
    assert (np.abs(found - peer).max(2) <= tolerance * np.abs(peer).max(2)).all()


def test_histograms_count_between_the_pooled_deciles(monkeypatch):
    rng = np.random.default_rng(0)
    quantiles = np.sort(rng.normal(rng.normal(size=(150, 32, 1)), size=(150, 32, 100))).astype("f")
    quantiles[:, 5] = 0
    edges = bin_edges(quantiles)
    deciles = np.quantile(quantiles, np.arange(1, 10) / 10, (0, 2)).T
    np.testing.assert_allclose(edges, deciles, atol=0.01)
    found = histograms(quantiles, edges).reshape(150, 32, 10)
    np.testing.assert_allclose(found.sum(2), 1, 1e-6)
    np.testing.assert_allclose(np.delete(found, 5, 1).mean(0), 0.1, atol=1e-3)
    counts = np.bincount(np.searchsorted(edges[7], quantiles[149, 7]), minlength=10)
    np.testing.assert_allclose(found[149, 7], counts / 100, 1e-6)
    monkeypatch.setattr(texture, "MOST_POOLED", 3000)
    np.testing.assert_allclose(bin_edges(quantiles), deciles, atol=0.05)


def test_emphysema_is_repeatable_and_darkens_the_upper_lobes():
    shares = np.zeros((2, 2))
    for number in range(8):
        source = Emphysema(number, bool(number % 2), "Vendor A")
        scan = source.read()
        mask = lung_mask(scan.voxels, scan.spacing)
        for half, slab in enumerate((np.s_[..., :32], np.s_[..., 32:])):
            shares[number % 2, half] += emphysema_index(scan.voxels[slab], mask[slab])
    assert shares[1, 1] > 2 * max(shares[1, 0], shares[0, 1])
    assert scan.hounsfield and scan.voxels.nbytes == source.size()
    assert np.array_equal(scan.voxels, source.read().voxels)
    assert source.signature() != Phantom(7, True, "Vendor A").signature()


def test_the_ground_glass_phantom_keeps_the_voxels_that_stored_runs_hash():
    voxels = Phantom(3, True, "Vendor C").read().voxels.astype(np.int64)
    assert (voxels.sum(), (voxels**2).sum()) == (-85360912, 85212105394)


def test_a_reader_can_use_these_without_jax():
    modules = "ctgcn.imaging.texture, ctgcn.data.synthetic.emphysema"
    code = f"import sys, {modules}; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
