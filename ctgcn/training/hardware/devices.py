"""The devices and cores at hand, and how much memory there is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import psutil
from joblib import Parallel, cpu_count, delayed

from ctgcn.training.hardware import hosts

# Each holds a copy of a cohort's features.
MOST_THREADS = 8
T = TypeVar("T")


def on_cores(f: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """`map` for work in NumPy, with a thread for each core."""
    threads = min(cpu_count(), MOST_THREADS)
    return Parallel(threads, prefer="threads", return_as="generator")(map(delayed(f), items))


def count() -> int:
    return jax.device_count()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


class Memory(NamedTuple):
    """In bytes. CPU devices share the host's."""

    host: int
    device: int


def memory(limit_gb: float | None) -> Memory:
    """The least that any host has, so that all of them lay the work out alike."""
    host = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's share
        host = min(host, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host)
    sizes = (min(size, int(limit_gb * 2**30)) if limit_gb else size for size in (host, device))
    return Memory(*(min(map(int, hosts.gather(b"%d" % size))) for size in sizes))
