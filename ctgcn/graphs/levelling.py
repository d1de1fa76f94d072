"""Takes out of a first model's scores what each cluster adds to all of its scans."""

import numpy as np
from scipy.special import softmax

# A cluster of this many scans has half of its offset taken out.
SHRINKAGE_COUNT = 10


def _sums(values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    return np.stack([np.bincount(group, column, groups) for column in values.T], 1)


def class_mix(counts: np.ndarray) -> np.ndarray:
    """Each cluster's class shares, drawn to the whole's as far as chance explains the difference.

    `counts` is (clusters, classes). The spread between clusters is a method-of-moments estimate.
    """
    sizes, total = counts.sum(1, keepdims=True), counts.sum()
    whole, own = counts.sum(0) / total, counts / np.maximum(sizes, 1)
    chi_square = (sizes * (own - whole) ** 2 / whole.clip(1e-9)).sum() / (counts.shape[1] - 1)
    excess = max(chi_square - (np.count_nonzero(sizes) - 1), 0)
    spread = min(excess / max(total - (sizes**2).sum() / total, 1e-9), 1)
    return whole + (own - whole) * sizes * spread / (sizes * spread + 1 - spread).clip(1e-9)


def level(
    scores: np.ndarray, target: np.ndarray, sender_mask: np.ndarray, cluster: np.ndarray
) -> np.ndarray:
    """The probabilities, less the mean residual of the logits in each scan's cluster.

    A labelled scan's residual is from its class's mean. An unlabelled one's is from the mean that
    its cluster's class mix implies, so a scanner that really sees more disease keeps its higher
    scores. Only scans that `sender_mask` marks are heard from.
    """
    logits, classes = np.log(np.maximum(scores, 1e-6, dtype=float)), scores.shape[1]
    labelled, clusters = target >= 0, cluster.max() + 1
    known = target[:, None] == np.arange(classes)
    means = known.T @ logits / np.maximum(known.sum(0), 1)[:, None]
    mix = class_mix(_sums(known, cluster, clusters))[cluster]
    residual = logits - np.where(labelled[:, None], known, mix) @ means
    if (unlabelled := sender_mask & ~labelled).any():  # the model is less sure of all of these
        residual[unlabelled] -= residual[unlabelled].mean(0)
    heard = np.bincount(cluster[sender_mask], minlength=clusters)[:, None]
    offset = _sums(residual[sender_mask], cluster[sender_mask], clusters) / (
        heard + SHRINKAGE_COUNT
    )
    return softmax(logits - offset[cluster], 1)
