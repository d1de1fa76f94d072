"""Each side of each timed job. A side runs in a process of its own, and imports only its library.

A side is a function that sets its work up and returns it, to be called once as a warm-up and then
timed. The work returns how many units it did. Long work comes second in a pair, after its warm-up.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctgcn.config import IMAGENET_BACKBONES, PAPER_SHAPE, VOLUME_BACKBONES, Config
from ctgcn.presets import resolve

Work = Callable[[], int]
CONFIG = resolve(Config(recipe="paper"), "covid_cv")
CLUSTERS = (330, 190, 120, 80, 50, 29)  # 799 nodes, as in the paper


def _config(**settings: Any) -> Config:
    experiment = (
        "xray_cv" if settings.get("backbone", "cnn3d") not in VOLUME_BACKBONES else "covid_cv"
    )
    return resolve(Config(recipe="paper", **settings), experiment)


def _volumes(shape: list[int], scans: int) -> tuple[np.ndarray, np.ndarray]:
    """Two sizes give grey images."""
    volumes = np.random.default_rng(0).standard_normal((scans, *[*shape, 1][:3]), np.float32)
    return volumes, np.arange(scans, dtype=np.int32) % 2


class Cohort(NamedTuple):
    """What the graph stage starts from."""

    features: np.ndarray
    scores: np.ndarray
    label: np.ndarray
    cluster: np.ndarray
    hospital: np.ndarray

    def target(self, fit: int) -> np.ndarray:
        """Five folds for each seed."""
        fold = np.random.default_rng(fit // 5).permutation(len(self.label)) % 5
        return np.where(fold == fit % 5, -1, self.label).astype(np.int32)

    def selected(self, fit: int) -> np.ndarray:
        """Both sides get ctgcn's elimination, which is far quicker than scikit-learn's."""
        from ctgcn.models.classical.selection import select

        return select(self.features, self.target(fit), CONFIG.selected_features).apply(
            self.features
        )


def graph() -> Cohort:
    rng, count = np.random.default_rng(0), sum(CLUSTERS)
    x = rng.standard_normal((count, CONFIG.widths[-1]), np.float32)
    p = 1 / (1 + np.exp(-x[:, 0]))
    cluster = np.repeat(np.arange(len(CLUSTERS)), CLUSTERS)
    label = (rng.random(count) < p).astype(np.int32)
    return Cohort(x, np.stack([1 - p, p], 1), label, cluster, rng.integers(0, 8, count, np.int32))


def _with_warm_up(train: Callable[[int], int], scans: int, config: Config) -> tuple[Work, Work]:
    """An ImageNet network is too slow to warm up on more than a batch."""
    first = config.batch_size if config.backbone in IMAGENET_BACKBONES else scans
    return partial(train, first), partial(train, scans)


def jax_cnn(shape: list[int], scans: int, infer: bool = False, **settings: Any) -> Any:
    import jax

    from ctgcn.training import cnn, devices, loop
    from ctgcn.training.journal import Journal
    from ctgcn.training.turns import Watch

    devices.use_all_cores()
    config, (volumes, label) = _config(**settings), _volumes(shape, scans)
    count = jax.local_device_count() * (config.side_by_side or 1)
    trainer = cnn.CnnTrainer(volumes, config, 2, count)
    keys = [loop.stage_key(0, fold, loop.Stage.DIAGNOSIS) for fold in range(count)]
    # Like the peer's, the weights are drawn before the clock starts.
    start = [jax.device_get(trainer.initial(key)) for key in keys]
    trainer.initial = lambda _: start[0]
    if infer:
        return lambda: len(list(trainer.embed(start, 2))) * scans

    def train(rows: int) -> int:
        target = np.where(np.arange(scans) < rows, label, -1)
        tasks = [cnn.Task(key, target, 2, 1, np.float32(config.learning_rate)) for key in keys]
        return len(trainer.fit(tasks, [""] * count, [None] * count, Watch(Journal()))) * rows

    return _with_warm_up(train, scans, config)


def torch_cnn(
    shape: list[int],
    scans: int,
    infer: bool = False,
    compiled: bool = False,
    mixed: bool = False,
    **settings: Any,
) -> Any:
    import torch

    from experiments.benchmark import torch_cnn as peer

    tuning, (volumes, label) = peer.Tuning(compiled, mixed), _volumes(shape, scans)
    data, target = (
        torch.tensor(volumes).to(peer.device()),
        torch.tensor(label).long().to(peer.device()),
    )
    config = _config(**settings)
    network = peer.build(config, 2, tuning)
    if infer:
        return lambda: len(peer.embed(network, data, config, tuning)[0])

    def train(rows: int) -> int:
        return len(peer.train(network, data, target[:rows], 1, config, tuning)) * rows

    return _with_warm_up(train, scans, config)


def gcn_task(cohort: Cohort, fit: int) -> Any:
    from ctgcn.graphs.blocks import stack_clusters
    from ctgcn.training import gcn

    count, hospital = len(cohort.label), cohort.hospital[:, None].astype("f")
    arrays = cohort.selected(fit), cohort.scores, cohort.target(fit), np.ones(count, bool), hospital
    nodes = gcn.Nodes(
        stack_clusters(cohort.cluster), *arrays, np.zeros(1, "f"), np.full(2, 0.5, "f")
    )
    values = map(np.float32, CONFIG.only(gcn.VALUES).values())
    return gcn.Task(np.array([0, fit], np.uint32), nodes, np.arange(count, dtype=np.int32), *values)


def jax_gcn(fits: int) -> tuple[Work, Work]:
    from threadpoolctl import threadpool_limits

    from ctgcn.training import devices, gcn
    from ctgcn.training.journal import Journal
    from ctgcn.training.turns import Watch

    devices.use_all_cores()
    cohort = graph()
    trainer = gcn.GcnTrainer(CONFIG, gcn_task(cohort, 0).nodes, fits)

    def work(count: int) -> int:
        with threadpool_limits(1, "blas"):
            tasks = list(devices.on_cores(partial(gcn_task, cohort), range(count)))
        return len(trainer.fit(tasks, [""] * count, Watch(Journal())))

    return partial(work, 1), partial(work, fits)


def torch_gcn(fits: int, geometric: bool = False) -> tuple[Work, Work]:
    import torch
    from threadpoolctl import threadpool_limits

    from experiments.benchmark import torch_gcn as peer
    from experiments.benchmark.torch_cnn import device

    cohort = graph()

    def fit(number: int, epochs: int = CONFIG.gcn_epochs) -> int:
        with threadpool_limits(1, "blas"):
            arrays = cohort.selected(number), cohort.scores, cohort.target(number), *cohort[3:]
        x, scores, target, cluster, hospital = (torch.tensor(a).to(device()) for a in arrays)
        blocks, patient = (
            peer.build_blocks(x, scores, target, cluster, hospital),
            torch.arange(len(x), device=x.device),
        )
        forward = peer.geometric_logits if geometric else peer.logits
        peer.fit(blocks, x, target.long(), patient, replace(CONFIG, gcn_epochs=epochs), forward)
        return 1

    return partial(fit, 0, 10), lambda: sum(map(fit, range(fits)))


def _regions(epochs: int) -> tuple[np.ndarray, np.ndarray, Config]:
    """The paper's size: 600 patients, of whom 400 are trained on."""
    x = np.random.default_rng(0).standard_normal((600, 50, 320), np.float32)
    target = np.where(np.arange(600) < 400, np.arange(600, dtype=np.int32) % 2, -1)
    return x, target, resolve(Config(recipe="paper", gcn_epochs=epochs), "copd_cv")


