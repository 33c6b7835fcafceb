"""A generic camera with learned coefficients: the compact proxy's guess at colour and tone.

Gains, white balance, a matrix, a curve and another matrix are what most ISPs do to colour, and
what a small convolutional network is slowest to learn. Nothing here is taken from any one ISP.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.models.unet import Film

_WIDTH = 64
_CELL_WIDTH = 16
_KNOTS = np.array([0, 0.15, 0.3, 0.45, 0.6, 0.8], np.float32)
_DARK = 1e-3


class Camera(NamedTuple):
    """The coefficients for each of N windows, and a vector that sums up their settings and frame."""

    gains: jax.Array  # N x 4
    balance: jax.Array  # N x 3
    matrix: jax.Array  # N x 3 x 3
    curve: jax.Array  # N x knots
    styling: jax.Array  # N x 3 x 3
    condition: jax.Array


def _limit(values: jax.Array) -> jax.Array:
    """Clips to 0..1, but leaves a little slope above, so that a clipped value can be learnt back."""
    return jnp.clip(values, 0, 1) + 0.02 * jnp.maximum(values - 1, 0)


def _to_rgb(planes: jax.Array) -> jax.Array:
    return jnp.stack([planes[..., 0], (planes[..., 1] + planes[..., 2]) / 2, planes[..., 3]], axis=-1)


class CameraFit(nn.Module):
    """From N x F features of the settings and N x C x 7 cells of the whole frame to a `Camera`."""

    @nn.compact
    def __call__(self, features: jax.Array, cells: jax.Array) -> Camera:
        def linear(inputs: jax.Array, width: int) -> jax.Array:
            return nn.Dense(width, kernel_init=nn.initializers.zeros)(inputs)

        features = 3 * features
        hidden = nn.gelu(nn.Dense(_WIDTH)(features))
        # Most settings act on their own, so the direct path is made the quickest to learn.
        settings = jnp.concatenate([features, 0.2 * hidden], axis=-1)
        gains = jnp.exp(jnp.clip(3 * linear(features, 4) + linear(settings, 4), -6, 6))
        lit = _to_rgb(_limit(cells[..., :4] * gains[:, None]))
        seen = jnp.concatenate([2 * jnp.sqrt(lit + _DARK) - 1, 2 * cells[..., 4:] - 1], axis=-1)
        for _ in range(2):
            seen = nn.leaky_relu(Film()(nn.Dense(_CELL_WIDTH)(seen), settings), 0.2)
        # A softmax ignores a bias, whose gradient would be rounding noise for Adam to amplify.
        attention = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)(seen)
        light = jnp.log((jax.nn.softmax(4 * attention, axis=1) * lit).sum(axis=1) + _DARK)
        cast = light[:, 1:2] - light
        summary = jnp.concatenate([hidden, 2 * seen.mean(axis=1), cast], axis=-1)
        condition = jnp.concatenate([features, nn.gelu(nn.Dense(_WIDTH)(nn.gelu(nn.Dense(_WIDTH)(summary))))], axis=-1)
        # How much of a colour cast is removed may depend on its sign, and on whether 3A is on at all.
        raised, lowered = jnp.split(linear(settings, 2), 2, axis=-1)
        balance = (0.5 + raised) * nn.relu(cast) - lowered * nn.relu(-cast) + linear(0.1 * condition, 3)
        matrix, styling = (jnp.eye(3) + linear(0.3 * settings, 9).reshape(-1, 3, 3) for _ in range(2))
        curve = linear(0.3 * settings, len(_KNOTS))
        return Camera(gains, jnp.exp(jnp.clip(balance, -4, 4)), matrix, curve, styling, condition)


def develop(camera: Camera, planes: jax.Array) -> jax.Array:
    """N x H x W x 4 linear planes to N x H x W x 3 in about 0..1."""

    def mix(channels: list[jax.Array], matrix: jax.Array) -> list[jax.Array]:
        return [_limit(sum(matrix[:, row, c, None, None] * channels[c] for c in range(3))) for row in range(3)]  # type: ignore[arg-type]

    def curve(linear: jax.Array) -> jax.Array:
        root = jnp.sqrt(linear + _DARK)
        return root + sum(camera.curve[:, k, None, None] * nn.relu(root - knot) for k, knot in enumerate(_KNOTS))

    red, green, other_green, blue = (_limit(planes[..., c] * camera.gains[:, c, None, None]) for c in range(4))
    balanced = [
        _limit(channel * camera.balance[:, c, None, None])
        for c, channel in enumerate((red, (green + other_green) / 2, blue))
    ]
    return jnp.stack(mix([curve(channel) for channel in mix(balanced, camera.matrix)], camera.styling), axis=-1)
