"""The conditional discriminators of both stages."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from reen_jax.models.unet import aligned_convolution, space_to_depth, with_planes


class Discriminator(nn.Module):
    """Judges whether an image is what the ISP makes of `source` with these parameters.

    Attributes:
        widths: Channels of each 4 x 4 convolution of stride 2.
        is_global: One logit per image (the enhancement stage), instead of one per patch (reconstruction).
    """

    widths: tuple[int, ...]
    is_global: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, image: jax.Array, source: jax.Array, features: jax.Array) -> jax.Array:
        """N x H x W x 3 images, a source of the same or of half that size, and N x F features, to logits."""
        source = source if source.shape[1] < image.shape[1] else space_to_depth(source)
        hidden = with_planes(2 * jnp.concatenate([space_to_depth(image), source], axis=-1) - 1, features)
        for layer, width in enumerate(self.widths):
            # A shuffle and a 2 x 2 convolution are a strided 4 x 4 one, with a faster gradient on a CPU.
            if layer:
                hidden = space_to_depth(
                    jnp.pad(hidden, [(0, 0), *((0, side % 2) for side in hidden.shape[1:3]), (0, 0)])
                )
            hidden = nn.leaky_relu(
                nn.Conv(width, (2, 2), dtype=self.dtype, conv_general_dilated=aligned_convolution)(hidden), 0.2
            )
        if self.is_global:
            hidden = nn.leaky_relu(nn.Dense(self.widths[-1], dtype=self.dtype)(hidden.mean(axis=(1, 2))), 0.2)
        return nn.Dense(1, dtype=self.dtype)(hidden).astype(jnp.float32)
