"""The 2D networks in PyTorch, with the interface of `ctgcn.models.backbones`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from ctgcn.models.backbones import BACKBONES

TIMM = {
    "resnet50": "resnet50",
    "densenet121": "densenet121",
    "mobilenet_v2": "mobilenetv2_100",
    "inception_v3": "inception_v3",
}
LIGHT = {"light2": ((16, 32), (10, 20), (64,)), "light4": ((16, 32, 64, 64), (3, 5), (128, 64))}


class Light(nn.Module):
    def __init__(
        self, channels: int, widths: Sequence[int], grid: tuple[int, int], hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.grid = grid
        self.convs = nn.ModuleList(
            nn.Conv2d(a, b, 3, padding=1, bias=False) for a, b in pairwise((channels, *widths))
        )
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, widths))
        flat = widths[-1] * grid[0] * grid[1]
        self.hidden = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise((flat, *hidden)))
        for layer in (*self.convs, *self.hidden):
            nn.init.kaiming_uniform_(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(functional.max_pool2d(conv(x), 2, ceil_mode=True)).relu_()
        if x.shape[2:] != self.grid:
            x = functional.adaptive_avg_pool2d(x, self.grid)
        x = x.flatten(1)
        for layer in self.hidden:
            x = layer(x).relu_()
        return x


def _trunk(name: str, channels: int) -> tuple[Any, int]:
    """The network up to its features, without dropout, and how many features it gives."""
    if name in LIGHT:
        return Light(channels, *LIGHT[name]), LIGHT[name][-1][-1]
    if name in TIMM:
        trunk = timm.create_model(TIMM[name], num_classes=0)
        return trunk, trunk.num_features
    if name == "googlenet":
        trunk = torchvision.models.googlenet(aux_logits=False, init_weights=False, dropout=0)
        trunk.fc = nn.Identity()
        return trunk, 1024
    # timm's VGG has no adaptive pool for images above the usual size.
    trunk = torchvision.models.get_model(name, init_weights=False, dropout=0)
    trunk.classifier[6] = nn.Identity()
    return trunk, 4096


class Backbone(nn.Module):
    def __init__(self, name: str, outputs: int, channels: int) -> None:
        super().__init__()
        self.trunk, features = _trunk(name, channels)
        self.head = nn.Linear(features, outputs)
        colours = BACKBONES[name].colours
        self.register_buffer("colours", torch.tensor(colours) if colours else None, False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.colours is not None:
            images = (images - self.colours[0]) / self.colours[1]
        features = self.trunk(images.permute(0, 3, 1, 2))  # channels last, without a copy
        return self.head(features), features

    def tensors(self) -> dict[str, Tensor]:
        """The weights, as `load_pretrained` expects them in a file."""
        return {k.removeprefix("trunk."): v.contiguous() for k, v in self.state_dict().items()}


def build(name: str, outputs: int, channels: int = 1) -> Any:
    """Randomly initialised. Only the light networks need to be told the images' `channels`."""
    return Backbone(name, outputs, channels).to(memory_format=torch.channels_last)
