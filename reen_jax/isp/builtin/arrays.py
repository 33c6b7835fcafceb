"""The integer arithmetic and neighbourhoods that the modules share. Codes are held in float32."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

# XLA keeps to 256-bit vectors unless told otherwise. A CPU without wider ones ignores the wish.
compiled = functools.partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})

LOG2_E = 1 / math.log(2)
# (2 ** f - 1) / f on 0..1, highest power first.
_EXP2_TERMS = (
    (np.polynomial.Chebyshev.interpolate(lambda f: (2**f - 1) / f, 4, (0, 1)).convert(kind=np.polynomial.Polynomial))
    .coef[::-1]
    .tolist()
)


def total(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, terms)


def exp2(power: jax.Array) -> jax.Array:
    """`2 ** power` to 4e-7, relative, and exact at whole powers from -100 to 100.

    A filter that weighs its taps with XLA's own exponential is not vectorised, and takes ten times as long.
    """
    power = jnp.where(power > -100, power, -100)
    whole = jnp.floor(power)
    fraction = power - whole
    series = functools.reduce(lambda value, term: value * fraction + term, _EXP2_TERMS)
    # Adding 2 ** 23 moves a whole number into the low bits, which is cheaper than converting it.
    exponent = jax.lax.bitcast_convert_type(whole + (2.0**23 + 127), jnp.int32) << 23
    return (series * fraction + 1) * jax.lax.bitcast_convert_type(exponent, jnp.float32)


def cut(values: jax.Array, top: ArrayLike) -> jax.Array:
    """Clips to 0..top and drops the fraction."""
    return jnp.floor(jnp.clip(values, 0, top))


def round_half_away(values: jax.Array) -> jax.Array:
    return jnp.trunc(values + jnp.where(values < 0, -0.5, 0.5))


def divide(numerator: jax.Array, denominator: ArrayLike) -> jax.Array:
    """A correctly rounded quotient.

    Multiplying by the reciprocal, as XLA would do for a scalar in any case, is an ulp off often
    enough to change a whole code once the fraction is dropped; one Newton step mends it.
    """
    reciprocal = 1 / jnp.asarray(denominator)
    estimate = numerator * reciprocal
    return estimate + (numerator - estimate * denominator) * reciprocal


def stored(values: jax.Array) -> jax.Array:
    """Makes XLA compute `values` once, where it would otherwise redo it for every tap that reads it."""
    if jax.default_backend() != "cpu":
        # There a branch would wait for the host.
        return jax.lax.optimization_barrier(values)
    # The CPU compiler fuses through optimization barriers, but never across a branch.
    return jax.lax.cond(values.ravel()[0] == values.ravel()[0], lambda v: v, jnp.zeros_like, values)
