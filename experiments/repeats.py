"""Measures the search for repeated scans, for the tables in docs/repeats.md.

python -m experiments.repeats FOLDER_OF_PUBLIC_SAMPLES
"""

import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import ctgcn
from ctgcn.data.cohorts.duplicates import digest
from ctgcn.data.cohorts.entry import Entry
from ctgcn.data.cohorts.images import as_images
from ctgcn.data.cohorts.repeats.search import find_repeats
from ctgcn.data.cohorts.repeats.signature import describe
from ctgcn.data.scans.read import Files
from ctgcn.data.synthetic.phantom import with_flat_phantoms

ALTERED, AMONG = 40, 400
RNG = np.random.default_rng(0)


def each_slice(voxels: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(change(Image.fromarray(plane))) for plane in voxels.T]).T


def cropped(voxels: np.ndarray, share: float) -> np.ndarray:
    kept = (np.array(voxels.shape[:2]) * share).astype(int)
    x, y = RNG.integers(voxels.shape[:2] - kept + 1)
    return voxels[x : x + kept[0], y : y + kept[1]]


def resized(voxels: np.ndarray, across: float, down: float) -> np.ndarray:
    size = round(voxels.shape[0] * across), round(voxels.shape[1] * down)
    return each_slice(voxels, lambda image: image.resize(size, Image.Resampling.BILINEAR))


def windowed(voxels: np.ndarray) -> np.ndarray:
    """Hounsfield units in the lung window. Other values lose a tenth at each end, and get gamma."""
    low, high, gamma = -1350, 150, 1.0
    if voxels.min() > -200:
        low, high, gamma = *np.percentile(voxels, [10, 90]), 0.7
    return np.rint(((voxels - low) / (high - low)).clip(0, 1) ** gamma * 255).astype(np.uint8)


def through_jpeg(image: Image.Image, quality: int = 75) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "turned": np.rot90,
    "windowed": windowed,
    "windowed JPEG": lambda voxels: each_slice(windowed(voxels), through_jpeg),
    "halved": lambda voxels: resized(voxels, 0.5, 0.5),
    "cropped to 80%": lambda voxels: cropped(voxels, 0.8),
    "cropped to 60%": lambda voxels: cropped(voxels, 0.6),
    "all three": lambda voxels: resized(windowed(cropped(voxels, 0.8)), 0.8, 0.9),
}


def voxels_of(entry: Entry) -> np.ndarray:
    assert entry.source is not None and not isinstance(entry.source, Exception)
    return entry.source.read().voxels.astype(np.float32)


def pairs_among(described: Sequence[dict[str, np.ndarray]]) -> list[tuple[int, int]]:
    found = find_repeats(range(len(described)), lambda row, *_: described[row])
    return found.copies + found.overlaps


def measure(name: str, entries: Sequence[Entry]) -> None:
    unique = {digest(v := voxels_of(entry)): (entry, describe(v)) for entry in entries}
    entries, described = zip(*unique.values(), strict=True)
    print(f"{name}: {len(entries)} different scans")
    for count in max(len(entries) // 4, 2), len(entries):
        start = time.process_time()
        pairs = [(entries[a], entries[b]) for a, b in pairs_among(described[:count])]
        print(f"  search of {count}: {1000 * (time.process_time() - start) / count:.1f} ms each")
    print(f"  {len(pairs)} pairs, of {len({a.patient for a, _ in pairs})} patients")
    print("  across patients:", [(a.id, b.id) for a, b in pairs if a.patient != b.patient])
    others = described[:AMONG]
    chosen = RNG.permutation(len(others))[:ALTERED]
    for change, alter in CHANGES.items():
        copies = [describe(alter(voxels_of(entries[row]))) for row in chosen]
        wanted = {(row, copy) for copy, row in enumerate(chosen, len(others))}
        found = wanted.intersection(pairs_among([*others, *copies]))
        print(f"  {change}: {len(found)} of {len(wanted)}", flush=True)


def cohorts(samples: Path) -> Iterator[tuple[str, Sequence[Entry]]]:
    for name in "covid_patients", "lidc_nodules":
        yield name, ctgcn.open_cohort(samples / name).entries
    for name in "chest_xray", "covid_slices", "cancer_slices":
        yield name, as_images(ctgcn.open_cohort(samples / name), None).entries
    chests = sorted((samples / "chest_ct").iterdir())
    yield "chest_ct", [Entry(path.name, "", Files(path), patient=path.name) for path in chests]
    phantoms = ctgcn.phantom_cohort(4800)
    yield "phantoms", phantoms.entries
    yield "phantom radiographs", with_flat_phantoms(phantoms, radiographs=True).entries


if __name__ == "__main__":
    for name, entries in cohorts(Path(sys.argv[1])):
        measure(name, entries)
