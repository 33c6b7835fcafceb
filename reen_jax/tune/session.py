"""What a tuning method may do: ask for renders of the tuning scenes, within the budget."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reen_jax import images
from reen_jax.data import alignment, marks, views
from reen_jax.data.renderer import Job, Renderer
from reen_jax.data.scenes import Scene, clean_twin
from reen_jax.data.store import Failure
from reen_jax.data.views import View
from reen_jax.errors import InputError
from reen_jax.isp import Params, Space
from reen_jax.tune.objectives import Objective
from reen_jax.tune.proxy import Memory, Proxy

# The index of a tuning scene, and a point of the space.
Request = tuple[int, np.ndarray]


class Observation(NamedTuple):
    """One ISP call. A failed one has no windows and an infinite loss."""

    scene: int
    point: np.ndarray
    windows: np.ndarray | None
    loss: float
    timed_out: bool = False


class Ledger:
    """Counts ISP calls against the budget. A call that is asked for again is free.

    A resumed run replays its decisions, and finds its earlier renders in the store. They count once
    more as they are replayed, so it takes the same path as an unbroken run.
    """

    def __init__(self, renderer: Renderer, budget: int, progress: Callable[[], Any]) -> None:
        self.renderer, self.budget = renderer, budget
        self.calls: dict[str, Job] = {}
        self._earlier = renderer.store.keys()
        self._lost = 0
        self._progress = progress

    @property
    def spent(self) -> int:
        return len(self.calls) + self._lost

    def _admit(self, jobs: Sequence[Job], reserve: int) -> list[str | None]:
        keys = [self.renderer.key(job) for job in jobs]
        fresh = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self.calls}

        def affordable() -> dict[str, Job]:
            return dict(itertools.islice(fresh.items(), max(0, self.budget - reserve - self.spent)))

        if affordable().keys() - self._earlier:
            # The replay is over. Should it have strayed, the earlier calls that it left out were made all the same.
            self._lost = len(self._earlier.difference(self.calls, keys))
        admitted = affordable()
        self.calls |= admitted
        for _ in admitted.keys() & self._earlier:
            self._progress()
        self.renderer.render(admitted, self._progress)
        return [key if key in self.calls else None for key in keys]

    def render(self, jobs: Sequence[Job], reserve: int = 0, retries: int = 0) -> list[np.ndarray | Failure | None]:
        """The outcome of each job; None where no budget beyond `reserve` was left for it.

        A crash is tried again up to `retries` times. A hang is not: it costs the whole timeout.
        """
        outcomes: list[np.ndarray | Failure | None] = [None] * len(jobs)
        pending = list(range(len(jobs)))
        for attempt in itertools.count():
            if attempt > retries:
                # A retry that was made earlier is free, and its outcome stands.
                pending = [i for i in pending if self.renderer.key(jobs[i]._replace(attempt=attempt)) in self.calls]
            if not pending:
                break
            keys = self._admit([jobs[index]._replace(attempt=attempt) for index in pending], reserve)
            for index, key in zip(pending, keys, strict=True):
                outcomes[index] = self.renderer.store.get(key) if key else outcomes[index]
            pending = [i for i in pending if isinstance(last := outcomes[i], Failure) and not last.timed_out]
        return outcomes

    def failures(self) -> list[tuple[Job, Failure]]:
        store = self.renderer.store
        outcomes = ((job, store.get(key)) for key, job in self.calls.items())
        return [(job, outcome) for job, outcome in outcomes if isinstance(outcome, Failure)]


class Session:
    """One run's renders as a method sees them. The held-out scenes stay out of its sight.

    Attributes:
        views: Of each tuning scene; there once `render` has been called.
        history: Every finished request, in order.
        proxy: Where a method that makes a proxy leaves it.
        batches: How many times `render` may be called; None for any number.
    """

    def __init__(
        self,
        ledger: Ledger,
        space: Space,
        objective: Objective,
        scenes: Sequence[Scene],
        held_out: Sequence[Scene],
        seed: int,
        window: tuple[int, int],
    ) -> None:
        self.space, self.objective, self.seed = space, objective, seed
        self.scene_count = len(scenes)
        self.views: list[View] = []
        self.history: list[Observation] = []
        self._ledger, self._isp, self._window = ledger, ledger.renderer.isp, window
        self._scenes = [*scenes, *held_out]
        self.proxy: Proxy | None = None
        self._start_renders: dict[str, np.ndarray] = {}
        self._seen: dict[tuple[int, bytes], Observation] = {}
        self.batches = self._isp.round_trips and self._isp.round_trips - 1
        self.retries = 0 if self.batches else self._isp.description.retries
        # With no further round trip to fall back on, several candidates are proven side by side.
        self.finalists = max(1, min(3, ledger.budget // (8 * len(self._scenes)))) if self.batches else 1

    @property
    def _reserve(self) -> int:
        """The renders kept back for the final proof, with room for retries if the ISP has been failing."""
        is_flaky = any(job.attempt for job in self._ledger.calls.values()) or any(
            o.windows is None for o in self.history
        )
        return self.finalists * len(self._scenes) + (len(self._scenes) // 2 + self.retries) * is_flaky

    @property
    def remaining(self) -> int:
        """How many more renders the method may ask for, besides those at the start settings."""
        spent = self._ledger.spent if self.views else len(self._opening())
        return max(0, self._ledger.budget - self._reserve - spent)

    def _opening(self) -> list[Job]:
        twins = [clean_twin(scene) for scene in self._scenes if scene.clean]
        return [Job(scene, self.space.start) for scene in (*self._scenes, *twins)]

    def _open(self, along: Sequence[Job]) -> None:
        """Renders every scene at the start settings. On a rig, the first requests travel in the same batch."""
        opening = self._opening()
        batches = [opening] if self.batches else [opening[:1], opening[1:]]
        if self.batches:
            self._ledger.render([*opening, *along], self._reserve)
        for batch in batches:
            for job, outcome in zip(batch, self._ledger.render(batch, retries=self.retries), strict=True):
                if not isinstance(outcome, np.ndarray):
                    raise self._start_failed(job, outcome)
                self._start_renders[job.scene.digest] = outcome
        self.views = [self.view(scene) for scene in self._scenes[: self.scene_count]]

    def _start_failed(self, job: Job, failure: Failure | None) -> InputError:
        if failure is None:
            return InputError(f"budget {self._ledger.budget} ran out on retries at the start settings; raise it.")
        # Once the user has mended the cause, the same command must call the ISP again.
        for other, _ in self._ledger.failures():
            self._ledger.renderer.store.forget(self._ledger.renderer.key(other))
        said = "\n".join(failure.log.read_text(errors="replace").strip().splitlines()[-12:])
        return InputError(
            f"{self._isp.source}: the ISP fails at the start settings on {job.scene.name}: {failure.message}. "
            f"Mend that and run again (log: {failure.log})." + (f" It said:\n{said}" if said else "")
        )

    def start_render(self, scene: Scene) -> np.ndarray:
        return self._start_renders[scene.digest]

    def reference(self, scene: Scene) -> np.ndarray | None:
        if scene.clean:
            return self.start_render(clean_twin(scene))
        return alignment.aligned_reference(scene, scene.frame(), self._isp.geometry) if scene.reference else None

    def view(self, scene: Scene) -> View:
        start, geometry = self.start_render(scene), self._isp.geometry
        wants_marks = bool(self.objective.needs - {"reference"})
        regions = marks.regions(scene.marks if wants_marks else None, geometry, start.shape, scene.name)
        count = views.WINDOWS + (marks.CHECKER_PATCHES - 8) * ("colorchecker" in self.objective.needs)
        planes = geometry.apply(scene.frame().planes(), cell=2)
        return views.make(planes, start, self.reference(scene), regions, count, self._window)

    def renders(self, scene: int) -> list[Observation]:
        return [o for o in self.history if o.scene == scene and o.windows is not None]

    def keep(self, proxy: Proxy, renders: Sequence[Sequence[Observation]]) -> None:
        """Leaves `proxy` as the run's, remembering the given renders of each tuning scene."""
        memories = {
            scene.digest: Memory(
                view, np.asarray([o.point for o in some], np.float32), np.array([o.windows for o in some])
            )
            for scene, view, some in zip(self._scenes, self.views, renders, strict=False)
        }
        seen = np.array([o.point for o in self.history if o.windows is not None])
        box = seen.min(axis=0), seen.max(axis=0)
        self.proxy = dataclasses.replace(proxy, memories=memories, box=box, geometry=self._isp.geometry)

    def everywhere(self, point: np.ndarray) -> list[Request]:
        return [(scene, point) for scene in range(self.scene_count)]

    def render(self, requests: Sequence[Request], retry: bool = False) -> list[Observation]:
        """Renders each point, rounded to valid settings. Requests beyond the budget come back as failed."""
        jobs = [Job(self._scenes[scene], self.space.decode(point)) for scene, point in requests]
        if not self.views:
            self._open(jobs)
        outcomes = self._ledger.render(jobs, self._reserve, self.retries * retry)
        return [
            self._observe(scene, job.params, out) for (scene, _), job, out in zip(requests, jobs, outcomes, strict=True)
        ]

    def _observe(self, scene: int, params: Params, outcome: np.ndarray | Failure | None) -> Observation:
        point = self.space.encode(params)
        known = self._seen.get((scene, point.tobytes()))
        if known and (known.windows is not None or not isinstance(outcome, np.ndarray)):
            return known
        observation = Observation(scene, point, None, math.inf, isinstance(outcome, Failure) and outcome.timed_out)
        if isinstance(outcome, np.ndarray):
            windows = self.views[scene].cut(outcome)
            loss = float(self.objective(images.to_unit(windows), self.views[scene].target))
            if not math.isfinite(loss):
                raise InputError(
                    f"the objective is {loss} on {self._scenes[scene].name}; make it finite for any image."
                )
            observation = Observation(scene, point, windows, loss)
        if outcome is not None:
            self._seen[scene, point.tobytes()] = observation
            self.history.append(observation)
        return observation
