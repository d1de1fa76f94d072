"""The 3D-CNN and its training in PyTorch, tuned as a skilled user would."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctgcn.recipes.config import IMAGENET_BACKBONES, LIGHT_BACKBONES, Config


@dataclass(frozen=True)
class Tuning:
    """Choices that may be faster or slower. The benchmark tries them and keeps the fastest."""

    compiled: bool = False
    mixed: bool = False


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def is_2d(config: Config) -> bool:
    return config.backbone in (*LIGHT_BACKBONES, *IMAGENET_BACKBONES)


class Cnn(nn.Module):
    def __init__(self, widths: Sequence[int], outputs: int, compact: bool = False) -> None:
        super().__init__()
        self.compact = compact
        self.convs = nn.ModuleList(
            nn.Conv3d(a, b, 3, padding=1, bias=not compact) for a, b in pairwise((1, *widths))
        )
        self.norms = nn.ModuleList(map(nn.BatchNorm3d if compact else nn.Identity, widths))
        self.head = nn.Linear(widths[-1], outputs)
        for layer in (*self.convs, self.head):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        x = volumes[..., None].permute(0, 4, 1, 2, 3)  # channels last, without a copy
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(functional.max_pool3d(conv(x), 2, ceil_mode=True)).relu_()
        features = x.mean((2, 3, 4)) if self.compact else x.amax((2, 3, 4))
        return self.head(features), features


class Plain(Cnn):
    """The twin of `plain_flax.Plain`."""

    def forward(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        x = volumes[..., None].permute(0, 4, 1, 2, 3)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = functional.max_pool3d(norm(conv(x)).relu_(), 2)
        features = x.mean((2, 3, 4))
        return self.head(features), features


class DenseNet(nn.Module):
    def __init__(self, outputs: int) -> None:
        from monai.networks.nets import DenseNet121

        super().__init__()
        whole = DenseNet121(spatial_dims=3, in_channels=1, out_channels=outputs)
        self.trunk, self.head = whole.features, whole.class_layers.out

    def forward(self, volumes: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(volumes[..., None].permute(0, 4, 1, 2, 3)).relu().mean((2, 3, 4))
        return self.head(features), features


def build(config: Config, outputs: int, tuning: Tuning) -> Any:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")  # TF32 on a GPU, which is JAX's default too
    if is_2d(config):
        from experiments.benchmark import torch_backbones  # it needs timm

        network = torch_backbones.build(config.backbone, outputs).to(device())
    else:
        kind = config.backbone.rpartition(":")[2]
        cnn = partial(Plain if kind == "Plain" else Cnn, config.widths, compact=kind != "cnn3d")
        network = (DenseNet if kind == "DenseNet" else cnn)(outputs)
        network = network.to(device(), memory_format=torch.channels_last_3d)
    if tuning.compiled:
        network.compile(dynamic=False)
    return network


def augment(batch: Tensor, config: Config) -> Tensor:
    upright = is_2d(config)
    for axis, size in enumerate(batch.shape[1 : 3 if upright else 4], 1):
        shape = [len(batch), 1, 1, 1]
        mirror = torch.rand(shape, device=batch.device) < (0 if upright and axis == 1 else 0.5)
        shift = torch.randint(-(size // 16), size // 16 + 1, shape, device=batch.device)
        index = torch.arange(size, device=batch.device).view(size, *[1] * (3 - axis))
        index = (torch.where(mirror, size - 1 - index, index) + shift).clamp(0, size - 1)
        batch = batch.gather(axis, index.expand_as(batch))
    if config.augmentation == "strong" and not upright:
        turned = torch.rand([len(batch), 1, 1, 1], device=batch.device) < 0.5
        batch = torch.where(turned, batch.transpose(1, 2), batch).contiguous()
    return batch


def train(
    network: Any, volumes: Tensor, target: Tensor, epochs: int, config: Config, tuning: Tuning
) -> Tensor:
    """Trains on the rows whose target is not negative, and returns each epoch's loss."""
    rows, size = (target >= 0).nonzero()[:, 0], config.batch_size
    adam = torch.optim.Adam(network.parameters(), fused=True)
    steps = max(epochs * ceil(len(rows) / size), 4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        adam, config.learning_rate, steps, cycle_momentum=False
    )
    classes, losses = int(target.max()) + 1, torch.zeros(epochs, device=volumes.device)
    network.train()
    for epoch in range(epochs):
        for batch in rows[torch.randperm(len(rows), device=rows.device)].split(size):
            with torch.autocast(volumes.device.type, torch.bfloat16, enabled=tuning.mixed):
                logits, _ = network(augment(volumes[batch], config))
                total = functional.cross_entropy(
                    logits[:, :classes], target[batch], reduction="sum"
                )
            adam.zero_grad()
            (total / size).backward()
            adam.step()
            schedule.step()
            losses[epoch] += total.detach() / len(rows)
    return losses.cpu()


@torch.no_grad()
def embed(network: Any, volumes: Tensor, config: Config, tuning: Tuning) -> tuple[Tensor, Tensor]:
    def mean_of_views(batch: Tensor) -> list[Tensor]:
        views = [batch.flip(axes) for axes in ((1, 2), (1, 3), (2, 3)) if config.mirrors == "on"]
        results = zip(*map(network, (batch, *views)), strict=True)
        return [torch.stack(each).mean(0) for each in results]

    network.eval()
    with torch.autocast(volumes.device.type, torch.bfloat16, enabled=tuning.mixed):
        logits, features = zip(*map(mean_of_views, volumes.split(config.batch_size)), strict=True)
    return torch.cat(logits).float().cpu(), torch.cat(features).float().cpu()
