"""From a description to an ISP."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reen_jax import files, yamlfile
from reen_jax.errors import InputError, unknown
from reen_jax.isp import command, description, function, infinite, libraw, offline
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import MAX_PARAMETERS

_KINDS: dict[str, tuple[Any, type[description.Description]]] = {
    "builtin": (infinite.BuiltinIsp, description.BuiltinDescription),
    "infinite": (infinite.InfiniteIsp, description.InfiniteDescription),
    "command": (command.CommandIsp, description.CommandDescription),
    "python": (function.PythonIsp, description.PythonDescription),
    "libraw": (libraw.LibrawIsp, description.Description),
    "offline": (offline.OfflineIsp, description.OfflineDescription),
}


def from_mapping(content: Mapping[str, Any], folder: files.PathLike = ".", source: str = "ISP description") -> Isp:
    """The ISP that `content` describes. Its paths are relative to `folder`."""
    by_lower_case = {str(key).strip().lower(): value for key, value in content.items()}
    if "kind" not in by_lower_case:
        if "sensor_info" in content:
            raise InputError(
                f"{source}: this is an Infinite-ISP config; name it as `config` in a file with `kind: builtin`."
            )
        raise InputError(f"{source}: has no `kind`; add one of: {', '.join(_KINDS)}.")
    kind = str(by_lower_case["kind"]).strip().lower()
    if kind not in _KINDS:
        raise InputError(f"{source}: " + unknown("kind", kind, _KINDS))
    parameters = by_lower_case.get("parameters")
    if isinstance(parameters, Mapping) and len(parameters) > MAX_PARAMETERS:
        raise InputError(f"{source}: {len(parameters)} parameters are over the limit of {MAX_PARAMETERS}; list fewer.")
    isp_class, schema = _KINDS[kind]
    return isp_class(yamlfile.validate(schema, content, source), source, Path(folder).resolve())


def load(path: files.PathLike | None = None) -> Isp:
    """Reads an ISP description. With no path, gives the built-in ISP with its default configuration."""
    if not path:
        return from_mapping({"kind": "builtin"}, source="the built-in ISP")
    path = Path(path)
    return from_mapping(yamlfile.read(path), path.parent, str(path))


def from_function(
    render: function.RenderFunction, parameters: Mapping[str, Any], *, version: str | None = None, **keys: Any
) -> Isp:
    """Wraps `render(frame, params) -> H x W x 3` (uint8, uint16 or floats in 0..1) as an ISP.

    Args:
        render: Runs in this process, so no timeout can stop it.
        parameters: As in a description file.
        version: A name for what `render` computes; change it whenever that changes. Without one, no
            stored render is trusted once this object is gone, so a run cannot resume in another process.
        **keys: Other keys of a description, such as `output` or `workers`.
    """
    content = {"kind": "python", "parameters": parameters, **keys}
    checked = yamlfile.validate(description.Description, content, "the ISP function")
    return function.FunctionIsp(checked, render, version or uuid.uuid4().hex)
