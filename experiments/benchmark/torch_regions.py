"""The COPD network in PyTorch: with PyG's layer on every edge, or with the clique shortcut."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctgcn.recipes.config import Config
from experiments.benchmark.torch_gcn import geometric_layer


def clique_edges(patients: int, rois: int) -> Tensor:
    pairs = (~torch.eye(rois, dtype=torch.bool)).nonzero().T
    return (pairs[:, None] + rois * torch.arange(patients)[:, None]).flatten(1)


def logits(
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    x: Tensor,
    edges: Tensor | None,
    dropout: float,
) -> Tensor:
    """`x` is (patients, regions, features). Without `edges` it takes the shortcut."""
    patients, rois, _ = x.shape
    for index, (w, bias) in enumerate(zip(weights, biases, strict=True)):
        x = functional.dropout(x.relu() if index else x, dropout)
        if edges is None:
            x = x @ w.sum(0) + (x.mean(1, keepdim=True) @ (-2 * w[1::2].sum(0)) + bias)
        else:
            y = geometric_layer(x.flatten(0, 1), edges, None, w, rois / (rois - 1))
            x = y.view(patients, rois, -1) + bias
    return x


def fit(x: Tensor, target: Tensor, edges: Tensor | None, config: Config) -> Tensor:
    """Every region's logits, after training with the focal loss on regions."""
    widths = [x.shape[2], *(config.gcn_hidden >> index for index in range(3)), 2]
    shapes = [(config.gcn_order + 1, a, b) for a, b in pairwise(widths)]
    weights = [
        nn.Parameter(x.new_empty(s).normal_(0, (2 / s[0] / (s[1] + s[2])) ** 0.5)) for s in shapes
    ]
    biases = [nn.Parameter(x.new_zeros(width)) for width in widths[1:]]
    adam = torch.optim.Adam([*weights, *biases], config.gcn_learning_rate, fused=True)
    label = target.repeat_interleave(x.shape[1])
    for _ in range(config.gcn_epochs):
        out = logits(weights, biases, x, edges, config.gcn_dropout).flatten(0, 1)
        each = functional.cross_entropy(out, label, ignore_index=-1, reduction="none")
        loss = (each * (1 - (-each).exp()) ** config.focal_gamma).sum() / (label >= 0).sum()
        adam.zero_grad()
        (loss + config.gcn_l2 / 2 * weights[0].square().sum()).backward()
        adam.step()
    with torch.no_grad():
        return logits(weights, biases, x, edges, 0).cpu()
