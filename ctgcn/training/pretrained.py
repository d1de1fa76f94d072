"""Pretrained weights for a 2D network, from the Hugging Face hub or a safetensors file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ctgcn.data.hashing import file_checksum
from ctgcn.data.hub import download
from ctgcn.errors import InputError
from ctgcn.models.backbones import architecture
from ctgcn.models.backbones.weights import from_torch
from ctgcn.models.encoders import ENCODERS

OWN_FILE = (
    "name a .safetensors file of timm's or torchvision's model, as written by "
    "safetensors.torch.save_file(model.state_dict(), path)"
)


def weights_file(name: str, source: str) -> Path:
    """Where the weights lie. The hub's client downloads them once, and keeps them in its cache."""
    chosen = architecture(name)
    if source == "imagenet":
        if chosen.hub:
            return download(chosen.hub)
        if chosen.colours:
            raise InputError(f"{name} has no default weights on the hub. Instead, {OWN_FILE}.")
        raise InputError(f"{name} has no ImageNet weights. Train it from a random start.")
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if (
        path.suffix in (".safetensors", ".pt", ".pth", ".bin")
        or path.is_absolute()
        or path.exists()
    ):
        raise InputError(f"There is no weights file {source}. Check the path, and {OWN_FILE}.")
    return download(source)


def load_encoder(name: str, source: str | None = None) -> tuple[nn.Module, dict[str, Any]]:
    """An encoder and its pretrained variables, ready for `encode`.

    Args:
        name: "dinov2_small", "dinov2_base" or "resnet18_2d".
        source: a hub repository or a .safetensors file, in place of the published weights.

    Raises:
        WeightsUnavailable: if the weights are neither in the cache nor to be had from the hub.
    """
    if name not in ENCODERS:
        raise InputError(f"There is no encoder {name!r}. Choose from {', '.join(ENCODERS)}.")
    network, published = ENCODERS[name]
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 14, 14), np.float32))
    return network, jax.device_put(load_pretrained(name, source or published, shapes))


def load_pretrained(name: str, source: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The backbone's `variables`, or their shapes, with the pretrained values in their place.

    `source` is "imagenet", a hub repository or a .safetensors file. The head stays as given unless
    the stored one has its shape.
    """
    file = weights_file(name, source)
    try:
        tensors = load_file(file)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{file} is damaged or not a safetensors file: {error}\nGet it again, or {OWN_FILE}."
        ) from error
    try:
        return from_torch(tensors, variables)
    except InputError as error:
        raise InputError(
            f"The weights in {source} do not fit {name}:{error}\n"
            f"Choose the backbone that they were made for, or {OWN_FILE} "
            "(timm's for mobilenet_v2, transformers' for DINOv2)."
        ) from None


@cache
def _content_name(path: Path, changed_ns: int) -> str:
    return f"file-{file_checksum(path)[:16]}"


@dataclass(frozen=True)
class TorchWeights:
    """A 2D backbone's weights from timm or torchvision, as a network's start.

    Args:
        backbone: the kind of `Backbone` that they are for.
        source: "imagenet", a Hugging Face repository or a .safetensors file.

    Example:
        >>> TorchWeights("resnet50").describe()
        'imagenet weights'
    """

    backbone: str
    source: str = field(default="imagenet", compare=False)
    name: str = field(init=False)  # a file is named by its content, never by its path

    def __post_init__(self) -> None:
        path = Path(self.source).expanduser()
        name = _content_name(path, path.stat().st_ctime_ns) if path.is_file() else str(self.source)
        object.__setattr__(self, "name", name)

    def check(self) -> None:
        weights_file(self.backbone, self.source)

    def load(self, shapes: Mapping[str, Any]) -> Mapping[str, Any]:
        return load_pretrained(self.backbone, self.source, shapes)

    def describe(self) -> str:
        return f"{self.name} weights"
