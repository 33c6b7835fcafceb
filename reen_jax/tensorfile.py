"""A tree of arrays with a versioned header, in one safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from reen_jax import files
from reen_jax.errors import InputError


def write(path: Path, header: Mapping[str, Any], arrays: dict[str, Any]) -> None:
    # The writer scrambles arrays that are not contiguous.
    flat = {name: np.array(array, order="C") for name, array in traverse_util.flatten_dict(arrays, sep="/").items()}
    files.write_bytes(path, safetensors.numpy.save(flat, {"reen_jax": json.dumps(header)}))


def read(path: files.PathLike, name: str, version: int, what: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays of a file, or of the file `name` in a folder. Messages call it `what`."""
    path = Path(path) / name if Path(path).is_dir() else Path(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["reen_jax"])
    except (OSError, KeyError, safetensors.SafetensorError):
        header = {}
    # Only proxies go without a `kind`.
    if not header or header.get("kind", "proxy") != Path(name).stem:
        raise InputError(f"{path}: missing, or not {what}; give the workdir of a finished run.")
    files.require_version(path, header["version"], version)
    return header, traverse_util.unflatten_dict(safetensors.numpy.load_file(path), sep="/")
