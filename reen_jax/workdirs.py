"""A workdir holds one run: the same inputs resume it, and other inputs are refused."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from reen_jax import files
from reen_jax.errors import InputError

VERSION = 1


def locate(workdir: files.PathLike | None, identity: Mapping[str, Any]) -> Path:
    return Path(workdir) if workdir else Path("runs") / f"{identity['job']}-{files.digest(identity)[:8]}"


def _holds_work(folder: Path) -> bool:
    """A run that ended before its first render, say on a broken ISP, leaves nothing worth keeping apart."""
    others = [path for path in files.entries(folder) if path.name not in ("run.json", "renders")]
    return bool(others) or any((folder / "renders").glob("*.json"))


@contextlib.contextmanager
def claim(workdir: files.PathLike | None, identity: Mapping[str, Any]) -> Iterator[Path]:
    """Holds a folder for the run whose inputs are `identity`, which has a "job".

    With no `workdir`, the folder is under `runs/` and named after the inputs.
    """
    folder = locate(workdir, identity)
    if folder.is_file():
        raise InputError(f"{folder}: is a file; give a folder as the workdir.")
    marker, wanted = folder / "run.json", json.loads(json.dumps(identity))
    if not marker.exists() and files.entries(folder):
        raise InputError(f"{folder}: holds files that are not a run of ours; give a new or empty workdir.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is running there; wait for it, or give another workdir.") from None
    try:
        if marker.exists():
            stored = json.loads(marker.read_bytes())
            files.require_version(marker, stored.get("version"), VERSION)
            changed = sorted(
                key for key in {*wanted, *stored["inputs"]} if wanted.get(key) != stored["inputs"].get(key)
            )
            if changed and _holds_work(folder):
                raise InputError(
                    f"{folder}: holds a different run (changed: {', '.join(changed)}); give a new workdir."
                )
        files.write_json(marker, {"version": VERSION, "inputs": wanted})
        for partial in folder.rglob(".*.partial"):
            partial.unlink()
        yield folder
    finally:
        lock.release()
