"""The default method: render, fit, descend, round, verify, repeat.

It begins on one scene at a time, where a few renders buy a long step. Later it works on all scenes
at once, and spends each render on the scene and parameter about which it has most to learn.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from reen_jax.tune import hazards, local, probes
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.session import Observation, Request, Session

_RADIUS = 0.25
# The opening: its share of the budget, and the rounds spent on its first scene and on each later one.
_OPENING_SHARE, _FIRST_DWELL, _DWELL = 0.4, 4, 2
# Probes per round and parameter, in the opening and after it.
_OPENING_PROBES, _LATER_PROBES = 1 / 2, 1 / 3
_CHECKED_SCENES = 3
# The shares of the budget at which the network is trained.
_LESSONS = (0.0, 0.2, 0.5)
# Probes aim to change the image by this share of its error.
_PROBE_SIZE = 0.5
# Stands in for the squared error where there is no reference to measure one against.
_NOMINAL_ERROR = 1e-3
_STEPS_BETWEEN_BATCHES = 4


class _Search:
    def __init__(self, session: Session, learned: bool) -> None:
        self.session, self.space = session, session.space
        self.rng = np.random.default_rng(session.seed)
        self.fusion = Fusion(session, learned)
        self.total = max(session.remaining, 1)
        self.centre, self.radius = self.space.start_point, _RADIUS
        self.active = session.scene_count if session.batches else 1
        self.errors = np.full(session.scene_count, 0.02)
        self.error = 0.02
        self.candidates = probes.one_sided(self.space, self.centre, np.full(len(self.space), 0.1), self.rng)
        self.importance = np.ones(len(self.candidates))
        self.proven: list[tuple[float, np.ndarray]] = []

    @property
    def spent_share(self) -> float:
        return 1 - self.session.remaining / self.total

    def steps(self, longest: float) -> np.ndarray:
        return np.clip(_PROBE_SIZE * self.error**0.5 / self.fusion.sensitivity(), 0.02, longest)

    def first_requests(self) -> list[Request]:
        session, size = self.session, len(self.space)
        if not session.batches:
            chosen = self.rng.permutation(self.candidates[1:])[: max(1, self.total // 2)]
            return [(0, point) for point in chosen]
        # With few batches, each must be wide enough to hold the answer.
        points = self.rng.normal(self.centre, 0.12, (self.total // session.batches, size))
        return [(index % session.scene_count, np.clip(point, 0, 1)) for index, point in enumerate(points)]

    def problem(self, centre: np.ndarray) -> local.Problem:
        """The local problem about `centre`. A scene counts by how well its response there is known."""
        scenes, views = range(self.active), self.session.views
        stencil = probes.stencil(self.space, centre, self.steps(0.12))
        tangents = [self.fusion.tangent(scene, stencil) for scene in scenes]
        for scene, tangent in enumerate(tangents):
            error = np.mean((tangent.image - views[scene].target.reference.ravel()) ** 2)
            self.errors[scene] = (
                error if views[scene].target.reference is not views[scene].capture.start else _NOMINAL_ERROR
            )
        ignorance = [self.fusion.ignorance(s, self.candidates, self.importance, self.errors[s] + 1e-9) for s in scenes]
        weights = 1 / (np.array(ignorance) + 0.03)
        weights /= weights.sum()
        self.error = float(weights @ self.errors[: self.active])
        # Filling up with weightless scenes keeps one compiled shape.
        spare = self.session.scene_count - self.active if self.active > 1 or self.session.objective.is_psnr else 0
        targets = [views[scene].target for scene in (*scenes, *[0] * spare)]
        padded = tangents + tangents[:1] * spare
        return local.Problem(
            self.space, self.session.objective, stencil, padded, targets, np.pad(weights, (0, spare)), self.error
        )

    def requests(self, problem: local.Problem, point: np.ndarray, index: int) -> tuple[list[Request], list[Request]]:
        """The renders that verify `point` in round `index`, and the probes about it."""
        session, size = self.session, len(self.space)
        self.candidates = probes.one_sided(self.space, point, self.steps(0.2), self.rng)
        if session.batches:
            around = self.rng.normal(point, self.steps(0.2) / 2, (2 * size + 8, size))
            self.candidates = np.vstack([self.candidates, np.clip(around, 0, 1)])
        is_opening = self.spent_share < _OPENING_SHARE and not session.batches
        if is_opening:
            turn = max(0, (index - _FIRST_DWELL) // _DWELL + 1) % session.scene_count
            scenes, self.active = [turn], max(self.active, turn + 1)
            self.importance = np.ones(len(self.candidates))
            count, tolerances = max(2, round(size * _OPENING_PROBES)), {turn: 0.01 * self.error + 3e-6}
        else:
            scenes, self.active = list(range(session.scene_count)), session.scene_count
            # Settings that the model already knows to be bad matter less.
            losses = problem.losses(self.candidates)
            self.importance = np.exp(-np.clip(losses - losses[0], 0, 100) / 10)
            count = max(2, round(size * _LATER_PROBES))
            tolerances = {scene: 0.3 * (self.errors[scene] + local.ERROR_FLOOR) for scene in scenes}
        covariances = {scene: self.fusion.covariance(scene, self.candidates) for scene in scenes}
        checked = sorted(scenes, key=lambda scene: -covariances[scene][0, 0] / (self.errors[scene] + 1e-4))
        # The last points are verified on every scene, so that the best of them can be handed in.
        if not session.batches and session.remaining > min(3 * (len(scenes) + count), self.total // 5):
            checked = checked[:_CHECKED_SCENES]
        if session.batches:
            count = session.remaining // (session.batches - index) - len(checked)
        safe = hazards.is_safe(hazards.corners(session.history), self.candidates)
        picks = probes.most_informative(covariances, self.importance * safe, tolerances, count, checked)
        return [(scene, point) for scene in checked], [(scene, self.candidates[pick]) for scene, pick in picks]

    def step(self) -> tuple[local.Problem, list[np.ndarray]]:
        """Descends from the centre, and returns the points on the way, the furthest first."""
        stiffness = 2.0 if self.spent_share < _OPENING_SHARE else 0.2
        path = [self.centre]
        for _ in range(_STEPS_BETWEEN_BATCHES if self.session.batches else 1):
            problem = self.problem(path[0])
            point = problem.solve(self.radius, stiffness, self.rng)
            path.insert(0, self.space.snap(hazards.steer(hazards.corners(self.session.history), point, self.centre)))
        return problem, path[:-1]

    def move(self, point: np.ndarray, checks: list[Observation]) -> None:
        """Goes to `point` if it renders. A worse point is accepted too: what its renders teach mends the next step."""
        if all(check.windows is None for check in checks):
            self.radius /= 2
            return
        self.centre, self.radius = point, min(_RADIUS, 1.5 * self.radius)
        if len(checks) == self.session.scene_count:
            self.proven.append((float(np.mean([check.loss for check in checks])), point))

    def finalists(self, path: list[np.ndarray]) -> list[np.ndarray]:
        best = [point for _, point in sorted(self.proven, key=lambda entry: entry[0])[:1]]
        return [path[0], *best, *path[:0:-1], self.centre]


def search(session: Session, learned: bool = True) -> Iterator[list[np.ndarray]]:
    """After each round, yields the points that it would hand in. Without `learned`, no network is trained."""
    state = _Search(session, learned)
    session.render([*session.everywhere(state.centre), *state.first_requests()])
    lessons, idle_rounds = list(_LESSONS), 0
    for index in itertools.count(1):
        if session.batches or (lessons and state.spent_share >= lessons[0]):
            for _ in range(2 if session.batches else 1):
                state.fusion.learn()
            lessons = [share for share in lessons if share > state.spent_share]
        state.fusion.refit(state.centre)
        problem, path = state.step()
        finalists = state.finalists(path)
        yield finalists
        # A small space of integers can run out of new settings before the budget runs out.
        if not session.remaining or index == session.batches or idle_rounds > 2 * session.scene_count:
            break
        checks, around = state.requests(problem, path[0], index)
        before = len(session.history)
        if session.batches:
            verified = session.render(checks + around)[: len(checks)]
        else:
            verified = session.render(checks, retry=True)
            if any(check.windows is not None for check in verified):
                session.render(around)
        idle_rounds = 0 if len(session.history) > before else idle_rounds + 1
        state.fusion.judge_network(session.history[before:])
        state.move(path[0], verified)
    state.fusion.keep(finalists[0])
