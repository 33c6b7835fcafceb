"""The project's one U-Net."""

import itertools
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp


def space_to_depth(image: jax.Array) -> jax.Array:
    """N x H x W x C to N x H/2 x W/2 x 4C."""
    count, height, width, channels = image.shape
    cells = image.reshape(count, height // 2, 2, width // 2, 2 * channels)
    return cells.transpose(0, 1, 3, 2, 4).reshape(count, height // 2, width // 2, 4 * channels)


def depth_to_space(features: jax.Array) -> jax.Array:
    """Pixel shuffle, the inverse of `space_to_depth`."""
    count, height, width, channels = features.shape
    cells = features.reshape(count, height, width, 2, channels // 2)
    return cells.transpose(0, 1, 3, 2, 4).reshape(count, 2 * height, 2 * width, channels // 4)


def max_pool(features: jax.Array, window: int = 2) -> jax.Array:
    """Max pooling by reshaping, whose gradient is much faster on a CPU than `reduce_window`'s.

    A window that overhangs the map takes what there is of it.
    """
    count, height, width, channels = features.shape
    tall, wide = min(window, height), min(window, width)
    padded = jnp.pad(features, [(0, 0), (0, -height % tall), (0, -width % wide), (0, 0)], constant_values=-jnp.inf)
    return padded.reshape(count, -1, tall, padded.shape[2] // wide, wide, channels).max(axis=(2, 4))


def with_planes(features: jax.Array, values: jax.Array) -> jax.Array:
    """Appends N x F `values` to N x H x W x C `features` as constant planes."""
    planes = jnp.broadcast_to(values[:, None, None].astype(features.dtype), (*features.shape[:3], values.shape[-1]))
    return jnp.concatenate([features, planes], axis=-1)


def _pyramid(features: jax.Array, windows: tuple[int, ...]) -> jax.Array:
    pooled = (jax.image.resize(max_pool(features, window), features.shape, "bilinear") for window in windows)
    return jnp.concatenate([features, *pooled], axis=-1)


def aligned_convolution(features: jax.Array, kernel: jax.Array, *arguments: Any, **options: Any) -> jax.Array:
    """Pads the input's channels with zeros to a multiple of 4, without which XLA's CPU convolution is far slower."""
    if spare := -features.shape[-1] % 4:
        features = jnp.pad(features, [(0, 0), (0, 0), (0, 0), (0, spare)])
        kernel = jnp.pad(kernel, [(0, 0), (0, 0), (0, spare), (0, 0)])
    return jax.lax.conv_general_dilated(features, kernel, *arguments, **options)


class Film(nn.Module):
    """Scales and shifts each channel by a function of an N x F condition; the identity at first."""

    @nn.compact
    def __call__(self, features: jax.Array, condition: jax.Array) -> jax.Array:
        terms = nn.Dense(2 * features.shape[-1], kernel_init=nn.initializers.zeros)(condition).astype(features.dtype)
        scale, shift = jnp.split(jnp.expand_dims(terms, tuple(range(1, features.ndim - 1))), 2, axis=-1)
        return features * (1 + scale) + shift


class Modulation(nn.Module):
    """`h + strength * (depthwise(h) + bias)`, with filters of `size` x `size`; the identity at first."""

    size: int

    @nn.compact
    def __call__(self, features: jax.Array, strength: Any) -> jax.Array:
        _, height, width, channels = features.shape
        kernel = self.param("kernel", nn.initializers.zeros, (self.size, self.size, channels))
        change = self.param("bias", nn.initializers.zeros, (channels,))
        # Shifted products: XLA's CPU convolution is very slow with one group per channel.
        padded = jnp.pad(features, [(0, 0), *[(self.size // 2, self.size // 2)] * 2, (0, 0)])
        for row, column in itertools.product(range(self.size), repeat=2):
            change = change + kernel[row, column] * padded[:, row : row + height, column : column + width]
        return features + (strength * change).astype(features.dtype)


class UNet(nn.Module):
    """Maps N x H x W x C to N x H x W x `outputs`, for any H and W.

    Attributes:
        widths: Channels at each level; each level after the first has half the size.
        encoder_kernels, decoder_kernels: The sizes of the convolutions of one level.
        conditioning: How the condition enters: as planes before each encoder convolution (the ReEn-GAN
            paper), or by scaling and shifting the result of every convolution.
        pyramid: The windows of pyramid pooling at the last level; empty for none.
        modulation: The filter size of a `Modulation` after every convolution; 0 for none.
        use_bias: Without biases, scaling the input scales the output alike.
        head_scale: The variance of the last layer's first weights, relative to the usual.
    """

    widths: tuple[int, ...]
    outputs: int
    encoder_kernels: tuple[int, ...] = (3, 3)
    decoder_kernels: tuple[int, ...] = (3, 3)
    conditioning: Literal["planes", "film"] = "planes"
    pyramid: tuple[int, ...] = ()
    modulation: int = 0
    use_bias: bool = True
    head_scale: float = 1.0
    dtype: Any = jnp.float32

    def _convolve(self, features: jax.Array, width: int, kernel: int, scale: float = 2.0) -> jax.Array:
        init = nn.initializers.variance_scaling(scale, "fan_in", "uniform")
        if kernel == 1:
            return nn.Dense(width, self.use_bias, kernel_init=init, dtype=self.dtype)(features)
        return nn.Conv(
            width,
            (kernel, kernel),
            use_bias=self.use_bias,
            kernel_init=init,
            dtype=self.dtype,
            conv_general_dilated=aligned_convolution,
        )(features)

    def _upsample(self, features: jax.Array, width: int, level: int) -> jax.Array:
        """A 2 x 2 transposed convolution of stride 2, as the matrix product and shuffle that it is."""
        bias = self.param(f"up_bias_{level}", nn.initializers.zeros, (width,)) if self.use_bias else jnp.zeros(())
        init = nn.initializers.lecun_uniform()
        spread = nn.Dense(4 * width, use_bias=False, kernel_init=init, dtype=self.dtype, name=f"up_{level}")(features)
        return depth_to_space(spread) + bias.astype(self.dtype)

    @nn.compact
    def __call__(self, features: jax.Array, condition: jax.Array | None = None, strength: Any = 0.0) -> jax.Array:
        def modulated(features: jax.Array) -> jax.Array:
            return Modulation(self.modulation)(features, strength) if self.modulation else features

        def block(features: jax.Array, width: int, kernels: tuple[int, ...], is_encoder: bool) -> jax.Array:
            for kernel in kernels:
                if condition is not None and self.conditioning == "planes" and is_encoder:
                    features = with_planes(features, condition)
                features = modulated(self._convolve(features, width, kernel))
                if condition is not None and self.conditioning == "film":
                    features = Film()(features, condition)
                features = nn.leaky_relu(features, 0.2)
            return features

        height, width = features.shape[1:3]
        multiple = 2 ** (len(self.widths) - 1)
        features = jnp.pad(features, [(0, 0), (0, -height % multiple), (0, -width % multiple), (0, 0)], "edge")
        skips: list[jax.Array] = []
        for channels in self.widths:
            skips.append(block(max_pool(skips[-1]) if skips else features, channels, self.encoder_kernels, True))
        features = _pyramid(skips.pop(), self.pyramid)
        for level, skip in reversed(list(enumerate(skips))):
            joined = jnp.concatenate([self._upsample(features, skip.shape[-1], level), skip], axis=-1)
            features = block(joined, skip.shape[-1], self.decoder_kernels, False)
        return modulated(self._convolve(features, self.outputs, 1, self.head_scale))[:, :height, :width].astype(
            jnp.float32
        )
