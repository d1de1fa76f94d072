"""What one run lends to the fits in it: memory, compiled programs, checkpoints, a progress bar."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from ctgcn.training.checkpoints import Unfinished
from ctgcn.training.hardware import devices
from ctgcn.training.hardware.fold_map import FoldMap
from ctgcn.training.identity import identity


@dataclass(frozen=True)
class Runtime:
    """Nothing here changes a result, beyond rounding.

    Attributes:
        memory_gb: the memory to plan for; by default the machine's.
        side_by_side: how many fits each device trains at once; by default each method's choice.
        fits: how many fits of the current method there are in all.
        progress: is told of the work done, in fits.
        unfinished: keeps the state of fits that are under way.
    """

    memory_gb: float | None = None
    side_by_side: int | None = None
    fits: int = 1
    progress: Callable[[float], object] = float
    unfinished: Unfinished = field(default_factory=Unfinished)
    # For one run alone: by the next, a user's function may read a global that has changed.
    compiled: dict[Any, Any] = field(default_factory=dict)

    @property
    def memory(self) -> devices.Memory:
        return devices.memory(self.memory_gb)

    def fold_map(
        self, f: Callable[[Any, Any], Any], per_device: int = 1, items: int = 0
    ) -> FoldMap:
        """`f` over `items` items, by default one for each fit. An equal `f` compiles once."""
        run = FoldMap(f, items or self.fits, self.side_by_side or per_device)
        return self.compiled.setdefault((identity(f), run.mesh.size, run.width), run)

    def jit(self, f: Callable[..., Any], **options: Any) -> Any:
        return self.compiled.setdefault(identity(f), jax.jit(f, **options))
