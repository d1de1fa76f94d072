import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from ctgcn import InputError, open_cohort, phantom_cohort, read_scan
from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import read_cases
from ctgcn.data.cohorts.duplicates import digest
from ctgcn.data.cohorts.images import as_images
from ctgcn.data.cohorts.prepare import Preparation
from ctgcn.data.cohorts.repeats import compare
from ctgcn.data.cohorts.repeats.noise import is_copy, sample_noise
from ctgcn.data.cohorts.repeats.search import find_repeats
from ctgcn.data.cohorts.repeats.seen import repeats_of_saved, save_signatures
from ctgcn.data.cohorts.repeats.signature import describe
from ctgcn.data.synthetic.phantom import with_flat_phantoms
from tests.writers import anatomy, windowed, write_manifest, write_nifti, write_pictures

STORED = Path(__file__).parents[2] / "stored/noise3"
VOLUMES = Preparation(lambda scan: np.zeros(1), "nothing")
IMAGES = VOLUMES._replace(is_2d=True)
CHANGES = {
    "cropped": lambda voxels: voxels[9:60, 3:55],
    "enlarged": lambda voxels: ndimage.zoom(voxels, (1.7, 1.4, 1), order=1),
    "shrunk": lambda voxels: ndimage.zoom(voxels, (0.8, 0.8, 1), order=3),
    "fewer slices": lambda voxels: voxels[:, :, 3:-6:2],
    "all at once": lambda voxels: ndimage.zoom(
        np.rot90(windowed(voxels))[4:, :-7, ::-1], (1.3, 1.3, 1), order=1
    ),
}


def search(scans):
    described = list(map(describe, scans))
    return find_repeats(range(len(scans)), lambda row, *_: described[row])


def cohort_of(folder, scans):
    for name, voxels in scans.items():
        write_nifti(folder / f"{name}.nii", voxels)
    return read_cases(open_cohort(folder), VOLUMES)


def texture(seed, sigma=1.5):
    noise = np.random.default_rng(seed).standard_normal((160, 160))
    return ndimage.gaussian_filter(noise, sigma)


@pytest.fixture(scope="module")
def phantoms():
    return [entry.source.read().voxels for entry in phantom_cohort(60).entries]


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_volume_is_paired_with_its_original_alone(change, phantoms):
    found = search([*phantoms[:20], CHANGES[change](phantoms[7])])
    assert found == ([], [(7, 20)], [])


def test_the_comparisons_grow_with_the_scans_and_not_with_their_pairs(phantoms, monkeypatch):
    compared, shared_spots = [], compare.shared_spots
    monkeypatch.setattr(
        compare, "shared_spots", lambda *given: compared.append(1) or shared_spots(*given)
    )
    assert search(phantoms) == ([], [], [])
    assert 0 < len(compared) <= 4 * len(phantoms)


def test_smooth_phantom_radiographs_are_not_copies():
    # Among 1,200, these pairs' noise agrees best.
    entries = with_flat_phantoms(phantom_cohort(1200), radiographs=True).entries
    images = [entries[row].source.read().voxels for row in (38, 68, 184, 337, 1030, 1049)]
    assert search([*images, images[2][::-1] * 2])[:2] == ([(2, 6)], [])


def test_images_are_told_as_repeats_neighbours_or_strangers():
    images = [texture(seed) for seed in range(12)]
    images += [ndimage.zoom(images[1][20:, 5:140], 1.4, order=1), images[4] + 1.1 * texture(99)]
    images += [np.zeros((9, 9)), np.arange(4.0).reshape(2, 2)]
    assert search([image[..., None] for image in images]) == ([], [(1, 12)], [(4, 13)])


