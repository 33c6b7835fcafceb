"""The integer arithmetic and neighbourhoods that the modules share. Codes are held in float32."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def cut(values: jax.Array, top: ArrayLike) -> jax.Array:
    """Clips to 0..top and drops the fraction."""
    return jnp.floor(jnp.clip(values, 0, top))


def round_half_away(values: jax.Array) -> jax.Array:
    return jnp.trunc(values + jnp.where(values < 0, -0.5, 0.5))


def divide(numerator: jax.Array, denominator: ArrayLike) -> jax.Array:
    """A correctly rounded quotient.

    XLA turns division by a scalar into multiplication by its reciprocal. That is an ulp off often
    enough to change a whole code once the fraction is dropped; one Newton step mends it.
    """
    estimate = numerator / denominator
    return estimate + (numerator - estimate * denominator) / denominator


def stored(values: jax.Array) -> jax.Array:
    """Makes XLA compute `values` once, where it would otherwise redo it for every tap that reads it."""
    # The CPU compiler fuses through optimization barriers, but never across a branch.
    return jax.lax.cond(values.ravel()[0] == values.ravel()[0], lambda v: v, jnp.zeros_like, values)
