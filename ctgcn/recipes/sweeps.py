"""`--sweep`: each method at each point of a grid, named by the settings that change it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ctgcn
from ctgcn.recipes.config import Config
from ctgcn.recipes.networks import shareable
from ctgcn.spelling import spell
from ctgcn.training.identity import identity

Methods = dict[str, "ctgcn.Method"]
Point = Mapping[str, Any]  # settings that differ from the main run's


def _changes(setting: str, points: Sequence[Point], identities: Sequence[str]) -> bool:
    """Whether two points that differ in this setting alone give different methods."""
    others = [tuple(value for name, value in point.items() if name != setting) for point in points]
    return len(set(zip(others, identities, strict=True))) > len(set(others))


def variations(config: Config, make: Callable[[Point], Methods]) -> Methods:
    """Such as `gcn@gcn_order=2`. A method that no swept setting changes has none."""
    if not (points := config.points()):
        return {}
    main, made = make({}), [make(point) for point in points]
    # A setting with a single value is compared with the main run.
    alone = {setting: make({setting: value}) for setting, value in points[0].items()}
    found: Methods = {}
    for name in config.methods:
        identities = [identity(methods[name]) for methods in made]
        named = [
            setting
            for setting in alone
            if _changes(setting, points, identities)
            or identity(alone[setting][name]) != identity(main[name])
        ]
        for point, methods in zip(points, made, strict=True) if named else ():
            changes = (f"{k}={spell(shareable(k, point[k], config), '+')}" for k in named)
            found[f"{name}@{' '.join(changes)}"] = methods[name]
    return found
