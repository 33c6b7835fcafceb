"""The losses of ReEn-GAN (Eq. 7 and 8). Images are N x H x W x 3 in 0..1."""

import jax
import jax.numpy as jnp

from reen_jax import metrics
from reen_jax.models import vgg


def colour(image: jax.Array, wanted: jax.Array) -> jax.Array:
    """The squared error after a blur of deviation 3, as in Ignatov et al., "DSLR-quality photos" (2017)."""
    return jnp.mean(metrics.gaussian_blur(image - wanted, 21, 3.0) ** 2)


def perceptual(weights: vgg.VggWeights, image: jax.Array, wanted: jax.Array) -> jax.Array:
    """The sum over VGG's five blocks of the mean squared difference of features."""
    pairs = zip(vgg.features(weights, image), vgg.features(weights, wanted), strict=True)
    return jnp.asarray(sum(metrics.mse(*pair) for pair in pairs))


def generator(fake_logits: jax.Array) -> jax.Array:
    """The non-saturating form, which still has a gradient when the discriminator is winning."""
    return jnp.mean(jax.nn.softplus(-fake_logits))


def discriminator(real_logits: jax.Array, fake_logits: jax.Array) -> jax.Array:
    return jnp.mean(jax.nn.softplus(-real_logits)) + jnp.mean(jax.nn.softplus(fake_logits))
