"""The two ISPs that read Infinite-ISP's configuration: the built-in one, and the user's checkout."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import yamlfile
from reen_jax.errors import InputError
from reen_jax.isp import infinite_config, paper_space, workers
from reen_jax.isp.description import BuiltinDescription, InfiniteDescription
from reen_jax.isp.infinite_config import SITES, Config
from reen_jax.isp.parameter import ParameterSpec
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import Params, Space
from reen_jax.raw import Frame

# Raise it with any change to the built-in ISP or the default configuration that moves a pixel by more than
# float32 rounding can, so that no stored render is taken for a new one.
_BEHAVIOUR = 1


class _ConfiguredIsp(Isp):
    description: BuiltinDescription
    bytes_per_value = 1

    def __init__(self, description: BuiltinDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        self._config_path = self.locate(description.config) if description.config else None
        listed = description.parameters.items()
        self._given_starts = {name: spec.default for name, spec in listed if spec.default is not None}
        self._user_config = yamlfile.read(self._config_path) if self._config_path else None
        if self._user_config:
            infinite_config.check(self._user_config, self._config_path)

    @property
    def reconstruction(self) -> Params:
        return self.description.reconstruction or dict(infinite_config.ENHANCEMENT_OFF)

    def _start_config(self, frame: Frame) -> Config:
        config = self._user_config or infinite_config.default(frame)
        values = dict(paper_space.ALL_ON) if self.description.space == "paper" else {}
        return infinite_config.with_values(config, values | self._given_starts)

    def config(self, frame: Frame, params: Params) -> Config:
        """The whole configuration that renders `frame` with `params`."""
        config = infinite_config.with_values(self._start_config(frame), params)
        config["sensor_info"].update(infinite_config.sensor_info(frame))
        return config

    def check(self, frame: Frame) -> None:
        super().check(frame)
        depth = self._user_config["sensor_info"]["bit_depth"] if self._user_config else frame.bit_depth
        if depth != frame.bit_depth:
            raise InputError(
                f"{self._config_path}: its levels are for {depth} bits, but {frame.path or 'the frame'} has "
                f"{frame.bit_depth}; correct sensor_info.bit_depth and the black levels."
            )

    def check_alike(self, first: Frame, other: Frame) -> None:
        if self._user_config is None and (
            other.bit_depth != first.bit_depth or (other.white_balance is None) != (first.white_balance is None)
        ):
            raise InputError(
                f"{other.path or 'a frame'} and {first.path or 'another'} differ in bit depth or in having a white "
                "balance, so one configuration cannot serve both; tune each sensor by itself."
            )

    def complete(self, frame: Frame, params: Mapping[str, Any]) -> Params:
        """Any setting of the configuration may be named, not only those that are tuned."""
        self.check(frame)
        start = self._start_config(frame)
        typed = {name: infinite_config.like(infinite_config.get(start, name), value) for name, value in params.items()}
        infinite_config.check(self.config(frame, typed), "settings")
        return typed

    def _specs(self, frame: Frame) -> dict[str, ParameterSpec]:
        config, listed = self._start_config(frame), self.description.parameters
        table = paper_space.specs(config, self.description.space or "default")
        names = {**table, **listed} if self.description.space or not listed else listed
        specs = {}
        for name in names:
            entry = {"default": infinite_config.get(config, name)} | table.get(name, {})
            # Links to parameters that the user left out go with them.
            entry["needs"] = {other: value for other, value in entry.get("needs", {}).items() if other in names}
            if isinstance(entry.get("max"), str) and entry["max"] not in names:
                entry["max"] = infinite_config.get(config, entry["max"])
            given = listed[name].model_dump(exclude_unset=True) if name in listed else {}
            specs[name] = yamlfile.validate(ParameterSpec, entry | given, name)
        return specs

    def space(self, frame: Frame) -> Space:
        self.check(frame)
        space = super().space(frame)
        # Every rule of `infinite_config.check` is at its tightest at an end of the ranges.
        offsets = np.isin(space.names, [f"black_level_correction.{site}_offset" for site in SITES])
        switches = np.array([p.choices == (False, True) for p in space.parameters], bool)
        for corner in (offsets | switches, ~offsets):
            config = self.config(frame, space.decode(corner.astype(float)))
            self._check_config(config, f"{self.source}: at an end of the parameters' ranges")
        return space

    def _check_config(self, config: Config, source: object) -> None:
        infinite_config.check(config, source)

    def export(self, frame: Frame, params: Params) -> tuple[str, bytes, bytes]:
        before = (
            self._config_path.read_bytes()
            if self._config_path
            else yamlfile.dump(infinite_config.default(frame)).encode()
        )
        return (".yml", before, yamlfile.edit(before, infinite_config.with_values(self._start_config(frame), params)))

    def _program(self) -> Iterable[Path]:
        return [self._config_path] if self._config_path else []

    def _version(self) -> Any:
        return _BEHAVIOUR, self._given_starts


class BuiltinIsp(_ConfiguredIsp):
    in_process = True

    def __init__(self, description: BuiltinDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        if self._user_config:
            self._check_config(self._user_config, self._config_path)

    def _check_config(self, config: Config, source: object) -> None:
        super()._check_config(config, source)
        infinite_config.check_supported(config, source)

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        from reen_jax.isp import builtin

        return builtin.render(frame.mosaic, self.config(frame, params))


class InfiniteIsp(_ConfiguredIsp):
    def __init__(self, description: InfiniteDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        self._checkout = self.locate(description.path)
        if not (self._checkout / "infinite_isp.py").is_file():
            raise InputError(f"{source}: {self._checkout} has no infinite_isp.py; point `path` at the checkout's top.")

    def check(self, frame: Frame) -> None:
        super().check(frame)
        if frame.bit_depth not in (8, 10, 12, 14):
            raise InputError(
                f"{frame.path or 'frame'}: Infinite-ISP takes 8, 10, 12 or 14 bits, not {frame.bit_depth}; "
                "use `kind: builtin`."
            )

    def _program(self) -> Iterable[Path]:
        return [
            *super()._program(),
            *sorted(self._checkout.glob("*.py")),
            self._checkout / "modules",
            self._checkout / "util",
        ]

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        arguments = {"checkout": str(self._checkout), "config": self.config(frame, params)}
        return workers.render("infinite", frame, arguments, self.description.timeout)
