"""Turns the keys that several jobs share into objects."""

import runpy
import shlex
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from reen_jax import data, yamlfile
from reen_jax.data import sample
from reen_jax.errors import InputError
from reen_jax.isp import Isp, function
from reen_jax.raw import Frame


def scenes(config: ConfigDict) -> list[data.Scene]:
    """The scenes of `config.scenes`, or else the built-in sample."""
    if config.scenes:
        return data.load_scenes(config.scenes)
    print(f"No scenes were given, so this runs on {sample.NAME}.")
    return (sample.across_iso if config.get("nodes") else sample.scenes)(config.sample_size)


def nodes(text: str) -> list[float] | str | None:
    """From `auto` or `100,400,1600`. Empty text asks for no table."""
    try:
        return [float(word) for word in text.replace(",", " ").replace(";", " ").split()] or None
    except ValueError:
        return text.strip().lower()


def command(config: ConfigDict) -> str:
    """The command line that gives `config`."""
    flags = (f"--config.{key}={value}" for key, value in config.items() if key != "job" and value != "")
    return shlex.join(["python", "-m", "reen_jax.main", f"--config=configs/{config.job}.py", *flags])


def _term(name: str) -> Any:
    if ":" not in name:
        return name
    path, attribute = function.locate_function(name, Path.cwd(), "objective")
    namespace = runpy.run_path(str(path))
    if attribute not in namespace:
        raise InputError(f"{path}: has no function {attribute}; check the objective's name.")
    return namespace[attribute]


def objective(text: str) -> Any:
    """From `ssim`, `loss.py:name` or `l1=1,ssim=0.2`. Empty text leaves the choice to the tuner."""
    weights = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        name, _, weight = entry.partition("=")
        try:
            number = float(weight or 1)
        except ValueError:
            raise InputError(f"objective: the weight in {entry!r} is not a number; write l1=1,ssim=0.2.") from None
        weights[_term(name.strip())] = number
    return weights or None


def settings(path: str, isp: Isp, frame: Frame) -> dict[str, Any]:
    """The checked settings in a YAML or JSON file: flat, nested by the dots of their names, or a `result.json`."""
    if not path:
        return {}
    content = yamlfile.read(Path(path))
    flat: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                add(f"{name}.{key}" if name else key, inner)
        elif name in flat:
            raise InputError(f"{path}: {name} is given twice; keep one.")
        else:
            flat[name] = value

    add("", content["params"] if "start_params" in content else content)
    try:
        complete = isp.complete(frame, flat)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {name: complete[name] for name in flat}
