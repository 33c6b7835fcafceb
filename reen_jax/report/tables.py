"""Scores over seeds as a Markdown table."""

from collections.abc import Mapping, Sequence

import numpy as np


def _cell(values: Sequence[float]) -> str:
    if not values:
        return ""
    digits = 1 if np.median(np.abs(values)) >= 10 else 3
    middle, low, high = (f"{value:.{digits}f}" for value in (np.median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def markdown(rows: Mapping[str, Sequence[Mapping[str, float]]]) -> str:
    """`rows` has each row's scores for every seed. A cell is their median, with their range."""
    columns = list(dict.fromkeys(name for seeds in rows.values() for scores in seeds for name in scores))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(_cell([s[name] for s in seeds if name in s]) for name in columns)] for row, seeds in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
