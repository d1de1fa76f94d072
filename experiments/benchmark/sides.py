"""Each side of each timed job. A side runs in a process of its own, and imports only its library.

A side is a function that sets its work up and returns it, to be called once as a warm-up and then
timed. The work returns how many units it did.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ctgcn.config import PAPER_SHAPE, Config

Work = Callable[[], int]
CONFIG = Config()
CLUSTERS = (330, 190, 120, 80, 50, 29)  # 799 nodes, as in the paper


def _volumes(shape: list[int], scans: int) -> tuple[np.ndarray, np.ndarray]:
    volumes = np.random.default_rng(0).standard_normal((scans, *shape), np.float32)
    return volumes, np.arange(scans, dtype=np.int32) % 2


def graph() -> tuple[np.ndarray, ...]:
    """Features, scores, target, cluster and hospital."""
    rng, count = np.random.default_rng(0), sum(CLUSTERS)
    x = rng.standard_normal((count, CONFIG.selected_features), np.float32)
    p = 1 / (1 + np.exp(-x[:, 0]))
    target = np.where(np.arange(count) % 5, rng.random(count) < p, -1).astype(np.int32)
    cluster = np.repeat(np.arange(len(CLUSTERS)), CLUSTERS)
    return x, np.stack([1 - p, p], 1), target, cluster, rng.integers(0, 8, count, np.int32)


def jax_cnn(shape: list[int], scans: int, infer: bool = False, conv: str = "auto") -> Work:
    import jax

    from ctgcn.training import cnn, loop, replicas

    replicas.use_all_cores()
    count, (volumes, label) = jax.local_device_count(), _volumes(shape, scans)
    trainer = cnn.CnnTrainer(volumes, Config(conv=conv), 2, count)
    keys = [loop.stage_key(0, fold, loop.Stage.DIAGNOSIS) for fold in range(count)]

    def fit(epochs: int) -> Any:
        return trainer.fit([cnn.Task(k, label, 2, epochs) for k in keys], [None] * count, float)[0]

    if infer:
        params = fit(0)
        return lambda: len(list(trainer.embed(params, 2))) * scans
    return lambda: len(fit(1)) * scans


def torch_cnn(shape: list[int], scans: int, infer: bool = False, **choices: bool) -> Work:
    import torch

    from experiments.benchmark import torch_cnn as peer

    tuning, (volumes, label) = peer.Tuning(**choices), _volumes(shape, scans)
    data, target = (
        torch.tensor(volumes).to(peer.device()),
        torch.tensor(label).long().to(peer.device()),
    )
    network = peer.build(CONFIG, 2, tuning)
    if infer:
        return lambda: len(peer.embed(network, data, CONFIG, tuning)[0])
    return lambda: len(peer.train(network, data, target, 1, CONFIG, tuning)) * scans


def jax_gcn(fits: int) -> Work:
    from ctgcn.graphs.blocks import stack_clusters
    from ctgcn.training import gcn, loop, replicas

    replicas.use_all_cores()
    x, scores, target, cluster, hospital = graph()
    people = gcn.Population(stack_clusters(cluster), hospital, np.arange(len(x), dtype=np.int32))
    nodes = [
        gcn.Nodes(loop.stage_key(s, 0, loop.Stage.GRAPH), x, scores, target) for s in range(fits)
    ]
    fit_all = gcn.fitter(CONFIG, people, fits)
    return lambda: len(list(fit_all(nodes)))


def torch_gcn(fits: int) -> Work:
    import torch

    from experiments.benchmark import torch_gcn as peer
    from experiments.benchmark.torch_cnn import device

    x, scores, target, cluster, hospital = (torch.tensor(a).to(device()) for a in graph())

    def fit() -> Any:
        blocks = peer.build_blocks(x, scores, target, cluster, hospital)
        return peer.fit(blocks, x, target.long(), torch.arange(len(x), device=x.device), CONFIG)

    return lambda: len([fit() for _ in range(fits)])


def ctgcn_read(path: str, scans: int) -> Work:
    """As a cohort is read: into an empty cache, with all its checks and fingerprints."""
    import tempfile
    from pathlib import Path

    from ctgcn.data.cases import read_cases
    from ctgcn.data.entry import Cohort, Entry
    from ctgcn.data.read import Files
    from ctgcn.pipelines.inputs import preparation

    # Each entry spells the path another way, or all but the first would come from the cache.
    scan = Path(path)
    spellings = [scan.parent / (f"../{scan.parent.name}/" * n) / scan.name for n in range(scans)]
    entries = tuple(Entry(str(n), "a", Files(p)) for n, p in enumerate(spellings))

    def work() -> int:
        with tempfile.TemporaryDirectory() as cache:
            cases = read_cases(
                Cohort("", entries, cache_dir=Path(cache)), preparation(PAPER_SHAPE), int
            )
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
    work = globals()[name](**arguments)
    work()
    answer("ready")
    for _ in sys.stdin:
        start = time.perf_counter()
        units = work()
        answer(json.dumps([units, time.perf_counter() - start]))


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
