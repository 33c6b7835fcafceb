"""Compiled gradient descent in a box, from many starts at once, ending on valid settings."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reen_jax.errors import InputError
from reen_jax.isp import Space

# (one point, arrays, the step's number) -> loss. It must be hashable: equal ones share a compilation.
PointLoss = Callable[[jax.Array, Any, jax.Array], jax.Array]


class Schedule(NamedTuple):
    """Adam's settings.

    Attributes:
        learning_rate: In widths of the box.
        final_share: The share of that rate left at the last step.
        turns: K x D masks of the coordinates that move, taken in turn; None moves all at once.
    """

    steps: int
    learning_rate: float = 0.1
    final_share: float = 0.02
    b2: float = 0.95
    turns: np.ndarray | None = None


@functools.partial(jax.jit, static_argnums=0)
def _adam(
    loss: PointLoss, arrays: Any, points: jax.Array, low: jax.Array, high: jax.Array, schedule: Schedule
) -> jax.Array:
    adam = optax.scale_by_adam(b2=schedule.b2, eps=1e-12)

    def step(index: jax.Array, carry: tuple[jax.Array, optax.OptState]) -> tuple[jax.Array, optax.OptState]:
        points, state = carry
        direction, state = adam.update(jax.vmap(jax.grad(loss), (0, None, None))(points, arrays, index), state)
        rate = schedule.learning_rate * schedule.final_share ** (index / schedule.steps) * (high - low)
        if schedule.turns is not None:
            rate *= schedule.turns[index % len(schedule.turns)]
        return jnp.clip(points - rate * direction, low, high), state

    return jax.lax.fori_loop(0, schedule.steps, step, (points, adam.init(points)))[0]


def discrete(space: Space) -> dict[int, np.ndarray]:
    """The allowed coordinates of each parameter that has few values."""
    return {index: levels for index, p in enumerate(space.parameters) if (levels := p.levels) is not None}


def box_about(space: Space, centre: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The box within `radius` of `centre`, widened to each integer's neighbours and to every choice."""
    low, high = np.clip(centre - radius, 0, 1), np.clip(centre + radius, 0, 1)
    for index, levels in discrete(space).items():
        reach = len(levels) if space.parameters[index].choices else 1
        at = int(np.abs(levels - centre[index]).argmin())
        low[index] = min(low[index], levels[max(at - reach, 0)])
        high[index] = max(high[index], levels[min(at + reach, len(levels) - 1)])
    return low, high


def _round(values: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The first start goes to the nearest level; the others to either neighbour, the nearer more often."""
    dither = rng.uniform(-0.5, 0.5, len(values)) * (np.arange(len(values)) > 0)
    return levels[
        np.rint(np.interp(values, levels, np.arange(len(levels))) + dither).clip(0, len(levels) - 1).astype(int)
    ]


def descend(
    loss: PointLoss,
    arrays: Any,
    space: Space,
    starts: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    schedule: Schedule,
    rng: np.random.Generator,
) -> np.ndarray:
    """Descends from N x D `starts` within `box` (low, high), and returns N points of valid settings.

    Integers and switches first move as if they were continuous. Then they are rounded, and the other
    parameters descend again to make up for it.
    """
    low, high = (np.array(np.broadcast_to(bound, starts.shape), np.float32) for bound in box)
    points = np.array(_adam(loss, arrays, np.clip(np.asarray(starts, np.float32), low, high), low, high, schedule))
    if not np.isfinite(points).all():
        raise InputError("the objective's gradient is not finite; guard its square roots, logarithms and divisions.")
    levels = discrete(space)
    for index, allowed in levels.items():
        inside = allowed[(allowed >= box[0][index] - 1e-6) & (allowed <= box[1][index] + 1e-6)]
        points[:, index] = low[:, index] = high[:, index] = _round(
            points[:, index], inside if len(inside) else allowed, rng
        )
    if 0 < len(levels) < len(space):
        again = schedule._replace(steps=schedule.steps // 2, learning_rate=schedule.learning_rate / 2)
        points = np.asarray(_adam(loss, arrays, points, low, high, again))
    return np.array([space.snap(point) for point in points])
