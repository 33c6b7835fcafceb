"""What a tuning method may do: ask for renders of the tuning scenes, within the budget."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reen_jax import images
from reen_jax.data import alignment, marks, views
from reen_jax.data.renderer import Job
from reen_jax.data.scenes import Scene, clean_twin
from reen_jax.data.store import Failure
from reen_jax.data.views import View
from reen_jax.errors import InputError
from reen_jax.isp import Params
from reen_jax.tune.ledger import Ledger
from reen_jax.tune.objectives import Objective
from reen_jax.tune.plan import Plan
from reen_jax.tune.proxy import Memory, Proxy

# The index of a tuning scene, and a point of the space.
Request = tuple[int, np.ndarray]


FRAME_STEPS = 24


class Observation(NamedTuple):
    """One ISP call. `loss` is that of its view alone; a failed call has no windows and an infinite loss."""

    scene: int
    point: np.ndarray
    windows: np.ndarray | None
    loss: float
    timed_out: bool = False


class Session:
    """One run's renders as a method sees them. The held-out scenes stay out of its sight.

    Attributes:
        views: Of each tuning scene; there once `render` has been called.
        history: Every finished request, in order.
        proxy: Where a method that makes a proxy leaves it.
        predictions: Where a method leaves the (predicted, measured) losses of its steps.
        held_back: Renders kept for a later part of the run.
        batches: How many times `render` may be called; None for any number.
    """

    def __init__(
        self, ledger: Ledger, setup: Plan, objective: Objective, seed: int, frame_steps: int = FRAME_STEPS
    ) -> None:
        self.space, self.objective, self.seed, self.frame_steps = setup.space, objective, seed, frame_steps
        self.scenes, self.scene_count, self.pixels = setup.tuning, len(setup.tuning), setup.pixels
        self.views: list[View] = []
        self.history: list[Observation] = []
        self._ledger, self._isp, self._window = ledger, ledger.renderer.isp, setup.window
        self._scenes = [*setup.tuning, *setup.held_out]
        self._frame_losses: dict[tuple[int, bytes], float] = {}
        self._first_stages = self.held_back = 0
        self._has_adopted = False
        self.predictions: list[tuple[float, float]] = []
        self.proxy: Proxy | None = None
        self._start_renders: dict[str, np.ndarray] = {}
        self._seen: dict[tuple[int, bytes], Observation] = {}
        self.batches = self._isp.round_trips and self._isp.round_trips - 1
        self.has_stages = bool(self._isp.reconstruction) and not self.batches
        self.retries = 0 if self.batches else self._isp.description.retries
        # With no further round trip to fall back on, several candidates are proven side by side.
        self.finalists = max(1, min(3, ledger.budget // (8 * len(self._scenes)))) if self.batches else 1

    @property
    def _reserve(self) -> int:
        """The renders kept back for the final proof, with room for retries if the ISP has been failing."""
        for_retries = (len(self._scenes) // 2 + self.retries) * self.has_failed
        return self.finalists * len(self._scenes) + for_retries + self.held_back

    @property
    def remaining(self) -> int:
        """How many more renders the method may ask for, besides those at the start settings."""
        spent = self._ledger.spent if self.views else len(self._opening())
        return max(0, self._ledger.budget - self._reserve - spent)

    @property
    def has_failed(self) -> bool:
        return self._ledger.has_failed

    @property
    def asked(self) -> int:
        """The ISP calls that the method has asked for, or has used."""
        return len(self.history) + self._first_stages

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

    def image(self, scene: int, point: np.ndarray) -> np.ndarray | None:
        """A whole render that has been made, or None."""
        (outcome,) = self._ledger.render(
            [Job(self.scenes[scene], self.space.decode(point))], reserve=self._ledger.budget
        )
        return outcome if isinstance(outcome, np.ndarray) else None

    def loss(self, observation: Observation) -> float:
        """The objective in full. Its terms of whole frames are costly, so they are computed only here, once."""
        scene, point, windows, loss, _ = observation
        if windows is None or not self.objective.frame_terms:
            return loss
        if (scene, point.tobytes()) not in self._frame_losses:
            image = self.image(scene, point)
            assert image is not None
            on_view = float(self.objective(images.to_unit(windows), self.views[scene].target))
            on_frame = self.objective.total(self.objective.of_frame(image, self.scenes[scene]))
            self._frame_losses[scene, point.tobytes()] = on_view + on_frame
        return self._frame_losses[scene, point.tobytes()]

    def is_judged(self, observation: Observation) -> bool:
        """Whether it has a finite `loss` that takes no further computing."""
        is_known = (
            not self.objective.frame_terms or (observation.scene, observation.point.tobytes()) in self._frame_losses
        )
        return observation.windows is not None and is_known

    def mean_loss(self, point: np.ndarray) -> float:
        """Over the tuning scenes, on each of which `point` has been asked for."""
        return float(np.mean([self.loss(observation) for observation in self.render(self.everywhere(point))]))

    def whole_memory(self, scene: int, count: int) -> Memory:
        """The first `count` renders that the proxy remembers of a scene, with the whole frame as the one window."""
        assert self.proxy
        its_scene = self.scenes[scene]
        start, points = self.start_render(its_scene), self.proxy.memory(its_scene).points[:count]
        view = views.whole(self._isp.geometry.apply(its_scene.frame().planes(), cell=2), start)
        exact = {o.point.astype(np.float32).tobytes(): o.point for o in self.renders(scene)}
        return Memory(view, points, np.array([self.image(scene, exact[point.tobytes()]) for point in points])[:, None])

    def everywhere(self, point: np.ndarray) -> list[Request]:
        return [(scene, point) for scene in range(self.scene_count)]

    def render(self, requests: Sequence[Request], retry: bool = False) -> list[Observation]:
        """Renders each point, rounded to valid settings. Requests beyond the budget come back as failed."""
        jobs = [Job(self._scenes[scene], self.space.decode(point)) for scene, point in requests]
        if not self.views:
            self._open(jobs)
        outcomes = self._ledger.render(jobs, self._reserve, self.retries * retry)
        if self._ledger.lost and not self._has_adopted:
            self.adopt_earlier()
        return [
            self._observe(scene, job.params, out) for (scene, _), job, out in zip(requests, jobs, outcomes, strict=True)
        ]

    def adopt_earlier(self) -> None:
        """Takes the store's other renders of the tuning scenes into the history, such as an older release's."""
        self._has_adopted, places = True, {scene.name: index for index, scene in enumerate(self.scenes)}
        for record in self._ledger.end_replay():
            scene, params = places.get(record["scene"]), record["params"]
            if scene is not None and params.keys() == self.space.start.keys():
                (outcome,) = self._ledger.render([Job(self.scenes[scene], params)], self._ledger.budget, self.retries)
                self._observe(scene, params, outcome)

    def render_first_stage(self, renders: Sequence[Observation]) -> list[np.ndarray | None]:
        """The windows of the same scenes and settings with the enhancement stage off; None where there are none."""
        off = self._isp.reconstruction
        outcomes = self._ledger.render(
            [Job(self.scenes[o.scene], self.space.decode(o.point) | off) for o in renders], self._reserve
        )
        self._first_stages += sum(outcome is not None for outcome in outcomes)
        return [
            self.views[o.scene].cut(out) if isinstance(out, np.ndarray) else None
            for o, out in zip(renders, outcomes, strict=True)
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
