"""Objectives of a whole frame, such as a detector's. Each takes an H x W x 3 float32 image in 0..1 and its scene."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import images
from reen_jax.data import alignment
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp.description import Geometry
from reen_jax.tune import charts

# What exceeding a limit by all of its size costs; a detector's loss is about 1 to 5.
_PENALTY = 20.0
_COLOUR_CELL = 8


@dataclasses.dataclass(frozen=True)
class FrameLoss:
    """
    Attributes:
        value: The loss, to minimise.
        gradient: Its derivative by the image, H x W x 3; None if it has none.
        version: Tells runs with different losses of the same name apart.
    """

    name: str
    value: Callable[[np.ndarray, Scene], Any]
    gradient: Callable[[np.ndarray, Scene], Any] | None = None
    version: str | None = None

    def checked_value(self, image: np.ndarray, scene: Scene) -> float:
        value = float(self.value(image, scene))
        if not math.isfinite(value):
            raise InputError(f"the objective {self.name} is {value} on {scene.name}; make it finite for any image.")
        return value

    def checked_gradient(self, image: np.ndarray, scene: Scene) -> np.ndarray:
        assert self.gradient
        gradient = np.asarray(self.gradient(image, scene), np.float32)
        if gradient.shape != image.shape or not np.isfinite(gradient).all():
            raise InputError(f"the gradient of {self.name} must be finite and {image.shape}, not {gradient.shape}.")
        return gradient


def _name(function: Callable) -> str:
    return f"user:{getattr(function, '__name__', 'loss')}"


def jax_loss(loss: Callable[[jax.Array, Scene], jax.Array]) -> FrameLoss:
    """A differentiable JAX function `loss(image, scene)`. Compile its costly part yourself with `jax.jit`."""
    return FrameLoss(_name(loss), lambda image, scene: loss(jnp.asarray(image), scene), jax.grad(loss))


def host_loss(loss: Callable[[np.ndarray, Scene], tuple[float, np.ndarray]]) -> FrameLoss:
    """A function of NumPy arrays, `loss(image, scene) -> (value, gradient by the image)`, such as a PyTorch model's."""
    return FrameLoss(_name(loss), lambda *given: loss(*given)[0], lambda *given: loss(*given)[1])


def plain_score(score: Callable[[np.ndarray, Scene], float]) -> FrameLoss:
    """`score(image, scene)`, where higher is better and there is no gradient. It is searched on the proxy."""
    return FrameLoss(_name(score), lambda image, scene: -score(image, scene))


@jax.jit
def colour_error(image: jax.Array, reference: jax.Array) -> jax.Array:
    """The mean CIEDE2000 between the means of 8 x 8 cells, which noise hardly moves."""
    rows, columns = (side // _COLOUR_CELL for side in image.shape[:2])
    cut = jnp.stack([image, reference])[:, : rows * _COLOUR_CELL, : columns * _COLOUR_CELL]
    first, second = charts.srgb_to_lab(cut.reshape(2, rows, _COLOUR_CELL, columns, _COLOUR_CELL, 3).mean(axis=(2, 4)))
    return charts.ciede2000(first, second).mean()


@jax.jit
def clipped_percent(image: jax.Array) -> jax.Array:
    """The share of values at white. Those within 4% of it count in part, which gives it a gradient."""
    return 100 * jnp.clip((image - 0.96) / 0.04, 0, 1).mean()


def _limit(name: str, measure: Callable[[Any, Scene], jax.Array], most: float) -> FrameLoss:
    def excess(image: Any, scene: Scene) -> jax.Array:
        return _PENALTY * jax.nn.relu(measure(image, scene) / most - 1)

    return FrameLoss(name, excess, jax.grad(excess), str(most))


def limit_clipping(percent: float) -> FrameLoss:
    """A steep penalty on each frame with more than `percent` of its values at white."""
    return _limit("clipping_excess", lambda image, _: clipped_percent(image), percent)


def limit_colour_error(most: float, geometry: Geometry) -> FrameLoss:
    """A steep penalty on each frame whose `colour_error` against its reference is above `most`."""

    @functools.lru_cache(32)
    def reference(scene: Scene) -> np.ndarray:
        if scene.reference is None:
            raise InputError(f"a limit on colour error needs a reference for {scene.name}; add one, or drop the limit.")
        return alignment.aligned_reference(scene, scene.frame(), geometry)

    return _limit("colour_excess", lambda image, scene: colour_error(image, images.to_unit(reference(scene))), most)
