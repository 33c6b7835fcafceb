"""Every finished ISP call on disk, under a key made from all that it depends on."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reen_jax import files
from reen_jax.errors import RenderError

VERSION = 1


class Failure(NamedTuple):
    message: str
    timed_out: bool
    log: Path


class RenderStore:
    """A folder of `<key>.json` records, each with a `<key>.npy` image or a `<key>.log`.

    The record is written last, so a call counts as finished only once all of it is on disk.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        marker = folder / "format"
        if not marker.exists():
            files.write_json(marker, {"version": VERSION})
        files.require_version(marker, json.loads(marker.read_bytes())["version"], VERSION)

    def _path(self, key: str, suffix: str) -> Path:
        return self.folder / f"{key}{suffix}"

    def keys(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.json")}

    def __contains__(self, key: str) -> bool:
        return self._path(key, ".json").exists()

    def record(self, key: str) -> dict[str, Any]:
        """What was asked (`scene`, `params`), the `seconds` that it took, and any `error`."""
        return json.loads(self._path(key, ".json").read_bytes())

    def image(self, key: str) -> np.ndarray:
        """Mapped from disk, so that reading a patch does not read the frame."""
        return np.load(self._path(key, ".npy"), mmap_mode="r")

    def get(self, key: str) -> np.ndarray | Failure:
        record = self.record(key)
        if "error" in record:
            return Failure(record["error"], record["timed_out"], self._path(key, ".log"))
        return self.image(key)

    def put(self, key: str, outcome: np.ndarray | RenderError, record: dict[str, Any]) -> None:
        if isinstance(outcome, RenderError):
            files.write_bytes(self._path(key, ".log"), outcome.log.encode())
            record = record | {"error": str(outcome), "timed_out": outcome.timed_out}
        else:
            with files.atomic(self._path(key, ".npy")) as stream:
                np.save(stream, outcome)
        files.write_json(self._path(key, ".json"), record)

    def forget(self, key: str) -> None:
        """Lets a failed call be made again. Its log stays."""
        self._path(key, ".json").unlink(missing_ok=True)
