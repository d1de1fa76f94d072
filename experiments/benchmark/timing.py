"""Times the contenders of one job in turn, so that a machine's drift touches them alike."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parents[2]
# glibc keeps freed memory instead of returning it, in huge pages. ctgcn keeps it too.
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_MMAP_MAX_": "0",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


@dataclass(frozen=True)
class Contender:
    name: str
    side: str  # a function of sides.py
    arguments: Mapping[str, Any]
    processes: int = 1
    environment: Mapping[str, str] = field(default_factory=dict)


def _start(contender: Contender) -> subprocess.Popen[str]:
    # All contenders are alive at once, so none may claim a whole GPU.
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", **contender.environment}
    if contender.processes > 1:
        environment |= {"OMP_NUM_THREADS": "1", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}
    module = [sys.executable, "-W", "ignore", "-m", "experiments.benchmark.sides"]
    command = [*module, contender.side, json.dumps(contender.arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=ROOT)


def _answer(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout and process.stdout.readline()):
        raise SystemExit(f"The benchmark's process failed: {process.args!r}")
    return line


def _seconds_per_unit(processes: Sequence[subprocess.Popen[str]]) -> float:
    for process in processes:
        print(file=process.stdin, flush=True)
    done = [json.loads(_answer(process)) for process in processes]
    return 1 / sum(units / seconds for units, seconds in done)


def race(contenders: Sequence[Contender], rounds: int) -> dict[str, float]:
    """Each contender's median seconds per unit of work, once warm."""
    with ExitStack() as stack:
        teams = {}
        for contender in contenders:
            team = [stack.enter_context(_start(contender)) for _ in range(contender.processes)]
            for process in team:
                _answer(process)
            teams[contender.name] = team
        taken = [
            {name: _seconds_per_unit(team) for name, team in teams.items()} for _ in range(rounds)
        ]
    return {name: median(times[name] for times in taken) for name in teams}
