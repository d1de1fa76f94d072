"""Fits the Chebyshev GCN on one replica's population graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ctgcn.config import Config
from ctgcn.graphs import population
from ctgcn.graphs.blocks import from_blocks, to_blocks
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.models.chebyshev import ChebyshevGcn, Propagate
from ctgcn.training import loop
from ctgcn.training.loop import Params
from ctgcn.training.replicas import Batched

HIDDEN_SHARE = 0.3
# Edges that an accelerator holds at once, over all its replicas.
ACCELERATOR_EDGES = 2**26


class Population(NamedTuple):
    """What all replicas share. Codes are per scan; a negative one is unknown."""

    stacks: Sequence[Any]
    hospital: Any
    patient: Any


class Nodes(NamedTuple):
    """One replica's view of every scan."""

    key: Any
    features: Any
    scores: Any
    target: Any  # -1 where held out


class GraphFit(NamedTuple):
    params: Params
    sigma: Any
    scores: Any
    losses: Any


def similarities(people: Population, nodes: Nodes) -> tuple[list[Array], Array]:
    """The label-free part of each stack's edges, and the kernel widths."""
    apart = [
        population.distances(to_blocks(nodes.features, stack), to_blocks(nodes.scores, stack))
        for stack in people.stacks
    ]
    training = [to_blocks(nodes.target, stack, -1) >= 0 for stack in people.stacks]
    sigma = population.kernel_widths(apart, training)
    real = [jnp.less(stack, len(nodes.target)) for stack in people.stacks]
    return [population.similarity(d, sigma, r) for d, r in zip(apart, real, strict=True)], sigma


def hide_labels(key: Array, patient: Array, target: Array) -> tuple[Array, Array]:
    """One epoch's labels that the graph may see, and the scans whose loss is taken.

    A scan is scored only while its label is hidden, as a held-out scan's always is. Otherwise
    the network learns to read the label off the edges. A patient's scans hide together.
    """
    hidden = jax.random.bernoulli(key, HIDDEN_SHARE, target.shape)[patient]
    return jnp.where(hidden, -1, target), hidden & (target >= 0)


def fit(config: Config, people: Population, nodes: Nodes) -> GraphFit:
    """Builds the graph, trains on it, and scores every scan."""
    count, inputs = nodes.features.shape
    network = ChebyshevGcn(
        config.gcn_hidden, nodes.scores.shape[1], config.gcn_order, config.gcn_variant == "eq8"
    )
    hiding = config.gcn_variant == "hidden_labels"
    init_key, hide_key, dropout_key = jax.random.split(nodes.key, 3)
    similar, sigma = similarities(people, nodes)

    def graph(label: Array) -> list[Propagate]:
        blocks = [
            population.adjacency(s, to_blocks(people.hospital, i, -1), to_blocks(label, i, -1))
            for s, i in zip(similar, people.stacks, strict=True)
        ]
        return [scaled_laplacian(block, exact=not hiding) for block in blocks]

    def logits(params: Params, graph: list[Propagate], keep: Array | None = None) -> Array:
        blocks: list[Any] = []
        for propagate, stack in zip(graph, people.stacks, strict=True):
            dropout = (
                None if keep is None else tuple(jnp.split(to_blocks(keep, stack), [inputs], -1))
            )
            blocks.append(
                network.apply(params, propagate, to_blocks(nodes.features, stack), dropout)
            )
        return from_blocks(blocks, people.stacks, count)

    whole = graph(jnp.full(count, -1) if config.gcn_variant == "no_labels" else nodes.target)

    def loss(params: Params, epoch: Array) -> Array:
        edges, scored = whole, nodes.target >= 0
        if hiding:
            key = jax.random.fold_in(hide_key, epoch)
            visible, scored = hide_labels(key, people.patient, nodes.target)
            edges = graph(visible)
        kept = 1 - config.gcn_dropout
        key = jax.random.fold_in(dropout_key, epoch)
        keep = jax.random.bernoulli(key, kept, (count, inputs + config.gcn_hidden))
        each = optax.softmax_cross_entropy_with_integer_labels(
            logits(params, edges, jnp.where(keep, 1 / kept, 0)), jnp.maximum(nodes.target, 0)
        )
        mean = jnp.where(scored, each, 0).sum() / jnp.maximum(scored.sum(dtype=jnp.float32), 1)
        return mean + config.gcn_l2 / 2 * (params["params"]["first"] ** 2).sum()

    state = loop.start(network.init(init_key, lambda x: x, nodes.features), config.gcn_epochs)
    state = loop.train(loss, lambda _: config.gcn_learning_rate, state, (0, config.gcn_epochs))
    return GraphFit(state.params, sigma, jax.nn.softmax(logits(state.params, whole)), state.losses)


def fitter(config: Config, people: Population, replicas: int) -> Batched:
    """`fit` for many replicas: one to a core on a CPU, many side by side on an accelerator."""
    edges = sum(stack.size * stack.shape[1] for stack in people.stacks)
    per_device = 1 if jax.default_backend() == "cpu" else ACCELERATOR_EDGES // edges
    return Batched(partial(fit, config), people, replicas, per_device)
