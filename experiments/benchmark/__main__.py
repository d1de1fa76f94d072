"""Runs ctgcn and its peers in turn on the device at hand, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import torch

from ctgcn.models.backbones import BACKBONES
from ctgcn.models.encoders import ENCODERS
from ctgcn.recipes.config import LIGHT_BACKBONES
from experiments.benchmark.timing import KEEP_MEMORY, ROOT, Contender, race
from experiments.benchmark.workloads import COMPACT

CORES, GPU = joblib.cpu_count(), torch.cuda.is_available()
KEPT = "freed memory kept"
COMPILED = ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
ROUNDS = 3
JOBS = {
    "quick": ("train", "graph"),
    "full": (
        "train",
        "infer",
        "paper",
        "encoder",
        "shapes",
        "own",
        "graph",
        "read",
        "pipeline",
        "choices",
        "regions",
        "texture",
        "xray",
        "backbones",
    ),
}


def show(title: str, seconds: Mapping[str, float], unit: float = 1e-3) -> None:
    """ctgcn's defaults against the fastest peer."""
    best = min(taken for name, taken in seconds.items() if not name.startswith("ctgcn"))
    print(f"\n{title}: ctgcn is {best / seconds['ctgcn']:.2f}x as fast as the fastest peer")
    for name, taken in seconds.items():
        print(f"  {taken / unit:9.2f}  {name}", flush=True)


