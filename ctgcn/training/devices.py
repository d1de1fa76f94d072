"""Sets JAX up, and says how much memory there is."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import psutil
from joblib import Parallel, cpu_count, delayed

from ctgcn.training import hosts

COMPILED_BYTES = 2**31
# Each holds a copy of a cohort's features.
MOST_THREADS = 8
T = TypeVar("T")


def use_all_cores() -> None:
    """Makes each core a CPU device: a replica per core is faster than all cores on one replica.

    It leaves alone a device count that the user has set, and a JAX that has already started.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_count())


def start() -> None:
    """Uses all cores, and keeps compiled code between runs where the user has not said how to."""
    import platformdirs  # the quick benchmark does without it

    use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError):  # a read-only home costs time, and nothing else
            folder = platformdirs.user_cache_path("ctgcn") / "compiled"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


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
