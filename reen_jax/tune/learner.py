"""The learned model of a run: the compact proxy network, trained on the renders as they come in."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
import optax

from reen_jax import images, metrics
from reen_jax.data.views import Capture, View
from reen_jax.isp import Space
from reen_jax.models import generators
from reen_jax.models.generators import Architecture, ProxyNetwork, Weights
from reen_jax.train import loop
from reen_jax.tune.session import Observation

_BATCH = 8
_LEARNING_RATE = 3e-3
_STEPS_PER_LESSON = 250


@functools.lru_cache(8)
def _trainer(network: ProxyNetwork, steps: int) -> loop.Trainer:
    def loss(weights: Weights, batch: tuple[Capture, jax.Array, jax.Array], _: None) -> tuple[jax.Array, loop.Terms]:
        capture, points, wanted = batch
        return metrics.l1(network.bind({"params": weights})(capture, points), wanted), {}

    # Each lesson warms up and decays by itself, since the weights are used after every one.
    lesson = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 10, steps, _LEARNING_RATE / 30)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(lambda step: lesson(step % steps), b2=0.99))
    return loop.Trainer(loss, optax.flatten(optimiser), _BATCH)


class Learner:
    def __init__(self, space: Space, seed: int, steps: int = _STEPS_PER_LESSON) -> None:
        self.network = ProxyNetwork(Architecture(), space)
        self._seed, self._steps = seed, steps
        self._trainer = _trainer(self.network, steps)
        self._state = self._trainer.start(generators.initial_weights(self.network, seed))
        self._predictions: dict[tuple[int, bytes], np.ndarray] = {}

    @property
    def weights(self) -> Weights:
        return self._state.weights

    def learn(self, views: Sequence[View], renders: Sequence[Observation]) -> None:
        def sample(rng: np.random.Generator) -> tuple[Capture, np.ndarray, np.ndarray]:
            render = renders[int(rng.integers(len(renders)))]
            assert render.windows is not None
            window = rng.integers(len(render.windows))
            capture = Capture(*(array[window] for array in views[render.scene].capture))
            return capture, np.asarray(render.point, np.float32), images.to_unit(render.windows[window])

        self._state, _ = self._trainer.run(self._state, sample, int(self._state.step) + self._steps, self._seed)
        self._on_device = jax.device_put(self.weights)
        self._predictions.clear()

    def predict(self, view: View, point: np.ndarray) -> np.ndarray:
        """The view's windows at `point`, flattened."""
        return np.asarray(
            generators.predict(self.network, self._on_device, view.capture, np.asarray(point, np.float32))
        ).ravel()

    def predict_render(self, views: Sequence[View], render: Observation) -> np.ndarray:
        """As `predict`, remembered until the next lesson."""
        key = render.scene, render.point.tobytes()
        if key not in self._predictions:
            self._predictions[key] = self.predict(views[render.scene], render.point)
        return self._predictions[key]