def spread(peer: Contender, share: str = "") -> list[Contender]:
    """A peer in one process, and with a process per core. `share` names work that they divide."""
    if CORES == 1 or (GPU and peer.side.startswith("torch")):
        return [peer]
    divided = {share: max(1, peer.arguments[share] // CORES)} if share else {}
    name, arguments = f"{peer.name}, a process per core", {**peer.arguments, **divided}
    return [peer, replace(peer, name=name, arguments=arguments, processes=CORES)]


def cnn_contenders(arguments: dict[str, Any], thorough: bool) -> Iterator[Contender]:
    yield Contender("ctgcn", "jax_cnn", arguments)
    if GPU:
        yield Contender("ctgcn, bfloat16", "jax_cnn", arguments | {"precision": "bfloat16"})
    peer = Contender("PyTorch", "torch_cnn", arguments)
    yield from spread(peer)
    best = spread(peer)[-1]
    if GPU:
        mixed = replace(peer, name="PyTorch, bfloat16", arguments=arguments | {"mixed": True})
        yield mixed
        yield replace(
            mixed, name=f"{mixed.name}, compiled", arguments={**mixed.arguments, "compiled": True}
        )
    else:
        yield replace(best, name=f"{best.name}, freed memory kept", environment=KEEP_MEMORY)
    if thorough:
        kept = {} if GPU else KEEP_MEMORY
        name = f"{best.name}{'' if GPU else ', freed memory kept'}, compiled"
        yield replace(best, name=name, arguments=arguments | {"compiled": True}, environment=kept)


def cnn(
    shape: list[int], rounds: int, thorough: bool, infer: bool = False, **settings: Any
) -> None:
    scans = 32 if shape[0] > 64 else 64 if shape[0] > 32 else 256
    # Three epochs, or one pass over three times the scans.
    scans = 2048 if GPU else 3 * scans if infer else scans
    arguments = settings | {"shape": shape, "scans": scans, "infer": infer, "epochs": 3}
    title = f"3D-CNN {'inference' if infer else 'training'} at {'x'.join(map(str, shape))}"
    title += "".join(
        f", {name} {value}" for name, value in settings.items() if name != "learning_rate"
    )
    show(f"{title}, ms per volume", race(list(cnn_contenders(arguments, thorough)), rounds))


def encoder(rounds: int) -> None:
    scans = {"scans": 64 if GPU else 2 * CORES}
    peers = [
        replace(peer, environment={} if GPU else KEEP_MEMORY)
        for name, how in {"4": {"batch": 4}, "16": {"batch": 16}}.items()
        for peer in spread(
            Contender(f"timm, {name} slices at once", "torch_encoder", scans | how), "scans"
        )
    ]
    compiled = {**peers[-1].arguments, "compiled": True}
    peers.append(replace(peers[-1], name=f"{peers[-1].name}, compiled", arguments=compiled))
    seconds = race([Contender("ctgcn", "jax_encoder", scans), *peers], rounds)
    show("ResNet-18 and DINOv2-small at 224 px, ms per slice", seconds)


def choices(shape: list[int]) -> None:
    """ctgcn against itself. Each runs alone, since several would not fit in one GPU's memory."""
    print(f"\nctgcn's own choices, training at {'x'.join(map(str, shape))}, ms per volume")
    for precision, conv, side_by_side in product(
        ("float32", "bfloat16"), ("native", "matmul"), (1, 4, 16) if GPU else (1, 2)
    ):
        settings = {"precision": precision, "conv": conv, "side_by_side": side_by_side}
        arguments = settings | {"shape": shape, "scans": 1024 if GPU else 32}
        name = " ".join(f"--{flag}={value}" for flag, value in settings.items())
        try:
            print(
                f"  {1e3 * race([Contender('', 'jax_cnn', arguments)], 2)['']:9.2f}  {name}",
                flush=True,
            )
        except SystemExit:
            print(f"     failed  {name}", flush=True)


def graph(rounds: int, full: bool) -> None:
    arguments = {"fits": 100 if GPU or full else 2 * CORES}
    peers = spread(Contender("PyTorch", "torch_gcn", arguments), "fits")
    if full:
        peers += spread(Contender("PyG", "torch_gcn", {"fits": 1, "geometric": True}))[-1:]
    seconds = race([Contender("ctgcn", "jax_gcn", arguments), *peers], 1 if full else rounds)
    show(f"Selection, graph and GCN on 799 nodes, {arguments['fits']} fits, ms per fit", seconds)


def regions() -> None:
    epochs = {"epochs": 400 if GPU else 40}
    shortcut = spread(Contender("PyTorch, shortcut", "torch_regions", epochs))
    geometric = Contender("PyG", "torch_regions", {"epochs": 20 if GPU else 2, "geometric": True})
    kept = [
        replace(c, name=f"{c.name}, {KEPT}", environment=KEEP_MEMORY)
        for c in (shortcut[-1], geometric)
        if not GPU
    ]
    seconds = race([Contender("ctgcn", "jax_regions", epochs), *shortcut, geometric, *kept], 1)
    show("The COPD network on 600 x 50 x 320, ms per epoch", seconds)


def texture(scan: Path) -> None:
    modules = {"ctgcn": "ctgcn.imaging.texture", "SciPy": "experiments.benchmark.scipy_texture"}
    sides = [
        Contender(name, "texture", {"path": str(scan.resolve()), "module": m})
        for name, m in modules.items()
    ]
    show(f"Lung mask and texture of {scan.name}, seconds", race(sides, 1), unit=1)


def backbone(name: str, side: int) -> None:
    """The peer has a process per core and keeps freed memory: its best for the 3D-CNN."""
    shape = list(BACKBONES[name].size if name in LIGHT_BACKBONES or not side else (side, side))
    for infer in (True, False):
        few = 32 if name.startswith("vgg") else 128  # eight steps, as in one call of a real run
        scans = 8192 if name in LIGHT_BACKBONES else 512 if GPU else few
        arguments = {"shape": shape, "scans": scans, "infer": infer, "backbone": name}
        arguments["batch_size"] = 32 if name in LIGHT_BACKBONES else 16  # as their recipes have it
        peer = spread(Contender("PyTorch", "torch_cnn", arguments))[-1]
        if not GPU:
            peer = replace(peer, name=f"{peer.name}, {KEPT}", environment=KEEP_MEMORY)
        # One at a time: together they would not fit in a laptop's memory.
        sides = [Contender("ctgcn", "jax_cnn", arguments), peer]
        seconds = {one.name: race([one], 1)[one.name] for one in sides}
        show(
            f"{name} {'inference' if infer else 'training'} at {shape[0]}x{shape[1]}, ms per image",
            seconds,
        )


def read(scan: Path, rounds: int) -> None:
    arguments = {"path": str(scan.resolve()), "scans": 4 * CORES}
    contenders = [Contender("ctgcn", "ctgcn_read", arguments)]
    for reader in ("ITKReader", "PydicomReader" if scan.is_dir() else "NibabelReader"):
        contenders += spread(
            Contender(f"MONAI, {reader}", "monai_read", arguments | {"reader": reader}), "scans"
        )
    show(f"Reading {scan.name} down to 64x64x32, ms per scan", race(contenders, rounds))


def pipeline(flags: Sequence[str]) -> None:
    peer = ["-m", "experiments.benchmark.torch_pipeline"]
    commands: dict[str, tuple[list[str], dict[str, str]]]
    commands = {"ctgcn": (["run.py"], {}), "PyTorch": (peer, {})}
    if GPU:
        commands["ctgcn, bfloat16"] = (["run.py", "--precision=bfloat16"], {})
        commands["PyTorch, bfloat16, compiled"] = ([*peer, "compiled", "mixed"], {})
    else:
        commands["PyTorch"] = (peer, KEEP_MEMORY)
    seconds, aucs = {}, []
    for name, (command, environment) in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            places = [f"--workdir={folder}/run", f"--cache_dir={folder}/cache"]
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *command, *places, *flags],
                cwd=ROOT,
                env=os.environ | environment | dict.fromkeys(COMPILED, f"{folder}/compiled"),
                capture_output=True,
                text=True,
            )
            seconds[name] = time.perf_counter() - start
            if done.returncode:
                raise SystemExit(done.stderr)
            metrics = json.loads(Path(folder, "run/metrics.json").read_text())
        found = ", ".join(f"{method} {metrics[method]['auc']['value']:.3f}" for method in metrics)
        aucs.append(f"  AUC of {name}: {found}")
    show("The whole command from a cold start, seconds", seconds, unit=1)
    print("\n".join(aucs))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    parser.add_argument("--suite", choices=JOBS, default="quick")
    parser.add_argument("--only", nargs="+", choices=JOBS["full"], help="these jobs of the suite")
    parser.add_argument(
        "--scan",
        action="append",
        type=Path,
        default=[],
        help="for read and texture: a file or folder",
    )
    parser.add_argument("--data", type=Path, help="for pipeline: a cohort in place of the phantom")
    parser.add_argument("--shape", default="32,32,16", help="for pipeline")
    parser.add_argument("--seeds", default=10 if GPU else 1, type=int, help="for pipeline")
    parser.add_argument("--radiographs", type=Path, help="for xray: a cohort")
    backbones = [name for name in BACKBONES if name not in ENCODERS]  # see encoders.py for those
    parser.add_argument("--backbones", nargs="+", choices=backbones, default=backbones)
    parser.add_argument("--side", default=0, type=int, help="for backbones: in place of the usual")
    options = parser.parse_args()
    jobs, full = options.only or JOBS[options.suite], options.suite == "full"
    print(f"{CORES} cores, {torch.cuda.get_device_name() if GPU else 'no GPU'}", flush=True)
    if subprocess.run(
        [sys.executable, "-m", "experiments.benchmark.agreement"], cwd=ROOT
    ).returncode:
        raise SystemExit(1)
    if "train" in jobs:
        cnn([64, 64, 32], ROUNDS, full, **COMPACT)
    if "infer" in jobs:
        cnn([64, 64, 32], ROUNDS, full, infer=True, **COMPACT)
    for infer in (False, True) if "paper" in jobs else ():
        cnn([64, 64, 32], ROUNDS, full, infer)
    if "encoder" in jobs:
        encoder(ROUNDS)
    for shape in ([50, 50, 20], [96, 96, 48]) if "shapes" in jobs else ():
        cnn(shape, ROUNDS, thorough=False, **COMPACT)
    if "shapes" in jobs:
        wider: dict[str, Any] = COMPACT | {"widths": [24, 48, 96, 192]}
        cnn([64, 64, 32], ROUNDS, thorough=False, **wider)
    own: dict[str, Any] = COMPACT | {"backbone": "experiments.benchmark.plain_flax:Plain"}
    for infer in (False, True) if "own" in jobs else ():
        cnn([64, 64, 32], ROUNDS, False, infer, **own)
    if "choices" in jobs:
        choices([64, 64, 32] if GPU else [32, 32, 16])
    if "graph" in jobs:
        graph(ROUNDS, full)
    if "read" in jobs and not options.scan:
        print("\nReading is not timed: name a whole chest CT with --scan.")
    for scan in options.scan if "read" in jobs else ():
        read(scan, ROUNDS)
    if "regions" in jobs:
        regions()
    for scan in options.scan[:1] if "texture" in jobs else ():
        texture(scan)
    for name in options.backbones if "backbones" in jobs else ():
        backbone(name, options.side)
    if "xray" in jobs and options.radiographs:
        light = ["--experiment=xray_cv", "--backbone=light2", "--folds=8", "--methods=cnn,metadata"]
        pipeline([*light, "--recipe=paper", f"--data={options.radiographs.resolve()}"])
    if "pipeline" in jobs:
        pipeline(
            [
                f"--shape={options.shape}",
                f"--seeds={options.seeds}",
                *([f"--data={options.data.resolve()}"] if options.data else []),
            ]
        )


if __name__ == "__main__":
    main()
