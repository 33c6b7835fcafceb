"""The model of a run: the measured interpolation of its renders, with the learned network filling the gaps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reen_jax import images
from reen_jax.models import encoding
from reen_jax.tune import kriging
from reen_jax.tune.learner import Learner
from reen_jax.tune.proxy import Proxy
from reen_jax.tune.session import Observation, Session

_TRUST_MEMORY = 0.7
_ENOUGH_RENDERS = 12


class _Measured(NamedTuple):
    """A scene's renders nearest to the centre; the first is the anchor. M is the number of values in a view."""

    renders: list[Observation]
    anchor: np.ndarray  # M
    changes: np.ndarray  # (renders - 1) x M
    interpolant: kriging.Interpolant
    amplitude: float


class Tangent(NamedTuple):
    """A scene's view as a linear function of the features' move from a point.

    Attributes:
        image: M values at the point.
        jacobian: F x M.
        doubt: F x F; `move @ doubt @ move` is the variance of the prediction's error.
    """

    image: np.ndarray
    jacobian: np.ndarray
    doubt: np.ndarray


class Fusion:
    def __init__(self, session: Session, learned: bool) -> None:
        self._session = session
        self._parameter_of_feature = encoding.feature_parameters(session.space)
        count = len(self._parameter_of_feature)
        self._capacity = 48 if count < 32 else 96
        self._variogram = kriging.prior(count)
        self._scenes: list[_Measured] = []
        self._features: dict[bytes, np.ndarray] = {}
        self._learner = Learner(session.space, session.seed) if learned else None
        self._has_learnt = False
        # The sums of a regression of the interpolation's errors on what the network would have added.
        # With few batches a misled step cannot be mended, so the network starts with no credit.
        self._agreement = np.array([0.0 if session.batches else 0.05, 0.1])

    @property
    def trust(self) -> float:
        """The network's weight. It is judged only on renders that it has not trained on."""
        return float(np.clip(self._agreement[0] / self._agreement[1], 0, 1)) * self._has_learnt

    def features(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(encoding.features(self._session.space, np.asarray(points, np.float32)))

    def _features_of(self, renders: Sequence[Observation]) -> np.ndarray:
        for render in renders:
            if render.point.tobytes() not in self._features:
                self._features[render.point.tobytes()] = self.features(render.point)
        return np.array([self._features[render.point.tobytes()] for render in renders])

    def sensitivity(self) -> np.ndarray:
        """For each parameter, the typical change of a pixel per unit of it."""
        by_parameter = np.zeros(len(self._session.space))
        np.maximum.at(by_parameter, self._parameter_of_feature, kriging.sensitivity(self._variogram, 0.1))
        return by_parameter

    def _nearest(self, scene: int, centre: np.ndarray) -> list[Observation]:
        renders = self._session.renders(scene)
        moves = (self._features_of(renders) - self.features(centre)) * kriging.sensitivity(self._variogram, 0.1)
        return [renders[index] for index in np.argsort((moves**2).sum(axis=1), kind="stable")[: self._capacity + 1]]

    def refit(self, centres: np.ndarray, with_variogram: bool = True) -> None:
        """Takes in the session's new renders, and fits the measured model about one point, or one for each scene."""
        size, steps = self._capacity, 12 if self._scenes else 40
        centres = np.broadcast_to(centres, (self._session.scene_count, len(self._session.space)))
        nearest = [self._nearest(scene, centre) for scene, centre in enumerate(centres)]
        features = [self._features_of(renders) for renders in nearest]
        self._scenes = []
        values, grams = [], np.zeros((len(nearest), size, size), np.float32)
        for renders, gram in zip(nearest, grams, strict=True):
            pixels = images.to_unit(np.array([render.windows for render in renders])).reshape(len(renders), -1)
            pixels[1:] -= pixels[0]
            gram[: len(pixels) - 1, : len(pixels) - 1] = pixels[1:] @ pixels[1:].T / pixels.shape[1]
            values.append(pixels)
        anchors, others = (
            np.array([f[0] for f in features]),
            np.array([kriging.padded(f[1:], size) for f in features]),
        )
        used = np.arange(size) < np.array([len(f) - 1 for f in features])[:, None]
        if with_variogram:
            self._variogram = kriging.fit(self._variogram, steps, anchors, others, used, grams)
        for renders, its_features, pixels, gram in zip(nearest, features, values, grams, strict=True):
            interpolant = kriging.interpolant(self._variogram, its_features, size)
            amplitude = (np.trace(interpolant.whitening @ gram @ interpolant.whitening) + 2) / (len(renders) + 1)
            self._scenes.append(_Measured(renders, pixels[0], pixels[1:], interpolant, float(amplitude)))

    def learn(self, history: Sequence[Observation]) -> None:
        if self._learner:
            self._learner.learn(self._session.views, [o for o in history if o.windows is not None])
            self._has_learnt = True

    def _weights(self, scene: int, features: np.ndarray) -> np.ndarray:
        measured = self._scenes[scene]
        return kriging.weights(self._variogram, measured.interpolant, features)[:, : len(measured.changes)]

    def _learned_part(self, scene: int, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What the network predicts at `points` beyond the interpolation of its own outputs at the renders."""
        assert self._learner
        views = self._session.views
        at_renders = np.array([self._learner.predict_render(views, render) for render in self._scenes[scene].renders])
        at_points = np.array([self._learner.predict(views[scene], point) for point in points])
        return at_points - at_renders[0] - weights @ (at_renders[1:] - at_renders[0])

    def _has_gaps(self, scene: int) -> bool:
        """Beside a scene's own probes the network's slopes are only noise. A rig's scenes never have such probes."""
        return bool(self._session.batches) or len(self._scenes[scene].renders) <= min(
            len(self._session.space) / 2, _ENOUGH_RENDERS
        )

    def judge_network(self, fresh: Sequence[Observation]) -> None:
        """Updates `trust` from renders made since the last `refit`."""
        rendered = [render for render in fresh if render.windows is not None and self._has_gaps(render.scene)]
        if not self._has_learnt or not rendered:
            return
        self._agreement *= _TRUST_MEMORY
        for scene in sorted({render.scene for render in rendered}):
            its = [render for render in rendered if render.scene == scene]
            weights = np.concatenate([self._weights(scene, features[None]) for features in self._features_of(its)])
            real = images.to_unit(np.array([render.windows for render in its])).reshape(len(its), -1)
            errors = real - self._scenes[scene].anchor - weights @ self._scenes[scene].changes
            added = self._learned_part(scene, np.array([render.point for render in its]), weights)
            for error, addition in zip(errors, added, strict=True):
                self._agreement += np.array([error @ addition, addition @ addition]) / (
                    error @ error + addition @ addition + 1
                )

    def covariance(self, scene: int, points: np.ndarray) -> np.ndarray:
        """Of the measured model's errors at A x D `points`, per pixel: A x A."""
        measured = self._scenes[scene]
        return measured.amplitude * np.asarray(
            kriging.posterior(self._variogram, measured.interpolant, self.features(points))
        )

    def ignorance(self, scene: int, points: np.ndarray, importance: np.ndarray, tolerance: float) -> float:
        """The share of the changes from the first of `points` to the others that is still unknown for `scene`.

        Changes that are small beside `tolerance`, a variance, hardly count.
        """
        features, errors = (self.features(points), self.covariance(scene, points) / self._scenes[scene].amplitude)
        unknown = np.maximum(np.diag(errors) - 2 * errors[0] + 2 * errors[0, 0], 0)[1:]
        change = kriging.expected_change(self._variogram, features[1:] - features[0])
        counted = importance[1:] * change / (change + tolerance) + 1e-12
        return float(counted @ (unknown / (change + 2e-5)) / counted.sum())

    def _changes(self, scene: int, points: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        """The model's changes from the anchor at A points, mixed by a K x A matrix: K x M."""
        weights = self._weights(scene, self.features(points))
        changes = mixing @ weights @ self._scenes[scene].changes
        if self.trust > 0.05 and self._has_gaps(scene):
            changes += np.float32(self.trust) * mixing @ self._learned_part(scene, points, weights)
        return changes

    def predict(self, scene: int, points: np.ndarray) -> np.ndarray:
        """The view's A x M values at A points."""
        return self._scenes[scene].anchor + self._changes(scene, points, np.eye(len(points), dtype=np.float32))

    def tangent(self, scene: int, stencil: np.ndarray) -> Tangent:
        """The secant through the model at the points of `stencil`, about its first.

        An interpolation has a kink at each render, where a descent would stop; its secant has none.
        """
        features = self.features(stencil)
        # Takes values at the stencil's points to their slopes along the features.
        slopes = np.linalg.pinv(features[1:] - features[0], 1e-4)
        slopes = np.concatenate([-slopes.sum(axis=1, keepdims=True), slopes], axis=1)
        changes = self._changes(scene, stencil, np.vstack([np.eye(1, len(stencil), dtype=np.float32), slopes]))
        doubt = slopes @ self.covariance(scene, stencil) @ slopes.T
        return Tangent(self._scenes[scene].anchor + changes[0], changes[1:], doubt)

    def keep(self, best: np.ndarray, least_trust: float = 0.5) -> None:
        """Leaves the model, fitted about `best`, as the session's proxy."""
        if self._learner:
            self.learn(self._session.history)
            trust = max(self.trust, least_trust)
            proxy = Proxy(self._learner.network, self._learner.weights, {}, self._variogram, trust)
            self._session.keep(proxy, [self._nearest(scene, best) for scene in range(self._session.scene_count)])
