"""The objective over the scenes' tangents: the small problem that each round of the search solves."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data.views import Array, Target
from reen_jax.models import encoding
from reen_jax.tune import descent
from reen_jax.tune.fusion import Tangent
from reen_jax.tune.iso import Nodes
from reen_jax.tune.objectives import Objective

# No scene earns more by being matched beyond about 45 dB, so none is fitted at the others' cost.
ERROR_FLOOR = 3e-5
# The share of a predicted change that is taken to be wrong because the ISP is not linear.
_CURVATURE = 0.2
_STARTS = 8
# Changing a choice is priced as a move of this squared length.
_CHOICE = 0.1
# The prices of a table's slope and of its bends, which keep a parameter that matters little smooth.
_SLOPE_PRICE, _BEND_PRICE = 0.1, 1.0


class Part(NamedTuple):
    """One scene's part in the problem. `mixing` is the weight of each node in its settings."""

    tangent: Tangent
    target: Target
    mixing: np.ndarray


class _Common(NamedTuple):
    centre: Array
    stiffness: float
    pull: float
    floor: float
    weights: Array  # S
    mixing: Array  # S x K
    doubt: Array  # S x F x F


def _move(nodes: Nodes, point: jax.Array, common: _Common) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each scene's move in the features, the variance of its error, and the price of the point."""
    here, there = (encoding.features(nodes.space, nodes.spread(at, common.mixing)) for at in (common.centre, point))
    lengths = np.array([_CHOICE if parameter.choices else 1 for parameter in nodes.space.parameters], np.float32)
    rows, step = (at.reshape(nodes.count, -1) for at in (point, point - common.centre))
    terms = (common.stiffness, step), (_SLOPE_PRICE, jnp.diff(rows, axis=0)), (_BEND_PRICE, jnp.diff(rows, 2, axis=0))
    away = (rows - nodes.space.start_point) * (lengths == 1)
    terms += ((common.pull, away),)  # type: ignore[assignment]
    price = sum(weight * (lengths * term**2).sum() for weight, term in terms) / nodes.count
    return there - here, _quadratic(common.doubt, there - here), jnp.asarray(price)


def _quadratic(matrices: jax.Array, moves: jax.Array) -> jax.Array:
    return jnp.einsum("sf,sfg,sg->s", moves, matrices, moves, precision="highest")


@dataclasses.dataclass(frozen=True)
class _PsnrLoss:
    """Squared error is quadratic in the move, so it needs the tangents' inner products, not their pixels."""

    nodes: Nodes

    def __call__(self, point: jax.Array, arrays: Any, _: jax.Array) -> jax.Array:
        common, (curvature, slope, error) = arrays
        moves, variance, price = _move(self.nodes, point, common)
        expected = jnp.maximum(error + 2 * (slope * moves).sum(axis=1) + _quadratic(curvature, moves) + variance, 0)
        return 10 * jnp.log10(expected + common.floor) @ common.weights + price


@dataclasses.dataclass(frozen=True)
class _PixelLoss:
    nodes: Nodes
    objective: Objective

    def __call__(self, point: jax.Array, arrays: Any, _: jax.Array) -> jax.Array:
        common, (scenes, unit, variance_price) = arrays
        moves, variance, price = _move(self.nodes, point, common)
        losses = [
            self.objective((image + move @ jacobian).reshape(target.reference.shape), target)
            for move, (image, jacobian, target) in zip(moves, scenes, strict=True)
        ]
        return (jnp.stack(losses) / unit + variance_price * variance) @ common.weights + price


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(loss: descent.PointLoss, arrays: Any, points: jax.Array) -> jax.Array:
    return jax.lax.map(lambda point: loss(point, arrays, jnp.int32(0)), points, batch_size=8)


class Problem:
    """Its losses are scaled so that a probe changes them by about 1, as it changes PSNR by about 1 dB.

    Attributes:
        unit: How much of the objective that 1 is.
        curvature: F x F, the mean products of the image's slopes.
    """

    def __init__(
        self,
        nodes: Nodes,
        objective: Objective,
        stencil: np.ndarray,
        parts: Sequence[Part],
        weights: np.ndarray,
        error: float,
        floor: float,
    ) -> None:
        """
        Args:
            stencil: The wide points that the tangents were taken over; the first is the centre.
            weights: Of each part; they sum to 1.
            error: The squared error per value that the search is working on.
            floor: A squared error below which PSNR is to gain little.
        """
        self._space, self._centre = nodes.wide, stencil[0]
        tangents, size = [part.tangent for part in parts], len(parts[0].tangent.image)
        curvature = np.array([tangent.jacobian @ tangent.jacobian.T / size for tangent in tangents])
        doubt = np.array([tangent.doubt for tangent in tangents]) + _CURVATURE * curvature
        arrays = (np.asarray(array, np.float32) for array in (weights, [part.mixing for part in parts], doubt))
        self._common = _Common(np.asarray(stencil[0], np.float32), 0.0, 0.0, float(ERROR_FLOOR + floor), *arrays)
        self.curvature, self.unit = np.tensordot(weights, curvature, 1), sum(objective.weights.values())
        self._loss: descent.PointLoss
        if objective.is_psnr:
            residuals = [part.tangent.image - part.target.reference.ravel() for part in parts]
            slope = np.array([tangent.jacobian @ r / size for tangent, r in zip(tangents, residuals, strict=True)])
            self._loss, self._schedule, self._starts = _PsnrLoss(nodes), descent.Schedule(600), _STARTS
            self._arrays: Any = curvature, slope, np.array([r @ r / size for r in residuals])
            return
        scenes = jax.device_put([(tangent.image, tangent.jacobian, target) for tangent, target, _ in parts])
        self._loss, self._schedule, self._starts = _PixelLoss(nodes, objective), descent.Schedule(50, 0.12, 0.05), 1
        self._arrays = scenes, 1.0, 0.0
        losses = self.losses(stencil)
        self.unit = float(np.mean(np.abs(losses - losses[0]))) + 1e-12
        self._arrays = scenes, self.unit, 10 / np.log(10) / (error + ERROR_FLOOR)

    def losses(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(_evaluate(self._loss, (self._common, self._arrays), np.asarray(points, np.float32)))

    def solve(self, radius: float, stiffness: float, rng: np.random.Generator, pull: float = 0.0) -> np.ndarray:
        """The best valid point within `radius` of the centre, where moving costs `stiffness` times its square.

        A number's distance from the start costs `pull` times its square.
        """
        centre = self._centre
        box = descent.box_about(self._space, centre, radius)
        starts = np.vstack([centre, rng.normal(centre, radius / 2, (self._starts - 1, len(centre)))])
        arrays = self._common._replace(stiffness=float(stiffness), pull=float(pull)), self._arrays
        points = descent.descend(self._loss, arrays, self._space, starts, box, self._schedule, rng)
        # A slope cannot see across the choices between two, so each other choice is tried as well.
        best = points[self.losses(points).argmin()]
        swaps = [
            self._space.snap(np.where(np.arange(len(best)) == index, level, best))
            for index, parameter in enumerate(self._space.parameters)
            for level in np.linspace(0, 1, len(parameter.choices) * (len(parameter.choices) > 2))
        ]
        return [best, *swaps][self.losses(np.array([best, *swaps])).argmin()] if swaps else best
