"""One setting of an ISP, and its map to and from the unit interval."""

import contextlib
import dataclasses
import functools
import math
import numbers
from typing import Annotated, Any, Literal

import numpy as np

from reen_jax.errors import InputError, unknown
from reen_jax.yamlfile import ANY_CASE, Positive, Schema

Value = bool | int | float | str
Stage = Literal["reconstruction", "enhancement"]

# With more values than this, a parameter is searched as if it were continuous.
_MAX_LEVELS = 64
_DIGITS = 5


class ParameterSpec(Schema):
    """An entry of a description's `parameters`; see docs/isp.md."""

    default: Value | None = None
    min: float | str | None = None
    max: float | str | None = None
    type: Annotated[Literal["float", "int", "bool", "choice"], ANY_CASE] | None = None
    scale: Annotated[Literal["linear", "log"], ANY_CASE] = "linear"
    choices: tuple[Value, ...] | None = None
    step: Positive | None = None
    stage: Annotated[Stage, ANY_CASE] | None = None
    affects: Annotated[Literal["detail", "colour", "color"], ANY_CASE] | None = None
    needs: dict[str, Value] = {}  # noqa: RUF012 (pydantic copies defaults)
    lock: bool = False


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A checked parameter. A switch is a choice between false and true.

    Attributes:
        low, high: The range of a number, or of the index into `choices`.
        step: Values are multiples of it; None for a plain float.
        at_least, at_most: Names of parameters that bound this one further.
        needs: The values that switches and choices must have for this one to do anything.
        affects_colour: Whether it moves colour or tone, as opposed to noise and detail.
    """

    name: str
    default: Value
    low: float
    high: float
    log: bool = False
    step: float | None = None
    choices: tuple[Value, ...] = ()
    at_least: str | None = None
    at_most: str | None = None
    needs: tuple[tuple[str, Value], ...] = ()
    stage: Stage | None = None
    affects_colour: bool = False

    def _warp(self, number: Any) -> Any:
        # A log scale that starts at 0 is linear over roughly the first 30th of its range.
        return np.log(number + (self.high / 30 if self.low == 0 else 0)) if self.log else number

    @property
    def span(self) -> float:
        """The length of the range on the parameter's own scale."""
        return float(self._warp(self.high) - self._warp(self.low))

    def to_unit(self, value: Value) -> float:
        number = self.choices.index(value) if self.choices else min(max(float(value), self.low), self.high)
        low, high = self._warp(self.low), self._warp(self.high)
        return float((self._warp(number) - low) / (high - low))

    def number_at(self, unit: float) -> float:
        """The inverse of `to_unit`, before any rounding."""
        low, high = self._warp(self.low), self._warp(self.high)
        warped = low + min(max(unit, 0.0), 1.0) * (high - low)
        return float(np.exp(warped) - np.exp(low) + self.low if self.log else warped)

    def round(self, number: float, low: float = -math.inf, high: float = math.inf) -> Value:
        """The allowed value nearest to `number`, within the range and within `low`..`high`."""
        low, high = max(low, self.low), min(high, self.high)
        if self.step is None:
            # Few digits keep a config readable. What is exported is what was rendered.
            digits = _DIGITS + max(0, math.floor(math.log10(max(-self.low, self.high) / (self.high - self.low))))
            return min(max(float(f"{number:.{digits}g}"), low), high)
        count = min(
            max(round(number / self.step), math.ceil(low / self.step - 1e-9)), math.floor(high / self.step + 1e-9)
        )
        if self.choices:
            return self.choices[count]
        return count * self.step if isinstance(self.step, int) else float(f"{count * self.step:.15g}")

    @functools.cached_property
    def levels(self) -> np.ndarray | None:
        """The unit coordinates of every allowed value, or None if there are many."""
        if self.step is None or (not self.choices and self.high - self.low > _MAX_LEVELS * self.step):
            return None
        numbers = np.arange(self.low, self.high + self.step, self.step)
        return np.unique([self.to_unit(self.round(number)) for number in numbers])

    def parse(self, value: Any) -> Value:
        """`value` as this parameter's type. It may lie outside the range that is searched."""
        value = value.item() if isinstance(value, np.generic) else value
        if self.choices:
            by_text = {str(choice).lower(): choice for choice in self.choices}
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            if str(value).lower() not in by_text:
                raise InputError(unknown(f"value of {self.name}", value, map(str, self.choices)))
            return by_text[str(value).lower()]
        number = _number(value, self.name)
        if isinstance(self.step, int) and number != int(number):
            raise InputError(f"{self.name} must be a whole number, not {value!r}")
        return int(number) if isinstance(self.step, int) else number


def _number(value: Any, what: str) -> float:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a number such as 0.5 or 1e-3, not {value!r}")
    return value if isinstance(value, int) else float(value)


def _bound(name: str, side: str, specs: dict[str, ParameterSpec]) -> tuple[float, str | None]:
    """The widest value of a bound, and the parameter that it follows, if any."""
    bound = getattr(specs[name], side)
    if bound is None:
        raise InputError(f"{name} needs a {side}")
    if bound not in specs:
        if isinstance(bound, str) and any(letter.isalpha() for letter in bound.lower().replace("e", "")):
            raise InputError(f"{side} of {name}: " + unknown("parameter", bound, specs))
        return _number(bound, f"{side} of {name}"), None
    other = specs[bound]
    if other.min in specs or other.max in specs:
        raise InputError(f"{name} is bounded by {bound}, whose own min and max must then be numbers")
    return _number(other.default if other.lock else getattr(other, side), f"{side} of {bound}"), bound


def resolve(name: str, specs: dict[str, ParameterSpec]) -> Parameter:
    """Checks the entry called `name` among all of a description's."""
    spec = specs[name]
    if spec.default is None:
        raise InputError(f"{name} needs a default")
    common: dict[str, Any] = {
        "needs": tuple(spec.needs.items()),
        "stage": spec.stage,
        "affects_colour": spec.affects != "detail" if spec.affects else spec.stage == "enhancement",
    }
    if spec.choices is not None or spec.type in ("bool", "choice") or isinstance(spec.default, bool):
        is_switch = spec.choices is None and spec.type != "choice"
        choices = (False, True) if is_switch else tuple(dict.fromkeys(spec.choices or ()))
        if len(choices) < 2:
            raise InputError(f"{name} needs two or more choices; to fix it, set `lock: true`")
        parameter = Parameter(name, spec.default, 0, len(choices) - 1, step=1, choices=choices, **common)
        return dataclasses.replace(parameter, default=parameter.parse(spec.default))

    (low, at_least), (high, at_most) = _bound(name, "min", specs), _bound(name, "max", specs)
    if spec.type == "int" and spec.step and not spec.step.is_integer():
        raise InputError(f"{name} is an int, so its step must be whole, not {spec.step}")
    step = int(spec.step or 1) if spec.type == "int" else spec.step
    if not low < high or (step and math.ceil(low / step) > math.floor(high / step)):
        raise InputError(f"{name} has no values between min {low:g} and max {high:g}; widen them or set `lock: true`")
    if spec.scale == "log" and low < 0:
        raise InputError(f"{name} has a log scale, so its min cannot be {low:g}; use `scale: linear`")
    parameter = Parameter(name, 0, low, high, spec.scale == "log", step, (), at_least, at_most, **common)
    default = parameter.parse(spec.default)
    if not low <= float(default) <= high:
        raise InputError(f"{name} starts at {default}, outside {low:g}..{high:g}; widen min and max")
    return dataclasses.replace(parameter, default=default)
