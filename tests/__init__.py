"""The type checker that pyproject.toml gives to jaxtyping's pytest hook."""

from beartype import beartype


def check_shapes(function):
    """Checks the annotations that hold an array shape, and leaves the others to mypy."""
    hints = function.__annotations__
    function.__annotations__ = {k: v for k, v in hints.items() if "jaxtyping." in repr(v)}
    return beartype(function)
