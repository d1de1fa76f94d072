"""Fits the network on graphs of lung regions, and turns its regions' scores into a patient's."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array
from scipy.special import log_softmax

from ctgcn.config import Config
from ctgcn.graphs.regions import owners, patient_mean
from ctgcn.models.regions import LAYERS, RegionGcn
from ctgcn.training import gcn, loop, noise
from ctgcn.training.loop import Params, State
from ctgcn.training.replicas import Batched
from ctgcn.training.turns import FullBatchTrainer, Steps


class Task(NamedTuple):
    key: Any
    graphs: jraph.GraphsTuple
    target: Any  # for each graph; -1 unless it is trained on
    gcn_learning_rate: Any
    gcn_dropout: Any
    gcn_l2: Any


class Trained(NamedTuple):
    params: Params
    losses: Any
    logits: Any  # these two are `region_logits`
    local: Any


def focal_loss(logits: Array, label: Array, gamma: float) -> Array:
    """-(1 - p)^gamma log p of the true class, unweighted. At gamma 0 it is cross-entropy."""
    chosen = (jax.nn.log_softmax(logits) * jax.nn.one_hot(label, logits.shape[1])).sum(1)
    return -chosen * jnp.maximum(-jnp.expm1(chosen), 1e-12) ** gamma


def network(config: Config, graphs: jraph.GraphsTuple, classes: int) -> RegionGcn:
    equal = not np.ptp(graphs.n_node)
    return RegionGcn(config.gcn_hidden, classes, config.gcn_order, config.roi_layer, equal)


def advance(
    config: Config, net: RegionGcn, _: None, turn: tuple[Task, State, Steps]
) -> tuple[State, Trained]:
    """Trains over a range of epochs."""
    task, state, steps = turn
    owner, node = owners(task.graphs), jnp.arange(len(task.graphs.nodes))
    salts = jax.random.bits(jax.random.fold_in(task.key, 1), (config.gcn_epochs, LAYERS))

    def loss(params: Params, epoch: Array) -> tuple[Array, dict[str, Any]]:
        def drop(layer: int, x: Array) -> Array:
            return x * noise.dropout(salts[epoch, layer], node, x.shape[1], task.gcn_dropout)

        logits, target = (
            jnp.asarray(net.apply(params, task.graphs, owner, drop)),
            task.target[owner],
        )
        if config.roi_rule == "pooled":
            mean = patient_mean(task.graphs, owner, net.equal)
            logits, target = jnp.log(mean(jnp.exp(logits.clip(-30, 30)))), task.target
        each = jnp.where(target >= 0, focal_loss(logits, target, config.focal_gamma), 0)
        penalty = task.gcn_l2 / 2 * (params["params"]["weights0"] ** 2).sum()
        return each.sum() / (target >= 0).sum() + penalty, {}

    state = loop.train(loss, lambda _: task.gcn_learning_rate, state, steps)
    return state, Trained(
        state.params, state.losses, *region_logits(net, state.params, task.graphs)
    )


class RegionTrainer(FullBatchTrainer):
    """Fits batches of graphs of the shapes of `like`."""

    def __init__(
        self, config: Config, like: jraph.GraphsTuple, classes: int, replicas: int
    ) -> None:
        net, edges = (
            network(config, like, classes),
            0 if like.senders is None else len(like.senders),
        )
        work = config.gcn_hidden * (like.nodes.size + 200 * edges)
        run = Batched(partial(advance, config, net), None, replicas, config.side_by_side or 1)
        init = jax.jit(lambda key, graphs: net.init(key, graphs, owners(graphs)))
        super().__init__(
            run, lambda task: init(task.key, task.graphs), config.gcn_epochs, gcn.TURN_WORK // work
        )


@partial(jax.jit, static_argnums=0)
def region_logits(net: RegionGcn, params: Params, graphs: jraph.GraphsTuple) -> tuple[Any, Any]:
    """Each region's logits in its graph, and those that show where the evidence lies.

    A clique spreads the evidence over all its regions, so there the second are of each one alone.
    """
    logits = net.apply(params, graphs, owners(graphs))
    if graphs.senders is not None:
        return logits, logits
    apart = graphs._replace(n_node=jnp.ones(len(graphs.nodes), int))
    return logits, net.clone(equal=True).apply(params, apart, jnp.arange(len(graphs.nodes)))


def patient_scores(logits: np.ndarray, sizes: np.ndarray, rule: str, positive: int) -> np.ndarray:
    """Each patient's probabilities. The rules `all` and `noisy_or` are for two classes."""
    starts, logits = np.cumsum(sizes) - sizes, logits.astype(float)
    logs = log_softmax(logits, 1)
    if rule in ("mean", "pooled"):
        summed = np.logaddexp.reduceat(logits if rule == "pooled" else logs, starts)
        return np.exp(log_softmax(summed, 1))
    if rule == "all":
        ill = np.exp(np.minimum.reduceat(logs[:, positive], starts))
    else:
        ill = -np.expm1(np.add.reduceat(logs[:, 1 - positive], starts))
    return np.where(np.arange(2) == positive, ill[:, None], 1 - ill[:, None])
