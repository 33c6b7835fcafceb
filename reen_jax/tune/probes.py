"""Which renders to ask for: single moves about a point, chosen by what they would teach."""

from collections.abc import Mapping, Sequence

import numpy as np

from reen_jax.isp import Space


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


def stencil(space: Space, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`point`, then each number moved up and down by its step and each choice at its other values."""
    points = [point]
    for index, (parameter, step) in enumerate(zip(space.parameters, steps, strict=True)):
        if parameter.choices:
            points += _other_choices(space, point, index)
        else:
            points += [moved(space, point, index, step), moved(space, point, index, -step)]
    return np.array(points)


def one_sided(space: Space, point: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As `stencil`, with each number moved one way only, at random where there is room for both."""
    points = [point]
    for index, (parameter, step) in enumerate(zip(space.parameters, steps, strict=True)):
        if parameter.choices:
            points += _other_choices(space, point, index)
            continue
        first, second = (moved(space, point, index, sign * step) for sign in rng.permutation([-1, 1]))
        points.append(first if abs(first[index] - point[index]) > step / 2 else second)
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
