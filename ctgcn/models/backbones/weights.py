"""From PyTorch's tensor names and layouts to a 2D network's variables."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ctgcn.errors import InputError, listing

LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# Where timm and torchvision name a layer otherwise than we do.
ALIASES = {
    **dict.fromkeys(("fc", "classifier", "head.fc", "classifier.6"), "head"),
    "classifier.0": "pre_logits.fc1",
    "classifier.3": "pre_logits.fc2",
}
HEAD = ("head.weight", "head.bias")
# Auxiliary classifiers, step counters and mask tokens, which served the original training only.
UNUSED = re.compile(r"(AuxLogits|aux1|aux2)\..*|.*\.(num_batches_tracked|mask_token)")


def _our_name(name: str) -> str:
    layer, dot, leaf = name.rpartition(".")
    return ALIASES.get(layer, layer) + dot + leaf


def _our_layout(tensor: np.ndarray, rank: int) -> np.ndarray:
    if tensor.ndim == 4:
        # timm keeps VGG's dense layers as convolutions.
        return tensor.transpose(2, 3, 1, 0) if rank == 4 else tensor.reshape(len(tensor), -1).T
    return tensor.T if tensor.ndim == 2 else tensor


def from_torch(tensors: Mapping[str, np.ndarray], variables: Mapping[str, Any]) -> dict[str, Any]:
    """`variables`, or their shapes, filled from a PyTorch state dict.

    The head stays as given unless the stored one has its shape, and an encoder takes none.
    All else must match exactly.
    """
    left = {_our_name(name): name for name in tensors if not UNUSED.fullmatch(name)}
    filled, faults = flatten_dict(dict(variables)), []
    for path, given in list(filled.items()):
        layer, _, leaf = ".".join(path[1:]).rpartition(".")
        name = f"{layer}.{LEAVES.get(leaf, leaf)}"
        if name not in left:
            if layer != "head":
                faults.append(f"{name} is missing")
            continue
        stored = tensors[left.pop(name)]
        tensor = _our_layout(stored, len(given.shape))
        if tensor.shape != given.shape:
            if layer != "head":
                faults.append(f"{name} has the wrong shape, {stored.shape}")
        elif not np.isfinite(stored).all():
            faults.append(f"{name} has values that are not finite")
        else:
            filled[path] = np.ascontiguousarray(tensor, given.dtype)
    faults += [f"{name} is surplus" for ours, name in left.items() if ours not in HEAD]
    if faults:
        raise InputError(listing(faults))
    return unflatten_dict(filled)
