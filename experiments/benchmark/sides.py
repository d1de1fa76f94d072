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
from typing import Any

import numpy as np

from ctgcn.recipes import networks
from ctgcn.recipes.config import IMAGENET_BACKBONES, Config
from ctgcn.training.hardware.setup import tune_for_cpus
from experiments.benchmark.workloads import CONFIG, Cohort, bags, configured, graph, noise, stacks

Work = Callable[[], int]


def _with_warm_up(train: Callable[[int], int], scans: int, config: Config) -> tuple[Work, Work]:
    """An ImageNet network is too slow to warm up on more than a batch."""
    first = config.batch_size if config.backbone in IMAGENET_BACKBONES else scans
    return partial(train, first), partial(train, scans)


def jax_cnn(
    shape: list[int], scans: int, infer: bool = False, epochs: int = 1, **settings: Any
) -> Any:
    import jax

    from ctgcn.training.augmentation import Augmentation
    from ctgcn.training.images import Classification, ImageFit, ImageTrainer
    from ctgcn.training.loop import Stage, stage_key
    from ctgcn.training.network import Network
    from ctgcn.training.runtime import Runtime

    config, (volumes, label), is_2d = configured(**settings), noise(shape, scans), len(shape) == 2
    count = jax.local_device_count() * (config.side_by_side or 1)
    runtime = Runtime(side_by_side=config.side_by_side, fits=count)
    build = networks.network_arguments(config, None, is_2d)["network"]
    network = Network(build, 2, volumes.shape[1:], config.precision, config.conv)
    trainer = ImageTrainer(network, volumes, config.batch_size, runtime)
    keys = [stage_key(0, fold, Stage.DIAGNOSIS) for fold in range(count)]
    # Like the peer's, the weights are drawn before the clock starts.
    starts = [network.start(key, None, runtime) for key in keys]
    if infer:
        return lambda: len(list(trainer.embed(starts))) * scans

    def train(rows: int) -> int:
        target = np.where(np.arange(scans) < rows, label, -1)
        fits = [
            ImageFit("", key, start, target, 2, epochs, config.learning_rate)
            for key, start in zip(keys, starts, strict=True)
        ]
        problem = Classification(network, augment=Augmentation(is_2d))
        return len(trainer.fit(problem, fits)) * rows * epochs

    return _with_warm_up(train, scans, config)


def torch_cnn(
    shape: list[int],
    scans: int,
    infer: bool = False,
    epochs: int = 1,
    compiled: bool = False,
    mixed: bool = False,
    **settings: Any,
) -> Any:
    import torch

    from experiments.benchmark import torch_cnn as peer

    tuning, (volumes, label) = peer.Tuning(compiled, mixed), noise(shape, scans)
    data, target = (
        torch.tensor(volumes).to(peer.device()),
        torch.tensor(label).long().to(peer.device()),
    )
    config = configured(**settings)
    network = peer.build(config, 2, tuning)
    if infer:
        return lambda: len(peer.embed(network, data, config, tuning)[0])

    def train(rows: int) -> int:
        return len(peer.train(network, data, target[:rows], epochs, config, tuning)) * rows

    return _with_warm_up(train, scans, config)


def jax_encoder(scans: int) -> tuple[Work, Work]:
    from ctgcn.methods.base import Dataset
    from ctgcn.methods.slice_encoder import SliceEncoder
    from ctgcn.recipes.slices import FROZEN
    from ctgcn.training.runtime import Runtime

    method, runtime, pixels = SliceEncoder(FROZEN), Runtime(), stacks(scans)
    nothing: Any = None

    def dataset(count: int) -> Dataset:
        return Dataset(
            lambda: pixels[:count], np.arange(count), nothing, "ab", 1, from_arrays=False
        )

    fits = method.fit(dataset(1), [nothing], runtime)

    def work(count: int) -> int:
        return len(method.predict(dataset(count), [nothing], fits, runtime)[0].scores) * 16

    return partial(work, 1), partial(work, scans)


def torch_encoder(scans: int, batch: int, compiled: bool = False) -> tuple[Work, Work]:
    from experiments.benchmark import torch_encoder as peer

    network, pixels = peer.build(224, peer.Tuning(compiled)), list(stacks(scans))

    def work(count: int) -> int:
        return len(peer.features(network, pixels[:count], batch)) * 16

    return partial(work, 1), partial(work, scans)


def _gcn_settings(config: Config) -> dict[str, Any]:
    return {n: np.float32(getattr(config, f"gcn_{n}")) for n in ("learning_rate", "dropout", "l2")}


def _gcn_task(cohort: Cohort, fit: int) -> Any:
    from ctgcn.graphs.blocks import stack_clusters
    from ctgcn.graphs.population import Nodes
    from ctgcn.training.gcn import GraphInputs
    from ctgcn.training.loop import Task

    count, columns = len(cohort.label), {"hospital": cohort.hospital.astype(np.float32)}
    inputs = GraphInputs(
        Nodes(cohort.selected(fit), cohort.scores, cohort.target(fit), columns),
        stack_clusters(cohort.cluster, symmetric=True),
        sender_mask=np.ones(count, bool),
        patient=np.arange(count, dtype=np.int32),
        offset=np.zeros((count, 2), np.float32),
    )
    return Task(np.array([0, fit], np.uint32), inputs, _gcn_settings(CONFIG))


