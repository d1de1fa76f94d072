"""Compares the slice encoders with their PyTorch originals on the given images, and times both.

The originals are loaded by transformers and timm, with their own weights and normalisation.
The tolerance is for the largest error of the pooled features, and the root mean square error of the
patches'. A few of DINOv2's patch tokens amplify float32's rounding beyond it, in PyTorch too: "its
own" is the largest difference between PyTorch's results in float32 and in float64.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timm
import torch
import transformers
from PIL import Image

from ctgcn.models.encoders import ENCODERS, Dinov2, encode
from ctgcn.training.pretrained import load_encoder

TOLERANCE = 1e-3
# The usual size, one that is not square, DINOv2's stored grid, and one that enlarges that grid.
SIZES = ((224, 224), (112, 308), (518, 518), (560, 42))
Original = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def original(name: str, dtype: Any) -> Original:
    """From grey images to pooled features and a map of patch features."""
    network, repository = ENCODERS[name]
    if transformer := isinstance(network, Dinov2):
        model = transformers.AutoModel.from_pretrained(repository)
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
        colours = processor.image_mean, processor.image_std
    else:
        model = timm.create_model(f"hf-hub:{repository}", pretrained=True)
        colours = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    model = model.eval().to(dtype, memory_format=torch.channels_last)
    mean, deviation = torch.tensor(colours, dtype=dtype)

    @torch.inference_mode()
    def run(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = ((torch.tensor(images)[..., None] - mean) / deviation).permute(0, 3, 1, 2)
        if transformer:
            output, grid = model(x), [side // model.config.patch_size for side in x.shape[2:]]
            pooled, patches = output.pooler_output, output.last_hidden_state[:, 1:]
            return pooled.numpy(), patches.unflatten(1, grid).numpy()
        patches = model.forward_features(x)
        return model.global_pool(patches).numpy(), patches.permute(0, 2, 3, 1).numpy()

    return run


def read(files: Sequence[Path], size: tuple[int, int]) -> np.ndarray:
    return np.array([Image.open(f).convert("L").resize(size[::-1]) for f in files], "f") / 255


def largest(a: Any, b: np.ndarray) -> float:
    return float(np.abs(np.asarray(a) - b).max())


def milliseconds(run: Callable[[np.ndarray], Any], images: np.ndarray) -> float:
    """CPU time for each image: the median of three runs, after one that compiles."""
    clock = []
    for _ in range(4):
        jax.block_until_ready(run(images))
        clock.append(time.process_time())
    return 1000 * float(np.median(np.diff(clock))) / len(images)


def compare(name: str, files: Sequence[Path]) -> bool:
    """Prints the errors and the times, and says whether the errors are within the tolerance."""
    (network, variables), agrees = load_encoder(name), True
    theirs, exact = original(name, torch.float32), original(name, torch.float64)
    for size in SIZES:
        images = read(files, size)
        with jax.default_matmul_precision("highest"):
            ours = encode(network, variables, images)
        pooled, patches = theirs(images)
        error, rms = largest(ours.pooled, pooled), np.sqrt(np.mean((ours.patches - patches) ** 2))
        agrees &= error <= TOLERANCE and rms <= TOLERANCE
        worst, own = largest(ours.patches, patches), largest(patches, exact(images)[1])
        print(
            f"{name} at {size[0]}x{size[1]}: pooled {error:.1e}; patches rms {rms:.1e}, largest "
            f"{worst:.1e}, its own {own:.1e}"
        )

    images = np.resize(read(files, SIZES[0]), (16, *SIZES[0]))
    peer = min(milliseconds(theirs, images[:batch]) for batch in (1, 4, 16))
    taken = milliseconds(partial(encode, network, variables), images)
    print(f"{name}: CPU ms a slice {taken:.1f}; PyTorch at its best batch size {peer:.1f}")
    if isinstance(network, Dinov2):
        rounded = partial(encode, network.clone(dtype=jnp.bfloat16), variables)
        error = largest(rounded(images[:4]).pooled, theirs(images[:4])[0])
        print(f"{name} in bfloat16: {milliseconds(rounded, images):.1f} ms; pooled {error:.1e}")
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--encoders", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    arguments = parser.parse_args()
    if failed := [name for name in arguments.encoders if not compare(name, arguments.images)]:
        raise SystemExit(f"Agreement to {TOLERANCE} is not shown for {', '.join(failed)}.")


if __name__ == "__main__":
    main()
