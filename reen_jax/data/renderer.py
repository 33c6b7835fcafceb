"""Gets renders from the store, or else from the ISP through an executor."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reen_jax import files
from reen_jax.data.scenes import Scene
from reen_jax.data.store import RenderStore
from reen_jax.errors import InputError, RenderError
from reen_jax.isp import Isp, Params, workers
from reen_jax.isp.offline import AwaitingImages, OfflineIsp
from reen_jax.raw import Frame

# Frames are kept in memory, and rendered side by side in this process, up to this many pixels.
_CACHED_PIXELS = 200_000_000
_PARALLEL_PIXELS = 30_000_000


class Job(NamedTuple):
    scene: Scene
    params: Params
    attempt: int = 0


def _call(isp: Isp, frame: Frame, params: Params) -> tuple[np.ndarray | RenderError, float]:
    began = time.perf_counter()
    outcome: np.ndarray | RenderError
    try:
        outcome = isp.render(frame, params)
    except RenderError as error:
        outcome = error
    return outcome, time.perf_counter() - began


@contextlib.contextmanager
def _executor(width: int, cluster: str | None) -> Iterator[futures.Executor]:
    if not cluster:
        # Threads suffice: each one only waits, for a worker process or for XLA.
        pool = futures.ThreadPoolExecutor(width)
        try:
            yield pool
        finally:
            workers.stop_all()
            pool.shutdown(cancel_futures=True)
        return
    try:
        import distributed

        client = distributed.Client(cluster, set_as_default=False, timeout=10)
    except ImportError:
        raise InputError("cluster: Dask is not installed; install this package's `dask` extra.") from None
    except (OSError, ValueError):
        raise InputError(
            f"cluster: no Dask scheduler answers at {cluster}; start one, or leave `cluster` out."
        ) from None
    with client:
        yield client.get_executor(pure=False)


class Renderer:
    """Make one with `open_renderer`."""

    def __init__(self, isp: Isp, store: RenderStore, executor: futures.Executor, width: int, pixels: int) -> None:
        self.isp, self.store = isp, store
        self._executor, self._width = executor, width
        self._pixels = pixels
        self._fingerprint = isp.fingerprint()
        self._frame = functools.lru_cache(min(32, max(1, _CACHED_PIXELS // pixels)))(lambda scene: scene.frame())

    def key(self, job: Job) -> str:
        params = {name: float(value) if isinstance(value, int) else value for name, value in job.params.items()}
        return files.digest([self._fingerprint, job.scene.digest, params, job.attempt])

    def disk_bytes(self, renders: int) -> int:
        """An estimate of what that many renders take in the store."""
        stored = next(self.store.folder.glob("*.npy"), None)
        depth = np.load(stored, mmap_mode="r").itemsize if stored else self.isp.bytes_per_value
        return int(max(renders, 0) * (3 * depth * self._pixels * self.isp.geometry.scale**2 + 8192))

    def require_disk(self, renders: int, remedy: str) -> None:
        files.require_disk(self.store.folder, self.disk_bytes(renders), remedy)

    def _keep(self, key: str, job: Job, outcome: np.ndarray | RenderError, seconds: float) -> None:
        self.store.put(key, outcome, {"scene": job.scene.name, "params": job.params, "seconds": round(seconds, 4)})

    def render(self, jobs: Mapping[str, Job], done: Callable[[], Any] = lambda: None) -> None:
        """Puts the outcome of every job, given by key, into the store, and calls `done` for each new one."""
        missing = {key: job for key, job in jobs.items() if key not in self.store}
        if isinstance(self.isp, OfflineIsp):
            return self._exchange(self.isp, missing, done) if missing else None
        running: dict[futures.Future, str] = {}

        def collect() -> None:
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                key = running.pop(future)
                self._keep(key, missing[key], *future.result())
                done()

        for key, job in missing.items():
            if len(running) == self._width:
                collect()
            running[self._executor.submit(_call, self.isp, self._frame(job.scene), job.params)] = key
        while running:
            collect()

    def _exchange(self, isp: OfflineIsp, jobs: Mapping[str, Job], done: Callable[[], Any]) -> None:
        """Writes the jobs out for the user, and takes their images in once all are there."""
        batches = self.store.folder.parent.resolve() / "jobs"
        earlier = files.entries(batches)
        stem_of = {key: key[:12] for key in jobs}
        first = next(iter(stem_of.values()))
        folder = next((f for f in earlier if (f / f"{first}.json").exists()), batches / f"batch-{len(earlier) + 1:02d}")
        if not (folder / "jobs.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            listing = []
            for key, job in jobs.items():
                frame = self._frame(job.scene)
                values = isp.write_job(frame, isp.complete(frame, job.params), folder / stem_of[key])
                paths = {
                    name: values[name] for name in ("raw", "frame", "params", "config", "output") if name in values
                }
                listing.append({"scene": job.scene.name} | paths)
            files.write_json(folder / "jobs.json", listing)
        present = {path.name.lower(): path for path in files.entries(folder)}
        returned = {
            key: present.get(isp.output_path(Path(stem)).name) or present.get(f"{stem}.failed")
            for key, stem in stem_of.items()
        }
        if waiting := sum(path is None for path in returned.values()):
            raise AwaitingImages(folder, waiting)
        for key, job in jobs.items():
            path = returned[key]
            assert path
            self._keep(key, job, self._take_in(isp, path, job), 0.0)
            done()

    def _take_in(self, isp: OfflineIsp, path: Path, job: Job) -> np.ndarray | RenderError:
        if path.suffix.lower() == ".failed":
            return RenderError("it was marked as failed", path.read_text(errors="replace"))
        size = self._frame(job.scene).mosaic.shape
        try:
            image = isp.read_output(path, size)
            isp.check_output(image, size)
        except RenderError as error:
            # The user can still mend a bad copy, so it is not counted as the ISP's failure.
            raise InputError(f"{path}: {error}; replace it, or rename it to {path.stem}.failed.") from None
        return image


@contextlib.contextmanager
def open_renderer(isp: Isp, store: Path, pixels: int, cluster: str | None = None) -> Iterator[Renderer]:
    """A renderer for frames of at most `pixels`; no worker outlives it. `cluster` is a Dask scheduler's address."""
    width = isp.workers
    if isp.in_process and not cluster:
        width = min(width, max(1, _PARALLEL_PIXELS // pixels))
    # Idle workers may hold the code of an ISP that has since been edited.
    workers.stop_all()
    with _executor(width, cluster) as executor:
        yield Renderer(isp, RenderStore(store), executor, width, pixels)
