"""How a setting is declared: its default, its help and the values that it may take."""

from collections.abc import Callable
from dataclasses import field
from math import inf
from typing import Any, NamedTuple


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wanted: str  # completes "The setting must be ..."
    choices: tuple[str, ...] = ()
    subset: bool = False  # the setting takes several of the choices


POSITIVE = Rule(lambda value: 0 < value < inf, "above 0")
FRACTION = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")


def one_of(words: str) -> Rule:
    choices = tuple(words.split())
    return Rule(choices.__contains__, f"one of {', '.join(choices)}", choices)


def some_of(words: str) -> Rule:
    choices = tuple(words.split())
    return Rule(set(choices).issuperset, f"some of {', '.join(choices)}", choices, subset=True)


def between(least: int, most: int) -> Rule:
    return Rule(range(least, most + 1).__contains__, f"from {least} to {most}")


def setting(default: Any, text: str, rule: Rule | None = None, sweepable: bool = True) -> Any:
    return field(default=default, metadata={"help": text, "rule": rule, "sweepable": sweepable})
