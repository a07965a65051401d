"""The user-facing exception type."""

import difflib
from collections.abc import Iterable


class StreamfuseError(Exception):
    """Bad input or an external fault. The message names the cause and, if known, the fix."""


def format_suggestion(invalid_name: str, choices: Iterable[str]) -> str:
    """An error message suffix: the closest of `choices`, or all of them if none is close."""
    names = sorted(choices)
    close_matches = difflib.get_close_matches(invalid_name.lower(), names, n=1)
    return (
        f"did you mean {close_matches[0]!r}?"
        if close_matches
        else f"choose from: {', '.join(names)}"
    )
