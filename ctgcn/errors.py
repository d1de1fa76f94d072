"""The errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable


class InputError(Exception):
    """A mistake in the data or the settings. The message names the place, cause and mend."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """One indented line for each of the first few items, and a count of the rest."""
    lines = [f"\n  {item}" for item in items]
    rest = len(lines) - most
    return "".join(lines[:most]) + (f"\n  and {rest} more" if rest > 0 else "")
