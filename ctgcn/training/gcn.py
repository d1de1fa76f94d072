"""Fits the Chebyshev GCN on one replica's population graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ctgcn.config import Config
from ctgcn.graphs import population
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.graphs.layout import EdgeValues
from ctgcn.models.chebyshev import ChebyshevGcn, Propagate
from ctgcn.training import devices, loop, noise
from ctgcn.training.loop import Params, State
from ctgcn.training.replicas import Batched
from ctgcn.training.turns import FullBatchTrainer, Steps

HIDDEN_SHARE = 0.3
VALIDATION_SHARE = 0.25
GAINS = np.linspace(0, 1, 21, dtype=np.float32)
# Multiplications in a turn: a few seconds of one core.
TURN_WORK = 2**36
BYTES_PER_EDGE = 64


class Nodes(NamedTuple):
    """One replica's view of every scan."""

    layout: Any
    features: Any
    scores: Any
    target: Any  # -1 unless it is a training scan
    sends: Any  # whether others hear from it; a node that does not send affects no other
    phenotypes: Any
    tolerance: Any
    prior: Any


class Task(NamedTuple):
    """These settings are values, not part of the program, so a sweep over them compiles once."""

    key: Any
    nodes: Nodes
    patient: Any
    gcn_learning_rate: Any
    gcn_dropout: Any
    gcn_l2: Any


VALUES = Task._fields[3:]


class GraphFit(NamedTuple):
    params: Params
    sigma: Any
    scores: Any
    losses: Any


class Graph(NamedTuple):
    """Everything here is by slot."""

    target: Array
    sigma: Array
    weights: Callable[[Array], EdgeValues]  # from the labels that the graph may see
    laplacian: Callable[[Array], Propagate]


def _hides_labels(config: Config) -> bool:
    return config.gcn_variant == "hidden_labels" and "labels" not in config.without


def build_graph(config: Config, nodes: Nodes, sigma: Array | None = None) -> Graph:
    """The kernel widths are fitted to the training scans, unless they are given."""
    layout, without = nodes.layout, config.without
    target, sends = layout.arrange(nodes.target, -1), layout.arrange(nodes.sends, False)
    apart = population.distances(layout, *map(layout.arrange, (nodes.features, nodes.scores)))
    if sigma is None:
        sigma = population.kernel_widths(apart, population.links(layout, target >= 0))
    linked = population.links(layout, layout.arrange(jnp.ones_like(nodes.sends), False))
    similar = population.similarity(apart, sigma, linked, without)
    phenotypes, constant = layout.arrange(nodes.phenotypes), float("constant" not in without)
    unlabelled = population.with_phenotypes(layout, similar, phenotypes, nodes.tolerance, constant)

    def weights(label: Array) -> EdgeValues:
        if config.gcn_variant == "no_labels" or "labels" in without:
            return unlabelled
        return population.with_labels(
            layout, unlabelled, similar, jax.nn.one_hot(label, len(nodes.prior))
        )

    def laplacian(label: Array) -> Propagate:
        return scaled_laplacian(layout, weights(label), sends, exact=not _hides_labels(config))

    return Graph(target, sigma, weights, laplacian)


def network(config: Config, classes: int) -> ChebyshevGcn:
    literal, corrects = config.gcn_variant == "eq8", config.gcn_start != "prior"
    return ChebyshevGcn(config.gcn_hidden, classes, config.gcn_order, literal, corrects)


def _start(config: Config, nodes: Nodes) -> Array:
    """The logits that the network adds to. It has no bias of its own to learn a prior with."""
    if config.gcn_start != "prior":
        return jnp.log(jnp.maximum(nodes.layout.arrange(nodes.scores), 1e-6))
    return jnp.log(nodes.prior)[None]


def _output(config: Config, nodes: Nodes, params: Params, *graph_and_dropout: Any) -> Any:
    propagate, *dropout = graph_and_dropout
    x = nodes.layout.arrange(nodes.features)
    return network(config, len(nodes.prior)).apply(params, propagate, x, *dropout)


def _scores(config: Config, nodes: Nodes, params: Params, graph: Graph) -> Array:
    logits = _start(config, nodes) + _output(config, nodes, params, graph.laplacian(graph.target))
    return nodes.layout.restore(jax.nn.softmax(logits), len(nodes.target))


def score(config: Config, nodes: Nodes, params: Params, sigma: Array) -> Array:
    """Every node's probabilities under trained weights."""
    return _scores(config, nodes, params, build_graph(config, nodes, sigma))


