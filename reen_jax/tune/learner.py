"""The learned model of a run: the compact proxy network, trained on the renders as they come in."""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import numpy as np
import optax

from reen_jax import images
from reen_jax.data.pairs import Example
from reen_jax.data.views import Capture, View
from reen_jax.isp import Space
from reen_jax.models import generators
from reen_jax.models.generators import Architecture, ProxyNetwork, Weights
from reen_jax.train import loop, recipes
from reen_jax.tune.session import Observation

# Many small patches teach more in a second than a few windows, since each shows other settings.
_BATCH, _PATCH = 24, 16
_LEARNING_RATE = 3e-3
_STEPS_PER_LESSON = 600
# Weights that start at zero read the settings, whose moves are small, so they must learn faster.
_HASTE = 6.0
ONE_STAGE = Architecture((16, 24), (), pyramid=())


def _hastened(weights: Weights, haste: Weights) -> Weights:
    return jax.tree.map(operator.mul, weights, haste)


@functools.lru_cache(8)
def _trainer(network: ProxyNetwork, steps: int, with_pairs: bool) -> loop.Trainer:
    recipe = recipes.Recipe("joint", steps, _LEARNING_RATE, reconstruction_share=float(with_pairs))

    def loss(weights: Weights, batch: Example, haste: Weights) -> tuple[jax.Array, loop.Terms]:
        return recipes.loss(network, recipe, {"generator": _hastened(weights, haste)}, batch, None)

    # Each lesson warms up and decays by itself, since the weights are used after every one.
    lesson = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 10, steps, _LEARNING_RATE / 30)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(lambda step: lesson(step % steps), b2=0.99))
    return loop.Trainer(loss, optax.flatten(optimiser), _BATCH)


class Learner:
    def __init__(
        self,
        space: Space,
        seed: int,
        steps: int = _STEPS_PER_LESSON,
        architecture: Architecture = ONE_STAGE,
        with_pairs: bool = False,
    ) -> None:
        self.network = ProxyNetwork(architecture, space)
        self._seed, self._steps = seed, steps
        self._trainer = _trainer(self.network, steps, with_pairs)
        self.weights = generators.initial_weights(self.network, seed)
        self._haste = jax.tree.map(lambda leaf: np.float32(1 if leaf.ndim == 1 or leaf.any() else _HASTE), self.weights)
        self._state = self._trainer.start(self.weights)
        self._predictions: dict[tuple[int, bytes], np.ndarray] = {}

    def learn(
        self,
        views: Sequence[View],
        renders: Sequence[Observation],
        first_stages: Sequence[np.ndarray | None] | None = None,
    ) -> None:
        """One lesson. `first_stages` are each render's windows with the enhancement stage off."""
        count, side = views[0].capture.start.shape[:2]
        cells = min(_PATCH, side) // 2
        places = (len(renders), count, *[side // 2 - cells + 1] * 2)

        def sample(rng: np.random.Generator) -> Example:
            index, window, top, left = np.unravel_index(rng.integers(math.prod(places)), places)
            render, first = renders[index], first_stages[index] if first_stages else None
            assert render.windows is not None
            whole, patch = (
                views[render.scene].capture,
                np.s_[window, 2 * top : 2 * (top + cells), 2 * left : 2 * (left + cells)],
            )
            capture = Capture(
                whole.planes[window, top : top + cells, left : left + cells],
                whole.start[patch],
                whole.cells[window, ::3],
            )
            final = images.to_unit(render.windows[patch])
            return Example(
                capture,
                render.point.astype(np.float32),
                final if first is None else images.to_unit(first[patch]),
                final,
            )

        self._state, _ = self._trainer.run(
            self._state, sample, int(self._state.step) + self._steps, self._seed, self._haste
        )
        self.weights = _hastened(self._state.weights, self._haste)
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
