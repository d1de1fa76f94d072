"""The only place that changes global settings. The command calls it; the library does not."""

import ctypes
import os
import platform
import sys
from contextlib import suppress

from ctgcn.training.hardware import hosts

COMPILED_BYTES = 2**31
# XLA would unroll a loop over 16 channels before it could make one vector of it. Unlike most of
# its options, this one cannot be given for a single program.
NO_UNROLLING = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # as in glibc's malloc.h


def _is_set(name: str) -> bool:
    if sys.modules.get("jax"):
        return sys.modules["jax"].config.values[name] not in (None, -1)
    return name.upper() in os.environ


def _set(name: str, value: object) -> None:
    """Without loading JAX, so that a mistake in the input is answered without waiting for it."""
    if sys.modules.get("jax"):
        sys.modules["jax"].config.update(name, value)
    else:
        os.environ[name.upper()] = str(value)


def _keep_freed_memory() -> None:
    """Spares each call of a compiled program from paging its working memory in anew.

    glibc keeps blocks of over 64 MB only in its first arena, so it gets no others.
    """
    is_tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for option, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def tune_for_cpus() -> None:
    """Keeps freed memory, turns loop unrolling off, and makes each core a CPU device.

    A fold on each core is faster than all cores on one fold.
    """
    from joblib import cpu_count

    _keep_freed_memory()
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {NO_UNROLLING}".strip()
    flagged = "xla_force_host_platform_device_count" in flags
    if not flagged and not _is_set("jax_num_cpu_devices"):
        with suppress(RuntimeError):  # JAX has started
            _set("jax_num_cpu_devices", cpu_count())


def keep_sigterm() -> None:
    """On joining hosts, JAX would take the signal for a service that nothing here listens to."""
    _set("jax_enable_preemption_service", False)


def configure_jax() -> None:
    """Sets JAX up as the command does. Call it before JAX first computes.

    It makes each CPU core a device, so that folds train side by side, and keeps compiled code in
    your user's cache folder. It turns XLA's loop unrolling off, and on Linux has the process keep
    the memory that it frees. It leaves alone whatever you have set yourself. On several hosts,
    call it after `jax.distributed.initialize`; compiled code is then not kept.

    Example:
        >>> configure_jax()
    """
    import platformdirs

    tune_for_cpus()
    if hosts.joined():
        # Now, while the hosts are in step: each waits only two minutes for the others' devices.
        sys.modules["jax"].devices()
        # No cache: the first host alone would write it, and GPU hosts that compile a program
        # together wait for ever for one that has found it there.
    elif not _is_set("jax_compilation_cache_dir"):
        with suppress(OSError):  # a read-only home costs time, and nothing else
            folder = platformdirs.user_cache_path("ctgcn") / "compiled"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _set("jax_compilation_cache_dir", str(folder))
            _set("jax_compilation_cache_max_size", COMPILED_BYTES)
            _set("jax_persistent_cache_min_compile_time_secs", 0.1)
