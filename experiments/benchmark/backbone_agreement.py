"""Shows that the pretrained backbones give their PyTorch originals' logits on the given images."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import timm
import torch
from PIL import Image

from ctgcn.errors import InputError
from ctgcn.models.backbones import BACKBONES, Backbone
from ctgcn.models.conv import fast_convolutions
from ctgcn.models.encoders import ENCODERS
from ctgcn.training.pretrained import load_pretrained

TOLERANCE = 1e-3


def logit_error(name: str, files: Sequence[Path]) -> float:
    """The largest absolute difference. timm loads its own weights and normalisation."""
    height, width = BACKBONES[name].size
    pictures = [Image.open(file).convert("RGB").resize((width, height)) for file in files]
    images = np.array(pictures, np.float32) / 255
    network = Backbone(name, 1000)
    shapes = jax.eval_shape(network.init, jax.random.PRNGKey(0), images)
    logits, _ = jax.jit(network.apply)(load_pretrained(name, "imagenet", shapes), images)

    original = timm.create_model(f"hf-hub:{BACKBONES[name].hub}", pretrained=True).eval()
    mean, deviation = (torch.tensor(original.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = original(((torch.tensor(images) - mean) / deviation).permute(0, 3, 1, 2))
    return float(np.abs(np.asarray(logits) - expected.numpy()).max())


def main() -> None:
    on_hub = [name for name, chosen in BACKBONES.items() if chosen.hub and name not in ENCODERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", choices=on_hub, default=on_hub)
    parser.add_argument("--conv", choices=("auto", "native", "matmul"), default="auto")
    arguments = parser.parse_args()
    errors = []
    for name in arguments.backbones:
        try:
            with jax.default_matmul_precision("highest"), fast_convolutions(arguments.conv):
                errors.append(logit_error(name, arguments.images))
            print(f"{name}: largest logit error {errors[-1]:.1e}", flush=True)
        except InputError as error:
            print(f"{name}: not compared. {error}", flush=True)
    if not errors or not all(error <= TOLERANCE for error in errors):
        raise SystemExit(f"Agreement to {TOLERANCE} is not shown.")


if __name__ == "__main__":
    main()
