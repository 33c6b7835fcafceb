"""Scores over seeds as a Markdown table."""

from collections.abc import Mapping, Sequence

import numpy as np


def cell(values: Sequence[float], digits: int) -> str:
    if not values:
        return ""
    digits = digits if np.median(np.abs(values)) >= 10 else 3
    middle, low, high = (f"{value:.{digits}f}" for value in (np.median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def grid(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the heading."""
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]))


def markdown(rows: Mapping[str, Sequence[Mapping[str, float]]], digits: int = 1) -> str:
    """`rows` has each row's scores for every seed. A cell is their median, with their range.

    Numbers of 10 or more get `digits` decimals, and smaller ones three.
    """
    columns = list(dict.fromkeys(name for seeds in rows.values() for scores in seeds for name in scores))
    body = [
        [row, *(cell([s[name] for s in seeds if name in s], digits) for name in columns)] for row, seeds in rows.items()
    ]
    return grid([["", *columns], *body])