def _train(problem: Any, tasks: list[Any], inputs: list[Any], runtime: Any, per_device: int) -> Any:
    """Each task's variables, from a start that is drawn for its `inputs`."""
    import jax

    from ctgcn.training import fitting

    start = runtime.jit(problem.start, **fitting.RUN_ONCE)

    def fit(task: Any, own: Any) -> fitting.Fit:
        return fitting.Fit("", jax.device_get(start(task.key, own)), problem.epochs, lambda _: task)

    fits = list(map(fit, tasks, inputs))
    trained = fitting.train(problem, fits, runtime, problem.epochs, None, per_device)
    return [one.variables for one in trained]


def fit_gcns(cohort: Cohort, count: int, epochs: int, runtime: Any) -> list[tuple[Any, np.ndarray]]:
    """Selection, graph and training for `count` folds. Gives each one's variables and logits."""
    from threadpoolctl import threadpool_limits

    from ctgcn.graphs.population import PopulationGraph
    from ctgcn.models.chebyshev import ChebyshevGcn
    from ctgcn.training.gcn import NodeClassification
    from ctgcn.training.hardware import devices

    with threadpool_limits(1, "blas"):
        tasks = list(devices.on_cores(partial(_gcn_task, cohort), range(count)))
    network = ChebyshevGcn(CONFIG.gcn_hidden, 2, CONFIG.gcn_order)
    problem = NodeClassification(network, PopulationGraph(), hides_labels=True, epochs=epochs)
    per_device, graphs = 1 if devices.on_cpu() else runtime.fits, [task.inputs for task in tasks]
    variables = _train(problem, tasks, [graph.nodes for graph in graphs], runtime, per_device)
    logits = runtime.fold_map(problem.logits, per_device)(None, zip(variables, graphs, strict=True))
    return list(zip(variables, logits, strict=True))


def jax_gcn(fits: int) -> tuple[Work, Work]:
    from ctgcn.training.runtime import Runtime

    cohort, runtime = graph(), Runtime(fits=fits)

    def work(count: int) -> int:
        return len(fit_gcns(cohort, count, CONFIG.gcn_epochs, runtime))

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


def jax_regions(epochs: int) -> Work:
    from ctgcn.graphs.regions import region_graphs
    from ctgcn.models.regions import RegionNetwork
    from ctgcn.training import regions
    from ctgcn.training.hardware import devices
    from ctgcn.training.loop import Task
    from ctgcn.training.runtime import Runtime

    (x, target, config), count = bags(epochs), devices.count()
    graphs = region_graphs(x.reshape(-1, x.shape[2]), np.full(len(x), x.shape[1]))
    task = Task(np.zeros(2, np.uint32), (graphs, target), _gcn_settings(config))
    network = RegionNetwork(config.gcn_hidden, 2, config.gcn_order, equal=True)
    loss, runtime = regions.FocalLoss(config.focal_gamma), Runtime(fits=count)
    problem = regions.RegionClassification(network, pooled=False, epochs=epochs, loss=loss)

    def work() -> int:
        for variables in _train(problem, [task] * count, [graphs] * count, runtime, 1):
            np.asarray(regions.region_logits(network, variables, graphs)[0])
        return count * epochs

    return work


def torch_regions(epochs: int, geometric: bool = False) -> Work:
    import torch

    from experiments.benchmark import torch_regions as peer
    from experiments.benchmark.torch_cnn import device

    x, target, config = bags(epochs)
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
    from ctgcn.imaging.inputs import Volumes

    # Each entry spells the path another way, or all but the first would come from the cache.
    scan = Path(path)
    spellings = [scan.parent / (f"../{scan.parent.name}/" * n) / scan.name for n in range(scans)]
    entries = tuple(Entry(str(n), "a", Files(p)) for n, p in enumerate(spellings))

    def work() -> int:
        with tempfile.TemporaryDirectory() as cache:
            cohort = Cohort("", entries, cache_dir=Path(cache))
            return len(read_cases(cohort, Volumes(CONFIG.shape).preparation()).table)

    return work


def monai_read(path: str, scans: int, reader: str) -> Work:
    from monai import transforms

    prepare = transforms.Compose(
        [
            transforms.LoadImage(reader, ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Resize(CONFIG.shape, mode="area"),
            transforms.NormalizeIntensity(),
        ]
    )
    return lambda: len([prepare(path) for _ in range(scans)])


def serve(name: str, arguments: dict[str, Any]) -> None:
    """Warms up, then times the work once for each line that it is sent."""
    answer, sys.stdout = partial(print, file=sys.stdout, flush=True), sys.stderr
    if name.startswith("jax"):
        tune_for_cpus()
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
