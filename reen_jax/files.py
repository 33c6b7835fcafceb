"""Writes that survive a kill, digests of content, and folder listings."""

import contextlib
import hashlib
import json
import os
import shutil
import unicodedata
import uuid
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO, Any

from reen_jax.errors import InputError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Opens `path` for writing; it appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as stream:
        stream.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def require_version(path: Path, found: object, supported: int) -> None:
    """Refuses stored data in a format that this release does not know."""
    if found != supported:
        raise InputError(
            f"{path}: format version {found}, but this release reads version {supported}; upgrade reen_jax."
        )


def digest(content: Any) -> str:
    """A digest of JSON-like content that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def normal_name(name: str) -> str:
    """The form in which names are matched: macOS decomposes accents and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


def entries(folder: Path) -> list[Path]:
    """What `folder` holds, sorted, without hidden entries; empty if there is no such folder."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith(".")) if folder.is_dir() else []


def with_suffix(folder: Path, suffixes: Container[str]) -> list[Path]:
    """The files of `folder` whose lower-cased suffix is among `suffixes`."""
    return [path for path in entries(folder) if path.suffix.lower() in suffixes and path.is_file()]


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in whichever letter case it has on disk."""
    if (folder / name).exists():
        return folder / name
    wanted = normal_name(name)
    return next((path for path in entries(folder) if normal_name(path.name) == wanted), folder / name)


def require_disk(folder: Path, needed: int, remedy: str) -> None:
    """Refuses a job whose `needed` bytes do not fit on the disk of `folder`."""
    folder = folder.resolve()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise InputError(f"{folder}: the run needs {needed / 1e9:.2f} GB but {free / 1e9:.2f} GB is free; {remedy}.")
