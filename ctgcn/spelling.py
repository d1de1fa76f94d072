"""Settings as they are typed."""

from typing import Any


def spell(value: Any, joint: str = ",") -> str:
    if isinstance(value, tuple | list):
        return joint.join(map(spell, value)) or "none"
    return str(value)
