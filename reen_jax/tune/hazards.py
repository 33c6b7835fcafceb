"""Corners of the space in which the ISP fails, inferred from its failures.

A corner is "beyond these values in one or two parameters". It is believed only if no render has
succeeded in it and chance is a poor explanation: it holds a hang, or several crashes.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reen_jax.tune.session import Observation

_SUSPECTS = 8
_CRASHES_TO_BELIEVE = 3


class Corner(NamedTuple):
    indices: list[int]
    signs: np.ndarray
    edges: np.ndarray

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far each of ... x D points lies inside; negative outside."""
        return ((points[..., self.indices] - self.edges) * self.signs).min(axis=-1)


def corners(history: Sequence[Observation]) -> list[Corner]:
    good = np.array([o.point for o in history if o.windows is not None])
    failures = [o for o in history if o.windows is None]
    bad = np.array([o.point for o in failures])
    found: list[Corner] = []
    for failure in failures if len(good) else ():
        if any(corner.depth(failure.point) >= 0 for corner in found):
            continue
        signs = np.where(failure.point >= np.median(good, axis=0), 1, -1)
        suspects = np.argsort(((good - failure.point) * signs >= 0).sum(axis=0), kind="stable")[:_SUSPECTS]
        pairs = map(list, itertools.combinations_with_replacement(suspects, 2))
        clear = [c for c in (Corner(p, signs[p], failure.point[p]) for p in pairs) if c.depth(good).max() < 0]
        if not clear:
            continue
        best = max(clear, key=lambda c: ((c.depth(bad) >= 0).sum(), -c.depth(good).max()))
        if failure.timed_out or (best.depth(bad) >= 0).sum() >= _CRASHES_TO_BELIEVE:
            found.append(best)
    return found


def is_safe(found: Sequence[Corner], points: np.ndarray) -> np.ndarray:
    return np.all([np.ones(points.shape[:-1], bool), *(corner.depth(points) < 0 for corner in found)], axis=0)


def steer(found: Sequence[Corner], point: np.ndarray, safe: np.ndarray) -> np.ndarray:
    """`point`, taken out of any corner along one parameter, to halfway between the corner and `safe`."""
    point = point.copy()
    for corner in found:
        if corner.depth(point) >= 0:
            side = int(((safe[corner.indices] - corner.edges) * corner.signs).argmin())
            point[corner.indices[side]] = (safe[corner.indices[side]] + corner.edges[side]) / 2
    return point
