"""The errors that a user is meant to read, as opposed to bugs."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause and the remedy."""


class RenderError(RuntimeError):
    """One call of an ISP failed.

    Attributes:
        log: What the ISP printed.
        timed_out: Whether it was stopped for taking too long.
    """

    def __init__(self, message: str, log: str = "", timed_out: bool = False) -> None:
        super().__init__(message)
        self.log = log
        self.timed_out = timed_out


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Says that `name` is not a known `what`, and offers the nearest right one."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?"
    return f"unknown {what} {name!r}; use one of: {', '.join(list(by_lower_case.values())[:24])}"
