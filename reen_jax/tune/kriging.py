"""The measured model: every pixel interpolated between a scene's real renders.

All pixels of all scenes share one variogram, the expected squared change of a pixel for a move in
the features. So an interpolated image is a weighted sum of renders, with weights that are
differentiable in the settings. The variogram is fitted by maximum likelihood; the renders enter
that only through their inner products, so its cost does not depend on the image size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg

from reen_jax.data.views import Array

# Two renders that differ at all differ by about this much through rounding to 8 bits.
_ROUNDING_VARIANCE = 2e-6
# How many independent pixels a scene is taken to have, when its evidence is weighed against the prior.
_EVIDENCE = 6.0


class Variogram(NamedTuple):
    """Logarithms, but for `mixing`. The first three fields have one entry per feature.

    Attributes:
        slope: The change of a pixel for a small move of this feature alone.
        reach: The length of move up to which that change stays linear.
        coupling: The feature's share in changes that depend on several features together.
        coupling_reach: As `reach`, for those.
        nugget: The variance that no move is small enough to avoid.
        mixing: F x F; how far features move the same pixels alike, or undo one another.
    """

    slope: jax.Array
    reach: jax.Array
    coupling: jax.Array
    coupling_reach: jax.Array
    nugget: jax.Array
    mixing: jax.Array


class Interpolant(NamedTuple):
    """The algebra of one scene's N renders besides its anchor, padded with zeros to a fixed N.

    A prediction is `anchor's image + basis(...) @ (whitening @ (renders - anchor's image))`.
    """

    anchor: Array
    features: Array
    whitening: Array


def prior(features: int) -> Variogram:
    slope, reach, coupling = (jnp.full(features, np.log(value), jnp.float32) for value in (0.05, 0.25, 0.1))
    return Variogram(
        slope,
        reach,
        coupling,
        jnp.log(jnp.float32(0.05)),
        jnp.log(jnp.float32(_ROUNDING_VARIANCE)),
        jnp.zeros((features, features)),
    )


def _saturating(square: jax.Array, reach: jax.Array) -> jax.Array:
    """Half of `square` for short moves; for long ones it grows only with their length."""
    return square / (1 + jnp.sqrt(1 + square * jnp.exp(-2 * reach)))


def _mixed(variogram: Variogram, features: jax.Array) -> jax.Array:
    scaled = features * jnp.exp(variogram.coupling)
    return scaled + jnp.matmul(scaled, variogram.mixing, precision="highest")


def _semivariance_of(variogram: Variogram, move: jax.Array, mixed_move: jax.Array) -> jax.Array:
    alone = (jnp.exp(2 * variogram.slope) * _saturating(move**2, variogram.reach)).sum(axis=-1)
    return alone + _saturating((mixed_move**2).sum(axis=-1), variogram.coupling_reach)


def semivariance(variogram: Variogram, move: jax.Array) -> jax.Array:
    """Half the expected squared change of a pixel over a ... x F move."""
    return _semivariance_of(variogram, move, _mixed(variogram, move))


_semivariance = jax.jit(semivariance)


def expected_change(variogram: Variogram, moves: np.ndarray) -> np.ndarray:
    """The expected squared change of a pixel over each of A x F moves."""
    return 2 * np.asarray(_semivariance(variogram, moves))


def sensitivity(variogram: Variogram, step: float) -> np.ndarray:
    """For each feature, the typical change of a pixel when it alone moves by `step`, over `step`."""
    return np.sqrt(expected_change(variogram, step * np.eye(len(variogram.slope), dtype=np.float32))) / step


@jax.jit
def covariance(variogram: Variogram, anchor: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """A x B covariances of the changes from `anchor` to each of A x F and of B x F features."""
    to_first, to_second = semivariance(variogram, first - anchor), semivariance(variogram, second - anchor)
    mixed_moves = _mixed(variogram, first - anchor)[:, None] - _mixed(variogram, second - anchor)
    return to_first[:, None] + to_second - _semivariance_of(variogram, first[:, None] - second, mixed_moves)


def _own_covariance(variogram: Variogram, anchor: jax.Array, features: jax.Array, used: jax.Array) -> jax.Array:
    matrix = covariance(variogram, anchor, features, features)
    # The share of the diagonal covers float32's error in the entries.
    matrix += jnp.diag(jnp.exp(variogram.nugget) + _ROUNDING_VARIANCE / 4 + 1e-5 * jnp.diag(matrix))
    return jnp.where(used[:, None] & used, matrix, jnp.eye(len(used)))


def _surprise(
    variogram: Variogram, anchor: jax.Array, features: jax.Array, used: jax.Array, gram: jax.Array
) -> jax.Array:
    """A scene's negative log likelihood per pixel, given the amplitude that suits it best."""
    factor = jnp.linalg.cholesky(_own_covariance(variogram, anchor, features, used))
    count = used.sum()
    misfit = jnp.trace(jax.scipy.linalg.cho_solve((factor, True), gram))
    # Two made-up renders of amplitude 1 tie the variogram's scale to the pixels'.
    return jnp.log(jnp.diag(factor)).sum() + (count + 2) / 2 * jnp.log((misfit + 2) / (count + 2))