@pytest.mark.parametrize("axes", [(), (0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("swap", [0, 1])
def test_noise_is_the_same_in_every_view(axes, swap):
    voxels, other = (anatomy(seed, (21, 18, 9)) for seed in range(2))
    turned = sample_noise(np.flip(voxels.swapaxes(0, swap), axes))
    assert is_copy(sample_noise(voxels), turned, lenient=False)
    assert not is_copy(sample_noise(other), turned, lenient=True)


def test_the_digest_depends_on_the_values_alone():
    mirrored = anatomy()[::-1, ::-1]
    assert digest(mirrored) == digest(np.asfortranarray(mirrored, float)) != digest(anatomy())


def test_only_a_copy_on_one_grid_must_agree_in_label(phantoms, tmp_path):
    scans = {"a/1": phantoms[0], "a/2": phantoms[1], "b/3": phantoms[0][6:, :-6]}
    cases = cohort_of(tmp_path, scans)
    assert list(cases.table.group) == [0, 1, 0]
    checks.require_trainable(cases)
    assert "duplicate scans with different labels: 1 (1 and 3)" in checks.warnings(cases)[0]
    with pytest.raises(InputError, match=r"conflicting labels:\n.*a/2.nii \(a\) and b/4.nii \(b\)"):
        checks.require_trainable(cohort_of(tmp_path, {"b/4": phantoms[1][::-1]}))


def test_a_given_split_that_parts_a_repeat_is_called_out(tmp_path):
    rows = []
    for number, (seed, side) in enumerate([(0, 160), (1, 160), (0, 140)]):
        pixels = (128 + 150 * texture(seed)).clip(0, 255).astype(np.uint8)[:side, :side]
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        split = "test" if number else "train"
        rows.append({"path": f"{number}.png", "label": "a", "patient": number, "split": split})
    cohort = as_images(open_cohort(write_manifest(tmp_path / "manifest.csv", rows)), None)
    cases = read_cases(cohort, IMAGES)
    assert (list(cases.table.group), list(cases.table.strict_group)) == ([0, 1, 0], [0, 1, 2])
    assert "differ in the split column: 1 (1 and 3)" in checks.warnings(cases)[0]


def test_a_model_knows_the_scans_it_was_trained_on_and_holds_no_pixels(phantoms, tmp_path):
    scans = {f"a/{row}": voxels for row, voxels in enumerate([*phantoms[:5], anatomy()])}
    save_signatures(cohort_of(tmp_path / "old", scans), tmp_path)
    new = [CHANGES["all at once"](phantoms[1]), phantoms[4][5:], phantoms[9], anatomy()[::-1] + 9]
    cases = cohort_of(tmp_path / "new", {f"a/{row}": voxels for row, voxels in enumerate(new)})
    assert repeats_of_saved(cases, tmp_path, [0, 1, 2, 5]).tolist() == [True, False, False, True]
    assert repeats_of_saved(cases, tmp_path, [4]).tolist() == [False, True, False, False]
    file = tmp_path / "signatures.npz"
    with np.load(file) as saved:
        assert not {"thumbnails", "values", "volume"} & set(saved)
    assert file.stat().st_size / 5 < phantoms[0].size / 10
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"signatures\.npz is missing or damaged"):
        repeats_of_saved(cases, tmp_path, [4])


def test_a_model_of_format_3_still_knows_its_copies(tmp_path):
    """The stored file is what that release wrote of `anatomy(0)` and `anatomy(1)` at this size."""
    shape = (40, 36, 12)
    write_nifti(tmp_path / "a/1.nii", np.rot90(anatomy(1, shape)) + 1024)
    write_pictures(tmp_path / "a/2", windowed(anatomy(0, shape)), ".jpg", quality=90)
    cases = cohort_of(tmp_path, {"a/3": anatomy(2, shape)})
    found = dict(zip(cases.table.id, repeats_of_saved(cases, STORED, [0, 1]), strict=True))
    assert found == {"a/1.nii": True, "a/2": True, "a/3.nii": False}


def test_real_repeated_captures_are_found_without_their_ids(samples):
    cohort = open_cohort(samples / "covid_patients")
    with open(samples / "covid_patients/manifest.csv") as stream:
        patient = [row["patient"] for row in csv.DictReader(stream)]
    unnamed = tuple(replace(entry, patient=None) for entry in cohort.entries)
    pairs = read_cases(replace(cohort, entries=unnamed), VOLUMES).duplicates
    assert all(patient[a] == patient[b] for a, b in pairs)
    assert len({patient[a] for a, _ in pairs}) >= 7


def test_a_real_chest_is_found_in_ten_screenshots(samples):
    chest, other = (
        read_scan(samples / f"chest_ct/{name}.nii.gz").voxels for name in ("normal", "pneumonia")
    )
    shots = ndimage.zoom(windowed(chest[20:230, 35:220, 10::16]), (0.9, 1.1, 1), order=1)
    assert search([chest, other, shots]) == ([], [(0, 2)], [])
