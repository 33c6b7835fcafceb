"""The adaptive low-light network: a RAW-to-sRGB U-Net whose modulation layers follow the exposure."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import colour
from reen_jax.models.architecture import LowLightArchitecture
from reen_jax.models.unet import UNet, depth_to_space

# Noise about a bright value is kept up to here, so that clipping does not darken its mean.
_CEILING = 2.0
_USUAL_ALPHA1 = 100.0


class Exposure(NamedTuple):
    """N dark frames and what is wanted of them.

    Attributes:
        planes: N x H x W x 4 of an RGGB mosaic, with black at 0 and white at 1.
        alpha1: N, the wanted exposure over the one taken.
        gains: N x 2, the white balance of red and blue.
        matrix: N x 3 x 3, balanced camera RGB to linear sRGB.
    """

    planes: Any
    alpha1: Any
    gains: Any
    matrix: Any


def _box_blur(cells: jax.Array) -> jax.Array:
    padded = jnp.pad(cells, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


class LowLightNetwork(nn.Module):
    """From an `Exposure` to N x 2H x 2W x 3 sRGB in about 0..1."""

    architecture: LowLightArchitecture
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, exposure: Exposure, alpha2: Any) -> jax.Array:
        shape, alpha1 = self.architecture, exposure.alpha1[:, None, None, None]
        options = {
            "modulation": shape.modulation,
            "use_bias": shape.biases or not shape.portable,
            "head_scale": 0.01,
            "dtype": self.dtype,
        }
        unet = UNet(shape.widths, 12, (3, 3), shape.decoder_kernels, name="unet", **options)
        if not shape.portable:
            return depth_to_space(unet(jnp.clip(exposure.planes * alpha1, 0, 1), strength=alpha2))
        balance = jnp.ones((len(alpha1), 4)).at[:, ::3].set(exposure.gains)[:, None, None]
        linear = jnp.minimum(jnp.minimum(exposure.planes * balance, 1) * alpha1, _CEILING)
        # Linear values: what the network learns at one brightness holds at every other.
        smooth = _box_blur(jnp.stack([linear[..., 0], (linear[..., 1] + linear[..., 2]) / 2, linear[..., 3]], axis=-1))
        detail = linear - jnp.concatenate([smooth[..., :2], smooth[..., 1:]], axis=-1)
        # Biases, such as the modulation's, act as thresholds on noise, so they must grow with the gain as it does.
        scale = alpha1 / _USUAL_ALPHA1
        change = scale * unet(jnp.concatenate([3 * detail, smooth], axis=-1) / scale, strength=alpha2)
        camera = jnp.tile(smooth, 4) + change
        # One matrix for the four pixels of a cell is a single product.
        matrices = jax.vmap(lambda matrix: jnp.kron(np.eye(4, dtype=np.float32), matrix.T))(exposure.matrix)
        return depth_to_space(colour.encode(jnp.einsum("nhwc,ncd->nhwd", camera, matrices, precision="highest")))


def reach(architecture: LowLightArchitecture) -> int:
    """How many cells away an input can change an output."""
    levels, extra = len(architecture.widths), architecture.modulation // 2
    encoder, decoder = 2 * (1 + extra), sum(kernel // 2 + extra for kernel in architecture.decoder_kernels)
    return encoder * (2**levels - 1) + (decoder + 1) * (2 ** (levels - 1) - 1) + extra + architecture.portable


def initial_weights(architecture: LowLightArchitecture, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The U-Net's base weights and its modulation weights, by layer."""
    blank = Exposure(*(np.ones((1, *shape), np.float32) for shape in ((16, 16, 4), (), (2,), (3, 3))))
    initialise = jax.jit(LowLightNetwork(architecture).init)
    layers = jax.device_get(initialise(jax.random.key(seed, impl="rbg"), blank, 0.0))["params"]["unet"]
    modulation = {name: layer for name, layer in layers.items() if name.startswith("Modulation")}
    return {name: layer for name, layer in layers.items() if name not in modulation}, modulation


def apply(network: LowLightNetwork, layers: dict[str, Any], exposure: Exposure, alpha2: Any) -> jax.Array:
    return network.bind({"params": {"unet": layers}})(exposure, alpha2)


compiled_apply = jax.jit(apply, static_argnums=0)
