"""The parameter space: settings by name on one side, points of the unit cube on the other."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from reen_jax.errors import InputError, unknown
from reen_jax.isp.parameter import Parameter, ParameterSpec, Value, resolve

Params = dict[str, Value]

MAX_PARAMETERS = 1000
# The deviation, in unit coordinates, of settings that are drawn about the start.
SPREAD = 0.15


@dataclasses.dataclass(frozen=True)
class Space:
    """The parameters that are searched, in the order of a point's coordinates, and the locked ones."""

    parameters: tuple[Parameter, ...]
    locked: tuple[tuple[str, Value], ...] = ()

    def __len__(self) -> int:
        return len(self.parameters)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def start(self) -> Params:
        """Every setting, locked ones too, as the user has it."""
        return {parameter.name: parameter.default for parameter in self.parameters} | dict(self.locked)

    @functools.cached_property
    def start_point(self) -> np.ndarray:
        return self.encode({})

    def complete(self, params: Mapping[str, Any]) -> Params:
        """`params`, checked, over the start settings."""
        complete, by_name = self.start, dict(zip(self.names, self.parameters, strict=True))
        for name, value in params.items():
            if name not in complete:
                raise InputError(unknown("parameter", name, complete))
            complete[name] = by_name[name].parse(value) if name in by_name else value
        return complete

    def encode(self, params: Mapping[str, Any]) -> np.ndarray:
        """The point in 0..1 of settings that may name only some parameters."""
        complete = self.complete(params)
        return np.array([parameter.to_unit(complete[parameter.name]) for parameter in self.parameters])

    def decode(self, point: np.ndarray) -> Params:
        """The valid settings nearest to `point`.

        A parameter keeps its exact start value if it has not moved, or if it is switched off.
        """
        params = self.start
        for parameter, unit, start in zip(self.parameters, point, self.start_point, strict=True):
            if abs(unit - start) > 1e-6:
                params[parameter.name] = parameter.round(parameter.number_at(float(unit)))
        rounded = dict(params)
        for parameter in self.parameters:
            if any(rounded[name] != value for name, value in parameter.needs):
                params[parameter.name] = parameter.default
        for parameter in self.parameters:
            low, high = _bounds_from_others(parameter, params)
            if not parameter.choices and not low <= float(params[parameter.name]) <= high:
                params[parameter.name] = parameter.round(float(params[parameter.name]), low, high)
        return params

    def snap(self, point: np.ndarray) -> np.ndarray:
        """The point of the settings that `point` decodes to."""
        return self.encode(self.decode(point))

    def lock(self, names: Collection[str]) -> "Space":
        """The same space with `names` held at their start values."""
        for name in names:
            if name not in self.start:
                raise InputError("lock: " + unknown("parameter", name, self.start))
        locked = tuple((p.name, p.default) for p in self.parameters if p.name in names)
        return Space(tuple(p for p in self.parameters if p.name not in names), self.locked + locked)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Space":
        parameters = tuple(
            Parameter(**fields | {"choices": tuple(fields["choices"]), "needs": tuple(map(tuple, fields["needs"]))})
            for fields in content["parameters"]
        )
        return cls(parameters, tuple(map(tuple, content["locked"])))


def _bounds_from_others(parameter: Parameter, params: Params) -> tuple[float, float]:
    low = float(params[parameter.at_least]) if parameter.at_least else -math.inf
    return low, float(params[parameter.at_most]) if parameter.at_most else math.inf


def _check_links(parameter: Parameter, by_name: Mapping[str, Parameter], start: Params) -> None:
    for name, value in parameter.needs:
        if name not in start:
            raise InputError(f"needs of {parameter.name}: " + unknown("parameter", name, start))
        if name in by_name and value not in by_name[name].choices:
            raise InputError(f"{parameter.name} needs {name} to be {value!r}, which is not one of its choices")
    if parameter.choices:
        return
    low, high = _bounds_from_others(parameter, start)
    if not low <= float(parameter.default) <= high:
        raise InputError(f"{parameter.name} starts at {parameter.default}, beyond the parameter that bounds it")
    below, above = (by_name.get(name) if name else None for name in (parameter.at_least, parameter.at_most))
    if (below and below.high > parameter.high) or (above and above.low < parameter.low):
        raise InputError(f"{parameter.name} can be left with no value by the parameter that bounds it; widen its range")


def build(specs: dict[str, ParameterSpec]) -> Space:
    """Checks a description's parameters against one another."""
    if len(specs) > MAX_PARAMETERS:
        raise InputError(f"{len(specs)} parameters are over the limit of {MAX_PARAMETERS}; list fewer")
    locked = {}
    for name, spec in specs.items():
        if spec.lock:
            if spec.default is None:
                raise InputError(f"{name} needs a default")
            locked[name] = spec.default
    by_name = {name: resolve(name, specs) for name in specs if name not in locked}
    space = Space(tuple(by_name.values()), tuple(locked.items()))
    for parameter in space.parameters:
        _check_links(parameter, by_name, space.start)
    return space
