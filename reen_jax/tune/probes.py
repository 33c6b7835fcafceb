"""Which renders to ask for: single moves about a point, chosen by what they would teach."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reen_jax.isp import Space

# A balanced move replaces a single one if it leaves less than this share of its squared effect.
_MOSTLY_UNDONE = 0.5
# The share of random probes in which a switch or choice is drawn afresh.
_REDRAWN_SHARE = 0.5


def drawn(space: Space, centre: np.ndarray, spread: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` normal draws about `centre`. Those would never reach another choice, so choices are drawn apart."""
    points = np.clip(rng.normal(centre, spread, (count, len(centre))), 0, 1)
    for index, parameter in enumerate(space.parameters):
        if parameter.choices:
            others = rng.choice(np.linspace(0, 1, len(parameter.choices)), count)
            points[:, index] = np.where(rng.random(count) < _REDRAWN_SHARE, others, centre[index])
    return points


def moved(space: Space, point: np.ndarray, index: int, step: float) -> np.ndarray:
    """`point` with one parameter moved by `step`, or to its next value if that is further."""
    result = point.copy()
    result[index] = np.clip(point[index] + step, 0, 1)
    if (levels := space.parameters[index].levels) is not None:
        beyond = levels[(levels - point[index]) * np.sign(step) > 1e-6]
        result[index] = beyond[np.abs(beyond - result[index]).argmin()] if len(beyond) else point[index]
    return result


def _other_choices(space: Space, point: np.ndarray, index: int) -> list[np.ndarray]:
    levels = np.linspace(0, 1, len(space.parameters[index].choices))
    others = np.delete(levels, np.abs(levels - point[index]).argmin())
    return [np.where(np.arange(len(point)) == index, level, point) for level in others]


def other_choices(space: Space, point: np.ndarray) -> list[np.ndarray]:
    """`point` with each choice in turn at each of its other values."""
    return [
        other for index, p in enumerate(space.parameters) if p.choices for other in _other_choices(space, point, index)
    ]


class Moves(NamedTuple):
    """For each of D parameters, how far it is probed, and the D moves of the others per unit of its own."""

    steps: np.ndarray
    offsets: np.ndarray

    def of(self, space: Space, point: np.ndarray, index: int, sign: float) -> np.ndarray:
        single = moved(space, point, index, sign * self.steps[index])
        return np.clip(single + (single[index] - point[index]) * self.offsets[index], 0, 1)


def alone(steps: np.ndarray) -> Moves:
    return Moves(steps, np.zeros((len(steps), len(steps))))


def balanced(space: Space, curvature: np.ndarray, plain: np.ndarray, change: float, longest: float) -> Moves:
    """Moves in which the stronger parameters undo what they can of the probed one's effect.

    Where two parameters nearly cancel, the way to the optimum lies between them, and single moves measure it
    only as the small difference of two large errors. These moves measure it directly.

    Args:
        curvature: D x D, the mean products of the image's slopes.
        plain: The steps of single moves.
        change: The change of a pixel that a move aims for.
    """
    steps, offsets = alone(plain.copy())
    is_smooth = np.array([parameter.levels is None for parameter in space.parameters])
    order = np.lexsort((-np.diag(curvature), ~is_smooth))
    damped = curvature + (change / longest) ** 2 * np.eye(len(space))
    for rank, index in enumerate(order):
        helpers = order[: min(rank, is_smooth.sum())]
        shares = -np.linalg.solve(damped[np.ix_(helpers, helpers)], curvature[helpers, index])
        left = (curvature[index, index] + shares @ curvature[helpers, index]) / (curvature[index, index] + 1e-12)
        if left < _MOSTLY_UNDONE:
            offsets[index, helpers] = shares
            steps[index] = min(plain[index] / max(left, 1e-3) ** 0.5, longest / max(1, np.abs(shares).max(initial=0)))
    return Moves(steps, offsets)


def stencil(space: Space, point: np.ndarray, moves: Moves) -> np.ndarray:
    """`point`, then each number moved up and down and each choice at its other values."""
    points = [point]
    for index, parameter in enumerate(space.parameters):
        points += (
            _other_choices(space, point, index)
            if parameter.choices
            else [moves.of(space, point, index, sign) for sign in (1, -1)]
        )
    return np.array(points)


def one_sided(space: Space, point: np.ndarray, moves: Moves, signs: np.ndarray) -> np.ndarray:
    """As `stencil`, with each number moved one way only: that of `signs`, where there is room."""
    points = [point]
    for index, parameter in enumerate(space.parameters):
        if parameter.choices:
            points += _other_choices(space, point, index)
            continue
        first, second = (moves.of(space, point, index, sign) for sign in (signs[index], -signs[index]))
        points.append(first if abs(first[index] - point[index]) > moves.steps[index] / 2 else second)
    return np.array(points)


def most_informative(
    covariances: Mapping[int, np.ndarray],
    importance: np.ndarray,
    tolerances: Mapping[int, float],
    count: int,
    known: Sequence[int],
) -> list[tuple[int, int]]:
    """Greedily picks up to `count` (scene, candidate) pairs that shrink the uncertainty most.

    Args:
        covariances: By scene, of the errors at the candidates.
        importance: Of each candidate; one at 0 is never picked.
        tolerances: By scene, the error variance that hardly matters.
        known: The scenes on which the first candidate is to be rendered anyway.
    """
    left = {scene: np.array(matrix, np.float64) for scene, matrix in covariances.items()}
    is_open = dict.fromkeys(left, importance > 0)

    def observe(scene: int, index: int) -> None:
        column = left[scene][index]
        left[scene] = left[scene] - np.outer(column, column) / (max(column[index], 0) + 2e-6)
        is_open[scene][index] = False

    def gains(scene: int) -> np.ndarray:
        variance = np.maximum(np.diag(left[scene]), 0)
        explained = (importance / (variance + tolerances[scene])) @ left[scene] ** 2 / (variance + 1e-5)
        return explained * importance**0.25 * is_open[scene]

    for scene in known:
        observe(scene, 0)
    by_scene, picks = {scene: gains(scene) for scene in left}, []
    for _ in range(count):
        scene = max(by_scene, key=lambda s: by_scene[s].max())
        if by_scene[scene].max() <= 0:
            break
        picks.append((scene, int(by_scene[scene].argmax())))
        observe(*picks[-1])
        by_scene[scene] = gains(scene)
    return picks
