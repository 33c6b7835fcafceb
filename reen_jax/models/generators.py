"""The proxy network: a reconstruction and an enhancement generator, or one generator for both."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data import views
from reen_jax.data.views import Capture
from reen_jax.isp import Space
from reen_jax.models import camera, encoding
from reen_jax.models.architecture import Architecture
from reen_jax.models.unet import UNet, depth_to_space, space_to_depth

Weights = Any  # a tree of arrays


class Generator(nn.Module):
    """One stage. It reads the capture's planes, or else the `image` that the stage before it gave."""

    architecture: Architecture
    widths: tuple[int, ...]
    pyramid: tuple[int, ...] = ()
    dtype: Any = jnp.float32

    def _unet(self, outputs: int, **options: Any) -> UNet:
        kernels = self.architecture.encoder_kernels, self.architecture.decoder_kernels
        return UNet(self.widths, outputs, *kernels, pyramid=self.pyramid, dtype=self.dtype, **options)

    @nn.compact
    def __call__(self, capture: Capture, features: jax.Array, image: jax.Array | None = None) -> jax.Array:
        if not self.architecture.anchored:
            if image is None:
                return 0.5 + depth_to_space(self._unet(12, head_scale=0.1)(capture.planes, features))
            return 0.5 + self._unet(3, head_scale=0.1)(image - 0.5, features)

        fit = camera.CameraFit()
        moved, unmoved = fit(features, capture.cells), fit(jnp.zeros_like(features), capture.cells)
        guess, guess_at_start = (camera.develop(one, capture.planes) for one in (moved, unmoved))
        # What the generic camera misses of the real start render: its detail, noise and local tone.
        details = [space_to_depth(capture.start) - jnp.tile(guess_at_start, 4)]
        if image is not None:
            details.append(space_to_depth(image) - 0.5)
        toned = jnp.sqrt(jnp.clip(capture.planes * moved.gains[:, None, None], 0, 1) + 1e-3)
        seen = 2 * jnp.concatenate([toned - 0.5, guess - 0.5, guess_at_start - 0.5, *details], axis=-1)
        unet = self._unet(12 + 3 * len(details), conditioning="film", head_scale=1e-3)
        outputs = unet(nn.Dense(self.widths[0], dtype=self.dtype)(seen), moved.condition)
        offset, *gains = jnp.split(outputs, (12, 15)[: len(details)], axis=-1)
        # Per-pixel gains on real images carry their fine structure, which few channels could not.
        scaled = sum(jnp.tile(gain, 4) * detail for gain, detail in zip(gains, details, strict=True))
        return depth_to_space(jnp.tile(guess, 4) + details[0] + scaled + offset)


class ProxyNetwork(nn.Module):
    """From a capture of N windows and N x D points of `space` to N x H x W x 3 images in about 0..1."""

    architecture: Architecture
    space: Space
    dtype: Any = jnp.float32

    def setup(self) -> None:
        shape = self.architecture
        self.reconstruction = Generator(shape, shape.reconstruction, dtype=self.dtype)
        self.enhancement = Generator(shape, shape.enhancement, shape.pyramid, self.dtype)

    def stage_features(self, points: jax.Array, stage: str) -> jax.Array:
        features = encoding.features(self.space, points)
        # Real pipelines interleave the stages, so the compact second stage is told of the first's settings too.
        if not self.architecture.enhancement or (self.architecture.anchored and stage == "enhancement"):
            return features
        return features[..., encoding.stage_mask(self.space, stage)[encoding.feature_parameters(self.space)]]

    def reconstruct(self, capture: Capture, points: jax.Array) -> jax.Array:
        return self.reconstruction(capture, self.stage_features(points, "reconstruction"))

    def enhance(self, capture: Capture, points: jax.Array, image: jax.Array) -> jax.Array:
        if not self.architecture.enhancement:
            return image
        return self.enhancement(capture, self.stage_features(points, "enhancement"), image)

    def __call__(self, capture: Capture, points: jax.Array) -> jax.Array:
        return self.enhance(capture, points, self.reconstruct(capture, points))


@functools.partial(jax.jit, static_argnums=0)
def predict(network: ProxyNetwork, weights: Weights, capture: Capture, point: jax.Array) -> jax.Array:
    """Every window of `capture` at one point."""
    return network.bind({"params": weights})(capture, point[None].repeat(len(capture.start), axis=0))


def blank_inputs(space: Space, size: int) -> tuple[Capture, np.ndarray]:
    """One black window of `size` pixels, and the start settings."""
    planes, start = np.zeros((size // 2, size // 2, 4), np.float32), np.zeros((size, size, 3), np.uint8)
    return views.make(planes, start, None, count=1, size=(size, size)).capture, np.asarray(
        space.start_point, np.float32
    )[None]


@functools.partial(jax.jit, static_argnums=0)
def _initialise(network: ProxyNetwork, seed: int) -> Weights:
    # The "rbg" generator compiles many times faster than the default one.
    return network.init(jax.random.key(seed, impl="rbg"), *blank_inputs(network.space, 32))["params"]


def initial_weights(network: ProxyNetwork, seed: int) -> Weights:
    return jax.device_get(_initialise(network, seed))


def count_weights(weights: Weights) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(weights))


def count_flops(network: ProxyNetwork, size: int = 512) -> float:
    """The multiplications and additions of its convolutions and dense layers, on `size` x `size` pixels."""
    counts: list[int] = []

    # XLA's own count would include the zeros with which convolutions are padded for speed.
    def count(call: Callable, arguments: tuple, options: dict, context: nn.module.InterceptorContext) -> Any:
        outputs = call(*arguments, **options)
        if isinstance(context.module, nn.Conv | nn.Dense) and context.method_name == "__call__":
            kernel: jax.Array = context.module.get_variable("params", "kernel")
            counts.append(2 * outputs.size * kernel.size // kernel.shape[-1])
        return outputs

    weights = jax.eval_shape(functools.partial(_initialise, network), 0)
    with nn.intercept_methods(count):
        jax.eval_shape(network.apply, {"params": weights}, *blank_inputs(network.space, size))
    return float(sum(counts))