@jax.jit
def fit(variogram: Variogram, steps: int, *scenes: jax.Array) -> Variogram:
    """Improves `variogram`.

    Args:
        scenes: Anchors (S x F), features (S x N x F), which of those are used (S x N), and the mean
            products of the renders' differences from the anchor's (S x N x N).
    """
    usual, optimiser = prior(len(variogram.slope)), optax.adam(0.15, b1=0.7, b2=0.95)

    def loss(variogram: Variogram) -> jax.Array:
        surprise = jax.vmap(_surprise, (None, 0, 0, 0, 0))(variogram, *scenes).sum()
        # A feature that does little alone is likely to do little together with others.
        ratio = variogram.coupling - variogram.slope - (usual.coupling - usual.slope)
        return (
            _EVIDENCE * surprise
            + optax.tree.norm(optax.tree.sub(variogram, usual), squared=True) / 4
            + ratio @ ratio / 4
            + 2 * (variogram.mixing**2).sum()
        )

    def step(_: int, carry: tuple[Variogram, optax.OptState]) -> tuple[Variogram, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        updates = updates._replace(mixing=updates.mixing / 4)
        stepped = optax.apply_updates(carry[0], updates), state
        return optax.tree.where(jnp.isfinite(optax.tree.norm(updates)), stepped, carry)

    return jax.lax.fori_loop(0, steps, step, (variogram, optimiser.init(variogram)))[0]


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """`rows` with zeros appended up to `size`, which keeps compiled shapes fixed."""
    return np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])


_own = jax.jit(_own_covariance)


def interpolant(variogram: Variogram, features: Sequence[np.ndarray] | np.ndarray, size: int) -> Interpolant:
    """For renders at `features`, of which the first is the anchor and at most `size` follow it."""
    anchor, others = np.asarray(features[0], np.float32), padded(np.asarray(features, np.float32)[1:], size)
    used = np.arange(size) < len(features) - 1
    values, vectors = scipy.linalg.eigh(np.asarray(_own(variogram, anchor, others, used), np.float64))
    inverse_root = vectors / np.sqrt(np.maximum(values, _ROUNDING_VARIANCE / 4)) @ vectors.T
    return Interpolant(anchor, others, np.asarray(inverse_root * used * used[:, None], np.float32))


@jax.jit
def basis(variogram: Variogram, scene: Interpolant, features: jax.Array) -> jax.Array:
    """A x F features to the A x N coefficients of the whitened renders."""
    return jnp.matmul(
        covariance(variogram, scene.anchor, features, scene.features), scene.whitening, precision="highest"
    )


def weights(variogram: Variogram, scene: Interpolant, features: np.ndarray) -> np.ndarray:
    """A x F features to the A x N weights of the renders' differences from the anchor's."""
    return np.asarray(basis(variogram, scene, features)) @ scene.whitening


@jax.jit
def posterior(variogram: Variogram, scene: Interpolant, features: jax.Array) -> jax.Array:
    """The A x A covariance of the interpolation's errors at A x F features."""
    known = basis(variogram, scene, features)
    return covariance(variogram, scene.anchor, features, features) - jnp.matmul(known, known.T, precision="highest")
