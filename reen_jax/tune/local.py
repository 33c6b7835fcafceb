"""The objective over the scenes' tangents: the small problem that each round of the search solves."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data.views import Array, Target
from reen_jax.isp import Space
from reen_jax.models import encoding
from reen_jax.tune import descent
from reen_jax.tune.fusion import Tangent
from reen_jax.tune.objectives import Objective

# No scene earns more by being matched beyond about 45 dB, so none is fitted at the others' cost.
ERROR_FLOOR = 3e-5
# The share of a predicted change that is taken to be wrong because the ISP is not linear.
_CURVATURE = 0.2
_STARTS = 8


class _Common(NamedTuple):
    centre: Array
    stiffness: float
    weights: Array  # S
    doubt: Array  # S x F x F


def _move(space: Space, point: jax.Array, common: _Common) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The move in the features, the variance of each scene's error, and the price of the move's length."""
    move = encoding.features(space, point) - encoding.features(space, common.centre)
    return move, common.doubt @ move @ move, common.stiffness * ((point - common.centre) ** 2).sum()


@dataclasses.dataclass(frozen=True)
class _PsnrLoss:
    """Squared error is quadratic in the move, so it needs the tangents' inner products, not their pixels."""

    space: Space

    def __call__(self, point: jax.Array, arrays: Any, _: jax.Array) -> jax.Array:
        common, (curvature, slope, error) = arrays
        move, variance, price = _move(self.space, point, common)
        expected = jnp.maximum(error + 2 * slope @ move + curvature @ move @ move + variance, 0)
        return 10 * jnp.log10(expected + ERROR_FLOOR) @ common.weights + price


@dataclasses.dataclass(frozen=True)
class _PixelLoss:
    space: Space
    objective: Objective

    def __call__(self, point: jax.Array, arrays: Any, _: jax.Array) -> jax.Array:
        common, (scenes, unit, variance_price) = arrays
        move, variance, price = _move(self.space, point, common)
        losses = [
            self.objective((image + move @ jacobian).reshape(target.reference.shape), target)
            for image, jacobian, target in scenes
        ]
        return (jnp.stack(losses) / unit + variance_price * variance) @ common.weights + price


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(loss: descent.PointLoss, arrays: Any, points: jax.Array) -> jax.Array:
    return jax.lax.map(lambda point: loss(point, arrays, jnp.int32(0)), points, batch_size=8)


class Problem:
    """Its losses are scaled so that a probe changes them by about 1, as it changes PSNR by about 1 dB."""

    def __init__(
        self,
        space: Space,
        objective: Objective,
        stencil: np.ndarray,
        tangents: Sequence[Tangent],
        targets: Sequence[Target],
        weights: np.ndarray,
        error: float,
    ) -> None:
        """
        Args:
            stencil: The points that the tangents were taken over; the first is the centre.
            weights: Of each tangent's scene; they sum to 1.
            error: The squared error per value that the search is working on.
        """
        self._space, self._centre = space, stencil[0]
        size = len(tangents[0].image)
        curvature = np.array([tangent.jacobian @ tangent.jacobian.T / size for tangent in tangents])
        doubt = np.array([tangent.doubt for tangent in tangents]) + _CURVATURE * curvature
        self._common = _Common(
            np.asarray(stencil[0], np.float32), 0.0, np.asarray(weights, np.float32), np.asarray(doubt, np.float32)
        )
        self._loss: descent.PointLoss
        if objective.is_psnr:
            residuals = [
                tangent.image - target.reference.ravel() for tangent, target in zip(tangents, targets, strict=True)
            ]
            slope = np.array([tangent.jacobian @ r / size for tangent, r in zip(tangents, residuals, strict=True)])
            self._loss, self._schedule, self._starts = _PsnrLoss(space), descent.Schedule(600), _STARTS
            self._arrays: Any = curvature, slope, np.array([r @ r / size for r in residuals])
            return
        scenes = jax.device_put([(t.image, t.jacobian, target) for t, target in zip(tangents, targets, strict=True)])
        self._loss, self._schedule, self._starts = (_PixelLoss(space, objective), descent.Schedule(50, 0.12, 0.05), 1)
        self._arrays = scenes, 1.0, 0.0
        losses = self.losses(stencil)
        self._arrays = (
            scenes,
            float(np.mean(np.abs(losses - losses[0]))) + 1e-12,
            10 / np.log(10) / (error + ERROR_FLOOR),
        )

    def losses(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(_evaluate(self._loss, (self._common, self._arrays), np.asarray(points, np.float32)))

    def solve(self, radius: float, stiffness: float, rng: np.random.Generator) -> np.ndarray:
        """The best valid point within `radius` of the centre, where moving costs `stiffness` times its square."""
        centre = self._centre
        box = descent.box_about(self._space, centre, radius)
        starts = np.vstack([centre, rng.normal(centre, radius / 2, (self._starts - 1, len(centre)))])
        arrays = self._common._replace(stiffness=float(stiffness)), self._arrays
        points = descent.descend(self._loss, arrays, self._space, starts, box, self._schedule, rng)
        # A slope cannot see across the choices between two, so each other choice is tried as well.
        best = points[self.losses(points).argmin()]
        swaps = [
            self._space.snap(np.where(np.arange(len(best)) == index, level, best))
            for index, parameter in enumerate(self._space.parameters)
            for level in np.linspace(0, 1, len(parameter.choices) * (len(parameter.choices) > 2))
        ]
        return [best, *swaps][self.losses(np.array([best, *swaps])).argmin()] if swaps else best
