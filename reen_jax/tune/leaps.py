"""Long moves that the model is unsure of but does not expect to hurt.

They cross the plateaus and shallow dips in which a descent stops.
"""

from collections.abc import Callable, Sequence

import numpy as np

from reen_jax.tune import hazards, local, probes
from reen_jax.tune.session import Observation, Session

_SINGLE_LEAPS, _LEAST_MERIT, _RELAXING_PULL = 2, 0.02, 20.0
# A leap that gains so much of the problem's unit is tried on so many other scenes.
_WORTHWHILE, _WITNESSES = 0.7, 3


def proposed(
    session: Session,
    problem: local.Problem,
    doubt: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """`point`, then the leaps from it; or none at all.

    Args:
        doubt: From A x D points to the variance of the model's error at each, over the scene's squared error.
    """
    space, start, size = session.space, session.space.start_point, len(session.space)
    is_number = np.array([not parameter.choices for parameter in space.parameters])

    def best(far: np.ndarray, count: int) -> list[np.ndarray]:
        harm = np.maximum(problem.losses(far) - problem.losses(point[None]), 0)
        outwards = np.maximum(((far - start) ** 2 - (point - start) ** 2) @ is_number, 0)
        merit = np.minimum(doubt(far), 0.5) * np.exp(-harm / 3) / (1 + outwards / 0.05)
        merit *= hazards.is_safe(hazards.corners(session.history), far) & (np.abs(far - point).max(axis=1) > 0.1)
        return [space.snap(far[index]) for index in np.argsort(-merit)[:count] if merit[index] > _LEAST_MERIT]

    single = probes.stencil(space, point, probes.alone(rng.uniform(0.15, 0.45, size)))[1:]
    chosen = best(np.vstack([single, np.where(np.eye(size, dtype=bool), start, point)]), _SINGLE_LEAPS)
    # Parameters that drifted while they hardly mattered can make a better choice look bad, so it is tried without.
    relaxed = np.where(is_number, problem.solve(1.0, 0.0, rng, _RELAXING_PULL), point)
    chosen += best(np.array([relaxed, *probes.other_choices(space, relaxed)]), 1)
    return [point, *chosen] if chosen else []


def landing(
    session: Session, point: np.ndarray, leaps: Sequence[Observation], unit: float, rng: np.random.Generator
) -> np.ndarray:
    """Where to go on from, given one scene's renders of what `proposed` returned for `point`."""
    best = min(leaps, key=lambda leap: leap.loss)
    if best.loss >= leaps[0].loss - _WORTHWHILE * unit:
        return point
    # What helps the worst scene often hurts the rest, so others must agree.
    others = rng.permutation([scene for scene in range(session.scene_count) if scene != best.scene])
    seen = session.render([(scene, at) for scene in others[:_WITNESSES].tolist() for at in (point, best.point)])
    here, there = (sum(o.loss for o in some) for some in ([leaps[0], *seen[::2]], [best, *seen[1::2]]))
    return best.point if there < here else point