def averaged(config: Config, nodes: Nodes) -> Array:
    """Each node's features as the weighted mean of its neighbours'. A lone node keeps its own."""
    graph, layout = build_graph(config, nodes), nodes.layout
    weights, x = graph.weights(graph.target), layout.arrange(nodes.features)
    degree = layout.multiply(weights, jnp.ones((len(x), 1)))
    mean = layout.multiply(weights, x) / jnp.where(degree > 0, degree, 1)
    return layout.restore(jnp.where(degree > 0, mean, x), len(nodes.target))


def hide_labels(salt: Array, patient: Array, target: Array, share: float) -> tuple[Array, Array]:
    """The labels that the graph may see, and the scans whose loss is taken.

    A scan is scored only while its label is hidden, as a held-out scan's always is. Otherwise
    the network learns to read the label off the edges. A patient's scans hide together.
    """
    hidden = noise.chance(salt, patient, share)
    return jnp.where(hidden, -1, target), hidden & (target >= 0)


def _cross_entropy(logits: Array, target: Array, scored: Array) -> Array:
    each = optax.softmax_cross_entropy(logits, jax.nn.one_hot(target, logits.shape[1]))
    return jnp.where(scored, each, 0).sum() / jnp.maximum(scored.sum(dtype=jnp.float32), 1)


def advance(config: Config, _: None, turn: tuple[Task, State, Steps]) -> tuple[State, GraphFit]:
    """Builds the graph, trains on it over a range of epochs, and scores every scan."""
    task, state, steps = turn
    nodes, graph = task.nodes, build_graph(config, task.nodes)
    count, inputs = nodes.features.shape
    node, patient = map(nodes.layout.arrange, (jnp.arange(count), task.patient))
    salts = jax.random.bits(jax.random.fold_in(task.key, 1), (config.gcn_epochs + 1, 3))
    start, target = _start(config, nodes), graph.target
    if config.gcn_start != "prior":
        target, validation = hide_labels(salts[-1, 0], patient, target, VALIDATION_SHARE)
    whole = graph.laplacian(target)

    def loss(params: Params, epoch: Array) -> tuple[Array, dict[str, Any]]:
        propagate, scored, (hide, first, second) = whole, target >= 0, salts[epoch]
        if _hides_labels(config):
            visible, scored = hide_labels(hide, patient, target, HIDDEN_SHARE)
            propagate = graph.laplacian(visible)
        keep = (
            noise.dropout(first, node, inputs, task.gcn_dropout),
            noise.dropout(second, node, config.gcn_hidden, task.gcn_dropout),
        )
        logits = start + _output(config, nodes, params, propagate, keep)
        penalty = task.gcn_l2 / 2 * (params["params"]["first"] ** 2).sum()
        return _cross_entropy(logits, target, scored) + penalty, {}

    state = loop.train(loss, lambda _: task.gcn_learning_rate, state, steps)
    params = state.params
    if config.gcn_start != "prior":
        # Training patients that the network has not learnt from say how much of it to keep.
        correction = _output(config, nodes, params, whole)
        losses = jax.vmap(
            lambda g: _cross_entropy(start + g * correction, graph.target, validation)
        )
        gain = jnp.asarray(GAINS)[losses(GAINS).argmin()]
        params = {"params": params["params"] | {"second": gain * params["params"]["second"]}}
    return state, GraphFit(params, graph.sigma, _scores(config, nodes, params, graph), state.losses)


def _initial(config: Config, inputs: int, classes: int, key: Array) -> Params:
    init_key = jax.random.fold_in(key, 0)
    return network(config, classes).init(init_key, lambda x: x, jnp.zeros((1, inputs)))


class GcnTrainer(FullBatchTrainer):
    """Fits graphs of the shapes of `like`: one to a core on a CPU, many to an accelerator."""

    def __init__(self, config: Config, like: Nodes, replicas: int) -> None:
        (count, inputs), edges = like.features.shape, like.layout.size
        room = devices.memory(config.memory_gb).device // (2 * BYTES_PER_EDGE * edges)
        per_device = config.side_by_side or (1 if devices.on_cpu() else room)
        narrow = min(inputs, config.gcn_hidden)
        work = (config.gcn_order + 1) * (edges * narrow + count * inputs * config.gcn_hidden)
        run = Batched(partial(advance, config), None, replicas, per_device)
        init = jax.jit(partial(_initial, config, inputs, len(like.prior)))
        super().__init__(
            run, lambda task: init(task.key), config.gcn_epochs, TURN_WORK // (8 * work)
        )
