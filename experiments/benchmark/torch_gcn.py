"""The population graph and the Chebyshev GCN in PyTorch, over dense per-vendor blocks."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctgcn.recipes.config import Config

HIDDEN_SHARE = 0.3


class Block(NamedTuple):
    rows: Tensor
    similar: Tensor
    unlabelled: Tensor  # the edges before the label term


def build_blocks(
    x: Tensor, scores: Tensor, target: Tensor, cluster: Tensor, hospital: Tensor
) -> list[Block]:
    members = [(cluster == name).nonzero()[:, 0] for name in cluster.unique()]
    unit = functional.normalize(x - x.mean(1, keepdim=True))
    apart = [
        torch.stack([1 - unit[i] @ unit[i].T, torch.cdist(scores[i], scores[i], p=1) / 2])
        for i in members
    ]
    pairs = [torch.outer(target[i] >= 0, target[i] >= 0).fill_diagonal_(False) for i in members]
    sigma = torch.cat([d[:, p] for d, p in zip(apart, pairs, strict=True)], 1).mean(1)
    blocks = []
    for rows, d in zip(members, apart, strict=True):
        similar = torch.exp(-0.5 * (d / sigma[:, None, None]) ** 2).mean(0).fill_diagonal_(0)
        blocks.append(Block(rows, similar, similar + similar * _same(hospital[rows])))
    return blocks


def _same(code: Tensor) -> Tensor:
    return (code[:, None] == code) & (code >= 0)


def _edges(block: Block, visible: Tensor) -> Tensor:
    return torch.addcmul(block.unlabelled, block.similar, _same(visible[block.rows]))


def _layer(edges: Tensor, scale: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """The graph is applied on the narrower side, by the Chebyshev or the Clenshaw recurrence."""

    def laplacian(v: Tensor) -> Tensor:
        return -scale * (edges @ (scale * v))

    if weights.shape[1] <= weights.shape[2]:
        basis = [x, laplacian(x)]
        while len(basis) < len(weights):
            basis.append(2 * laplacian(basis[-1]) - basis[-2])
        return torch.cat(basis, 1) @ weights.flatten(0, 1)
    terms = x @ weights
    last, after = terms[-1], 0
    for term in terms[1:-1].flip(0):
        last, after = term + 2 * laplacian(last) - after, last
    return terms[0] + laplacian(last) - after


def logits(
    weights: Sequence[Tensor], blocks: Sequence[Block], x: Tensor, visible: Tensor, dropout: float
) -> Tensor:
    out = x.new_empty(len(x), weights[1].shape[2])
    for block in blocks:
        edges = _edges(block, visible)
        scale = edges.sum(1, keepdim=True).rsqrt().nan_to_num(posinf=0)
        hidden = _layer(edges, scale, functional.dropout(x[block.rows], dropout), weights[0]).relu()
        out[block.rows] = _layer(edges, scale, functional.dropout(hidden, dropout), weights[1])
    return out


def geometric_layer(
    x: Tensor, index: Tensor, edges: Tensor | None, weights: Tensor, most: float = 2
) -> Tensor:
    """PyG's ChebConv on the given weights, without a bias. `most` is lambda_max."""
    named = {f"lins.{k}.weight": w.T for k, w in enumerate(weights)}
    return torch.func.functional_call(
        _chebconv(*weights.shape), named, (x, index, edges), {"lambda_max": most}
    )


@cache
def _chebconv(terms: int, inputs: int, outputs: int) -> nn.Module:
    from torch_geometric.nn import ChebConv

    return ChebConv(inputs, outputs, terms, bias=False)


def geometric_logits(
    weights: Sequence[Tensor], blocks: Sequence[Block], x: Tensor, visible: Tensor, dropout: float
) -> Tensor:
    """`logits` through PyG, on a list of edges."""
    index = torch.cat([torch.cartesian_prod(block.rows, block.rows) for block in blocks]).T
    edges = torch.cat([_edges(block, visible).flatten() for block in blocks])
    hidden = geometric_layer(functional.dropout(x, dropout), index, edges, weights[0]).relu()
    return geometric_layer(functional.dropout(hidden, dropout), index, edges, weights[1])


def fit(
    blocks: Sequence[Block],
    x: Tensor,
    target: Tensor,
    patient: Tensor,
    config: Config,
    logits: Callable[..., Tensor] = logits,
) -> tuple[Tensor, Tensor]:
    """Every node's probabilities, and each epoch's loss."""
    sizes = [(x.shape[1], config.gcn_hidden), (config.gcn_hidden, int(target.max()) + 1)]
    weights = [
        nn.Parameter(
            (2 * x.new_empty(config.gcn_order + 1, a, b).uniform_() - 1) * (6 / (a + b)) ** 0.5
        )
        for a, b in sizes
    ]
    adam, losses = torch.optim.Adam(weights, config.gcn_learning_rate, fused=True), []
    for _ in range(config.gcn_epochs):
        hidden = (torch.rand(len(x), device=x.device) < HIDDEN_SHARE)[patient]
        out = logits(weights, blocks, x, target.masked_fill(hidden, -1), config.gcn_dropout)
        scored = target.masked_fill(~hidden, -1)
        total = functional.cross_entropy(out, scored, ignore_index=-1, reduction="sum")
        loss = total / (scored >= 0).sum().clamp(min=1)  # a small cohort may have none hidden
        loss = loss + config.gcn_l2 / 2 * weights[0].square().sum()
        adam.zero_grad()
        loss.backward()
        adam.step()
        losses.append(loss.detach())
    with torch.no_grad():
        return logits(weights, blocks, x, target, 0.0).softmax(1).cpu(), torch.stack(losses).cpu()
