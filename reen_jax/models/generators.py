"""The proxy network: a reconstruction and an enhancement generator, or one generator for both."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data import views
from reen_jax.data.views import Capture
from reen_jax.isp import Space
from reen_jax.models import encoding
from reen_jax.models.architecture import Architecture
from reen_jax.models.unet import Film, UNet, depth_to_space, space_to_depth

Weights = Any  # a tree of arrays

_CONDITION_WIDTH = 64
_CELL_WIDTH = 16


def _tone(planes: jax.Array, log_gains: jax.Array) -> jax.Array:
    """A gain, a clip and a square root: roughly what any ISP does to linear light. Centred on 0."""
    return 2 * jnp.sqrt(jnp.clip(planes * jnp.exp(jnp.clip(log_gains, -6, 6)), 0, 1) + 1e-3) - 1


class _Condition(nn.Module):
    """The parameters and the whole frame's statistics as one vector, and four gains for `_tone`."""

    @nn.compact
    def __call__(self, features: jax.Array, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = 3 * features
        settings = nn.gelu(nn.Dense(_CONDITION_WIDTH)(features))
        log_gains = nn.Dense(4, kernel_init=nn.initializers.zeros)(
            jnp.concatenate([features, settings], axis=-1)
        )
        seen = jnp.concatenate([_tone(cells[..., :4], log_gains[:, None]), 2 * cells[..., 4:] - 1], axis=-1)
        for _ in range(2):
            seen = nn.leaky_relu(Film()(nn.Dense(_CELL_WIDTH)(seen), settings), 0.2)
        hidden = nn.gelu(
            nn.Dense(_CONDITION_WIDTH)(jnp.concatenate([settings, 2 * seen.mean(axis=1)], axis=-1))
        )
        condition = jnp.concatenate([features, nn.gelu(nn.Dense(_CONDITION_WIDTH)(hidden))], axis=-1)
        return condition, log_gains + nn.Dense(4, kernel_init=nn.initializers.zeros)(condition)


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

        condition, log_gains = _Condition()(features, capture.cells)
        toned = _tone(capture.planes, log_gains[:, None, None])
        bases = [space_to_depth(base) for base in (capture.start, image) if base is not None]
        seen = jnp.concatenate([toned, *(2 * base - 1 for base in bases)], axis=-1)
        mixed = nn.Dense(self.widths[0], dtype=self.dtype)(seen)
        unet = self._unet(12 + 3 * len(bases), conditioning="film", head_scale=1e-3)
        offset, *gains = jnp.split(unet(mixed, condition), (12, 15)[: len(bases)], axis=-1)
        # Per-pixel gains on the real images carry their detail and noise, which few channels could not.
        scaled = sum(jnp.tile(gain, 4) * (base - 0.5) for gain, base in zip(gains, bases, strict=True))
        return depth_to_space(bases[0] + scaled + offset)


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
    return network.apply({"params": weights}, capture, point[None].repeat(len(capture.start), axis=0))


def blank_inputs(space: Space, size: int) -> tuple[Capture, np.ndarray]:
    """One black window of `size` pixels, and the start settings."""
    planes, start = np.zeros((size // 2, size // 2, 4), np.float32), np.zeros((size, size, 3), np.uint8)
    return views.make(planes, start, None, count=1, size=(size, size)).capture, np.float32(space.start_point)[
        None
    ]


@functools.partial(jax.jit, static_argnums=0)
def _initialise(network: ProxyNetwork, seed: int) -> Weights:
    # The "rbg" generator compiles many times faster than the default one.
    return network.init(jax.random.key(seed, impl="rbg"), *blank_inputs(network.space, 32))["params"]


def initial_weights(network: ProxyNetwork, seed: int) -> Weights:
    return jax.device_get(_initialise(network, seed))


def count_weights(weights: Weights) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(weights))


def count_flops(network: ProxyNetwork, size: int = 512) -> float:
    """Floating-point operations of one forward pass on `size` x `size` pixels, as XLA counts them."""
    weights = jax.eval_shape(functools.partial(_initialise, network), 0)
    lowered = jax.jit(network.apply).lower({"params": weights}, *blank_inputs(network.space, size))
    return float((lowered.cost_analysis() or lowered.compile().cost_analysis())["flops"])
