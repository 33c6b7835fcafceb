"""How much each parameter's move matters, estimated from a finished run's renders."""

from typing import NamedTuple

import numpy as np

from reen_jax.isp import Params
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.session import Session


class Effect(NamedTuple):
    """Of putting one parameter back to its start.

    Attributes:
        codes: The root mean square change of a pixel, in 8-bit codes.
        loss: The rise of the objective; None for one of whole frames, which windows cannot judge.
    """

    codes: float
    loss: float | None


def of_moves(session: Session, params: Params) -> list[Effect]:
    space, fusion = session.space, Fusion(session, learned=False)
    best = space.encode(params)
    points = np.vstack([best, np.where(np.eye(len(space), dtype=bool), space.start_point, best)])
    fusion.refit(best)
    squares, rises = [], []
    for scene, view in enumerate(session.views):
        values = fusion.predict(scene, points).clip(0, 1)
        squares.append(np.square(values[1:] - values[0]).mean(axis=1))
        losses = np.array([session.objective(row.reshape(view.target.reference.shape), view.target) for row in values])
        rises.append(losses[1:] - losses[0])
    return [
        Effect(255 * float(square) ** 0.5, None if session.objective.frame_terms else float(rise))
        for square, rise in zip(np.mean(squares, axis=0), np.mean(rises, axis=0), strict=True)
    ]
