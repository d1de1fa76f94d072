"""Your own loss, optimiser and augmentation, beside the usual: python examples/own_loss.py"""

from dataclasses import replace
from functools import partial

import jax
import optax

import ctgcn


def smoothed_cross_entropy(logits, labels):
    """A loss for each example."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), 0.1)
    return optax.softmax_cross_entropy(logits, targets)


def add_noise(key, batch):
    return batch + 0.05 * jax.random.normal(key, batch.shape)


ctgcn.configure_jax()
cohort = ctgcn.phantom_cohort(96)
cnn = ctgcn.ImageClassifier(partial(ctgcn.Cnn3d, (8, 16), compact=True), epochs=20)
mine = replace(cnn, loss=smoothed_cross_entropy, optimizer=optax.adamw(3e-3), augment=add_noise)
methods = {"cnn": cnn, "smoothed": mine}
result = ctgcn.cross_validate(cohort, methods, folds=2, prepare=ctgcn.Volumes((16, 16, 8)))