def jax_regions(epochs: int) -> Work:
    from ctgcn.graphs.regions import region_graphs
    from ctgcn.training import devices, gcn, regions
    from ctgcn.training.journal import Journal
    from ctgcn.training.turns import Watch

    devices.use_all_cores()
    (x, target, config), count = _regions(epochs), devices.count()
    graphs = region_graphs(x.reshape(-1, x.shape[2]), np.full(len(x), x.shape[1]))
    task = regions.Task(
        np.zeros(2, np.uint32), graphs, target, *map(np.float32, config.only(gcn.VALUES).values())
    )
    trainer = regions.RegionTrainer(config, graphs, 2, count)
    return lambda: len(trainer.fit([task] * count, [""] * count, Watch(Journal()))) * epochs


def torch_regions(epochs: int, geometric: bool = False) -> Work:
    import torch

    from experiments.benchmark import torch_regions as peer
    from experiments.benchmark.torch_cnn import device

    x, target, config = _regions(epochs)
    edges = peer.clique_edges(*x.shape[:2]).to(device()) if geometric else None
    data, label = torch.tensor(x).to(device()), torch.tensor(target).long().to(device())
    return lambda: epochs * len([peer.fit(data, label, edges, config)])


def texture(path: str, module: str) -> Work:
    """The mask and 50 regions' responses. `module` has the filters."""
    from importlib import import_module

    from ctgcn import read_scan
    from ctgcn.imaging.lungs import lung_mask
    from ctgcn.imaging.texture import draw_rois

    scan, quantiles = read_scan(path), import_module(module).roi_quantiles

    def work() -> int:
        mask = lung_mask(scan.voxels, scan.spacing)
        return len([quantiles(scan.voxels, mask, scan.spacing, draw_rois(mask, 50))])

    return work


def ctgcn_read(path: str, scans: int) -> Work:
    """As a cohort is read: into an empty cache, with all its checks and fingerprints."""
    import tempfile
    from pathlib import Path

    from ctgcn.data.cohorts.cases import read_cases
    from ctgcn.data.cohorts.entry import Cohort, Entry
    from ctgcn.data.scans.read import Files
    from ctgcn.pipelines.inputs import volumes

    # Each entry spells the path another way, or all but the first would come from the cache.
    scan = Path(path)
    spellings = [scan.parent / (f"../{scan.parent.name}/" * n) / scan.name for n in range(scans)]
    entries = tuple(Entry(str(n), "a", Files(p)) for n, p in enumerate(spellings))

    def work() -> int:
        with tempfile.TemporaryDirectory() as cache:
            cases = read_cases(Cohort("", entries, cache_dir=Path(cache)), volumes(CONFIG), int)
        return len(cases.table)

    return work


def monai_read(path: str, scans: int, reader: str) -> Work:
    from monai import transforms

    prepare = transforms.Compose(
        [
            transforms.LoadImage(reader, ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Resize(PAPER_SHAPE, mode="area"),
            transforms.NormalizeIntensity(),
        ]
    )
    return lambda: len([prepare(path) for _ in range(scans)])


def serve(name: str, arguments: dict[str, Any]) -> None:
    """Warms up, then times the work once for each line that it is sent."""
    answer, sys.stdout = partial(print, file=sys.stdout, flush=True), sys.stderr
    side = globals()[name](**arguments)
    warm_up, work = side if isinstance(side, tuple) else (side, side)
    warm_up()
    answer("ready")
    for _ in sys.stdin:
        start = time.perf_counter()
        units = work()
        answer(json.dumps([units, time.perf_counter() - start]))


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
