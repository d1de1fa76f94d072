"""Several hosts run one study through `jax.distributed`. The first of them leads."""

import sys

import numpy as np

from ctgcn.errors import InputError


def join(coordinator: str | None, count: int | None, rank: int | None) -> None:
    """Without arguments JAX asks the cluster: a Cloud TPU pod, Slurm or Open MPI."""
    import jax

    try:
        jax.distributed.initialize(coordinator, count, rank)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The hosts cannot be joined: {error}\nGive --coordinator, --hosts and --host_rank."
        ) from error


def joined() -> bool:
    """It does not load JAX, so that a mistake in the input is answered without waiting for it."""
    return bool(sys.modules.get("jax")) and sys.modules["jax"].distributed.is_initialized()


def leads() -> bool:
    return not joined() or sys.modules["jax"].process_index() == 0


def gather(content: bytes) -> list[bytes]:
    """Every host's `content`, the leader's first. All hosts must call this together."""
    if not joined():
        return [content]
    from jax.experimental.multihost_utils import process_allgather

    sizes = process_allgather(np.int32(len(content)))
    padded = np.frombuffer(content.ljust(max(sizes.max(), 1)), np.uint8)
    return [row[:n].tobytes() for row, n in zip(process_allgather(padded), sizes, strict=True)]
