"""What all scenes agree on about a noisy loss: a Gaussian process over each render's rank within its scene.

A detector's loss on one frame jumps with every small change, and by far more on some frames than on others.
Ranks give each frame the same say, and the process averages the jumps over neighbouring settings.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.stats

from reen_jax.data.views import Array
from reen_jax.isp import Space
from reen_jax.models import encoding
from reen_jax.tune.kriging import padded

# Only so many of the latest renders are used, since the cost grows with their cube.
CAPACITY = 320
_FIT_STEPS = 30
# The moves of a number and of a choice that are expected to matter alike.
_NUMBER_MOVE, _CHOICE_MOVE = 0.2, 0.5


class _Kernel(NamedTuple):
    """Logarithms: of each feature's relevance, and of the variances that are shared, a scene's own, and noise."""

    relevance: jax.Array
    shared: jax.Array
    own: jax.Array
    noise: jax.Array


class _Renders(NamedTuple):
    features: np.ndarray  # N x F
    scenes: np.ndarray  # N; -1 for padding
    standings: np.ndarray  # N, about standard normal


def _likeness(kernel: _Kernel, first: Array, second: Array) -> jax.Array:
    """Matern 3/2 between A x F and B x F features."""
    first, second = (features * jnp.exp(kernel.relevance) for features in (first, second))
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * jnp.matmul(first, second.T, precision="highest")
    distance = jnp.sqrt(3 * jnp.maximum(squares, 1e-8))
    return (1 + distance) * jnp.exp(-distance)


def _factor(kernel: _Kernel, renders: _Renders) -> jax.Array:
    same, used, eye = renders.scenes[:, None] == renders.scenes, renders.scenes >= 0, jnp.eye(len(renders.scenes))
    variance = jnp.exp(kernel.shared) + jnp.exp(kernel.own) * same
    signal = _likeness(kernel, renders.features, renders.features) * variance
    # The constant term lets a scene's ranks as a whole be off, and the floor keeps float32's factor sound.
    matrix = signal + 0.1 * same + (jnp.exp(kernel.noise) + 1e-2) * eye
    return jnp.linalg.cholesky(jnp.where(used[:, None] & used, matrix, eye))


@jax.jit
def _fit(renders: _Renders) -> _Kernel:
    count, adam = renders.features.shape[1], optax.adam(0.15, b1=0.7)
    usual = _Kernel(jnp.full(count, -0.5 * np.log(count) - 0.5), *jnp.array([0.0, -1.0, -1.0]))

    def surprise(kernel: _Kernel) -> jax.Array:
        factor = _factor(kernel, renders)
        white = jax.scipy.linalg.solve_triangular(factor, renders.standings, lower=True)
        from_usual = optax.tree.norm(optax.tree.sub(kernel, usual), squared=True)
        return (white @ white + from_usual) / 2 + jnp.log(jnp.diag(factor)).sum()

    def step(_: int, carry: tuple[_Kernel, optax.OptState]) -> tuple[_Kernel, optax.OptState]:
        updates, state = adam.update(jax.grad(surprise)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, _FIT_STEPS, step, (usual, adam.init(usual)))[0]


@jax.jit
def _posterior(kernel: _Kernel, renders: _Renders, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor, shared = _factor(kernel, renders), jnp.exp(kernel.shared)
    links = shared * _likeness(kernel, renders.features, features) * (renders.scenes >= 0)[:, None]
    known, white = (jax.scipy.linalg.solve_triangular(factor, part, lower=True) for part in (links, renders.standings))
    explained = jnp.matmul(known.T, known, precision="highest")
    return jnp.matmul(white, known, precision="highest"), shared * _likeness(kernel, features, features) - explained


class Standings:
    """A standing is a rank as a standard normal value; lower is better."""

    def __init__(self, space: Space, points: np.ndarray, scenes: np.ndarray, losses: np.ndarray, size: int) -> None:
        """From the latest `size` of N renders at N x D `points`. A failed one has an infinite loss."""
        self._space = space
        moves = np.array([_CHOICE_MOVE if parameter.choices else _NUMBER_MOVE for parameter in space.parameters])
        self._moves = moves[encoding.feature_parameters(space)].astype(np.float32)
        points, scenes, losses = points[-size:], scenes[-size:], losses[-size:]
        standings = np.zeros(len(losses), np.float32)
        for its in (scenes == scene for scene in np.unique(scenes)):
            standings[its] = scipy.stats.norm.ppf(scipy.stats.rankdata(losses[its]) / (its.sum() + 1))
        features = self._features(padded(points, size))
        self._renders = _Renders(features, padded(scenes + 1, size) - 1, padded(standings, size))
        self._kernel = _fit(self._renders)

    def _features(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(encoding.features(self._space, np.asarray(points, np.float32))) / self._moves

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean (A) and the covariance (A x A) of the standing that all scenes share, at A x D `points`."""
        mean, covariance = _posterior(self._kernel, self._renders, self._features(points))
        return np.asarray(mean, np.float64), np.asarray(covariance, np.float64)
