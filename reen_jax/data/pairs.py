"""Training data for the proxy: scenes rendered at many settings, with the enhancement stage off and on."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tqdm
from scipy.stats import qmc

from reen_jax import files, images
from reen_jax.data import views
from reen_jax.data.renderer import Job, Renderer
from reen_jax.data.scenes import Scene
from reen_jax.data.store import Failure
from reen_jax.data.views import Array, Capture
from reen_jax.errors import InputError
from reen_jax.isp.space import SPREAD, Space

_SMALL_BYTES = 300_000
_CACHE_BYTES = 1_250_000_000


class Pair(NamedTuple):
    """One scene at one point, as keys into the store. `reconstructed` is None without a stage switch."""

    scene: Scene
    point: np.ndarray
    final: str
    reconstructed: str | None


class Example(NamedTuple):
    """One patch of a pair, or a batch of them. Without a stage switch, `reconstructed` is `final`."""

    capture: Capture
    point: Array
    reconstructed: Array
    final: Array

    def in_unit(self) -> "Example":
        """With images of integer codes as float32 in 0..1."""
        start, first, final = map(images.to_unit, (self.capture.start, self.reconstructed, self.final))
        return Example(self.capture._replace(start=start), self.point, first, final)


def draw_points(space: Space, count: int, whole_share: float, seed: int) -> np.ndarray:
    """`count` points: the share `whole_share` on a Halton sequence over the whole space, the rest about the start."""
    rng = np.random.default_rng(seed)
    anywhere = qmc.Halton(len(space), rng=rng).random(round(count * whole_share))
    near = np.clip(rng.normal(space.start_point, SPREAD, (count - len(anywhere), len(space))), 0, 1)
    return rng.permutation(np.concatenate([anywhere, near]))


def _cached(mapped: Callable[[Any], np.ndarray], size: int) -> Callable[[Any], np.ndarray]:
    """Keeps arrays of `size` bytes at hand: small ones in memory, and large ones mapped, each with an open file."""
    if size > _SMALL_BYTES:
        return functools.lru_cache(64)(mapped)
    return functools.lru_cache(_CACHE_BYTES // size)(lambda key: np.array(mapped(key)))


class Pairs:
    """Which renders make up a data set, and patches of them read straight from disk."""

    def __init__(
        self,
        renderer: Renderer,
        space: Space,
        training: Sequence[Scene],
        held_out: Sequence[Scene],
        points: np.ndarray,
        with_stages: bool,
    ) -> None:
        """`points` are dealt out to the scenes in turn."""
        self.space, self.scenes = space, [*training, *held_out]
        self.has_stages = with_stages and bool(renderer.isp.reconstruction)
        self._renderer = renderer
        self._jobs: dict[str, Job] = {}
        self._starts = {scene: self._add(Job(scene, space.start)) for scene in self.scenes}
        self._planned = []
        for index, scene in enumerate(self.scenes):
            for params in map(space.decode, points[index :: len(self.scenes)]):
                first = self._add(Job(scene, params | renderer.isp.reconstruction)) if self.has_stages else None
                self._planned.append(Pair(scene, space.encode(params), self._add(Job(scene, params)), first))
        self._held_out_scenes = set(held_out)
        self.image = _cached(renderer.store.image, renderer.disk_bytes(1))
        self.planes = _cached(lambda scene: np.load(self._planes_path(scene), mmap_mode="r"), renderer.disk_bytes(2))
        self._cells = functools.lru_cache(4096)(lambda scene: views.cells(self.planes(scene), self.start_render(scene)))

    def _add(self, job: Job) -> str:
        key = self._renderer.key(job)
        self._jobs[key] = job
        return key

    def _planes_path(self, scene: Scene) -> Path:
        return self._renderer.store.folder.with_name("planes") / f"{scene.digest}.npy"

    @property
    def renders(self) -> int:
        return len(self._jobs)

    def generate(self) -> None:
        """Renders what the store lacks."""
        renderer, store = self._renderer, self._renderer.store
        missing = {key: job for key, job in self._jobs.items() if key not in store}
        if missing:
            # A scene's float planes take up to four thirds of a render.
            size = len(missing) + 2 * sum(not self._planes_path(scene).exists() for scene in self.scenes)
            print(f"Rendering {len(missing)} images, about {renderer.disk_bytes(size) / 1e9:.2f} GB.")
            renderer.require_disk(size, "free some, lower data.sets or set data.crop")
        with tqdm.tqdm(total=len(missing), unit="render", leave=False) as bar:
            for scene, key in self._starts.items():
                renderer.render({key: self._jobs[key]}, bar.update)
                if isinstance(failure := store.get(key), Failure):
                    store.forget(key)
                    raise InputError(
                        f"the ISP fails at the start settings on {scene.name}: {failure.message}; see {failure.log}."
                    )
                if not self._planes_path(scene).exists():
                    with files.atomic(self._planes_path(scene)) as stream:
                        np.save(stream, renderer.isp.geometry.apply(scene.frame().planes(), cell=2))
            renderer.render(missing, bar.update)

    @functools.cached_property
    def _finished(self) -> list[Pair]:
        store = self._renderer.store
        good = [
            p
            for p in self._planned
            if not any("error" in store.record(key) for key in (p.final, p.reconstructed) if key)
        ]
        if not good:
            raise InputError(f"{store.folder}: every render but the start's failed; see the logs there.")
        return good

    @functools.cached_property
    def training(self) -> list[Pair]:
        return [pair for pair in self._finished if pair.scene not in self._held_out_scenes]

    @functools.cached_property
    def held_out(self) -> list[Pair]:
        return [pair for pair in self._finished if pair.scene in self._held_out_scenes]

    @functools.cached_property
    def smallest_side(self) -> int:
        return min(min(self.start_render(scene).shape[:2]) for scene in self.scenes) // 2 * 2

    def start_render(self, scene: Scene) -> np.ndarray:
        return self.image(self._starts[scene])

    def sample(self, pairs: Sequence[Pair], size: int, rng: np.random.Generator) -> Example:
        """A random patch, `size` pixels square, of one of `pairs`.

        Its images stay integer codes, which are a quarter of the bytes to stack and to send to a device.
        """
        pair = pairs[int(rng.integers(len(pairs)))]
        start = self.start_render(pair.scene)
        top, left = views.snap(
            rng.integers(0, np.subtract(start.shape[:2], size) + views.GRID), start.shape, (size, size)
        )

        def patch(image: np.ndarray) -> np.ndarray:
            return np.asarray(image)[top : top + size, left : left + size]

        planes = np.asarray(self.planes(pair.scene))[top // 2 : (top + size) // 2, left // 2 : (left + size) // 2]
        final = patch(self.image(pair.final))
        first = patch(self.image(pair.reconstructed)) if pair.reconstructed else final
        return Example(
            Capture(planes, patch(start), self._cells(pair.scene)), np.asarray(pair.point, np.float32), first, final
        )
