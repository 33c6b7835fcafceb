"""Points of a parameter space as the differentiable features that models are conditioned on."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.isp import Space


class _Columns(NamedTuple):
    """One entry per feature. A choice among three or more takes one feature for each value."""

    parameter: np.ndarray
    peak: np.ndarray
    slope: np.ndarray


@functools.cache
def _columns(space: Space) -> _Columns:
    rows: list[tuple[int, float, int]] = []
    for index, parameter in enumerate(space.parameters):
        gaps = len(parameter.choices) - 1
        rows += [(index, value / gaps, gaps) for value in range(gaps + 1)] if gaps > 1 else [(index, 0, 0)]
    parameters, peaks, slopes = np.array(rows).T
    return _Columns(parameters.astype(int), peaks.astype(np.float32), slopes.astype(np.float32))


def feature_parameters(space: Space) -> np.ndarray:
    """For each feature, the index of its parameter."""
    return _columns(space).parameter


def _bound_by_others(space: Space, points: jax.Array) -> jax.Array:
    knots = np.linspace(0, 1, 65)
    for index, parameter in enumerate(space.parameters):
        for name, limit in ((parameter.at_least, jnp.maximum), (parameter.at_most, jnp.minimum)):
            if name in space.names:
                other = space.names.index(name)
                table = np.array([parameter.to_unit(space.parameters[other].number_at(knot)) for knot in knots])
                points = points.at[..., index].set(
                    limit(points[..., index], jnp.interp(points[..., other], knots, table))
                )
    return points


def _hat(units: jax.Array, peak: np.ndarray | float, slope: np.ndarray | float) -> jax.Array:
    return jnp.maximum(1 - jnp.abs(units - peak) * slope, 0)


@functools.partial(jax.jit, static_argnums=0)
def features(space: Space, points: jax.Array) -> jax.Array:
    """... x D points in 0..1 to ... x F features in -1..1, which are 0 at the start settings.

    As in `Space.decode`, a parameter stops at the one that bounds it and rests while it is switched off.
    """
    columns = _columns(space)

    def expand(units: jax.Array) -> jax.Array:
        units = units[..., columns.parameter]
        return jnp.where(columns.slope > 0, _hat(units, columns.peak, columns.slope), units)

    moved = expand(_bound_by_others(space, points)) - expand(jnp.asarray(space.start_point, points.dtype))
    for name, value in dict.fromkeys(need for parameter in space.parameters for need in parameter.needs):
        if name in space.names:
            index = space.names.index(name)
            switch = space.parameters[index]
            is_on = _hat(points[..., index, None], switch.to_unit(value), len(switch.choices) - 1)
            gated = np.array([(name, value) in parameter.needs for parameter in space.parameters])[columns.parameter]
            moved *= jnp.where(gated, is_on, 1)
    return moved


def stage_mask(space: Space, stage: str) -> np.ndarray:
    """Which parameters belong to `stage`. One with no stage of its own belongs to both."""
    return np.array([parameter.stage in (stage, None) for parameter in space.parameters])
