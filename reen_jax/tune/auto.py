"""The default method: render, fit, descend, round, verify, repeat.

It begins on one scene at a time, where a few renders buy a long step. Later it works on all scenes
at once, and spends each render on the scene and parameter about which it has most to learn.
A step costs one render, and new slopes one per parameter, so it coasts on the old ones while they promise a gain.
"""

import functools
from collections.abc import Iterator
from concurrent import futures
from typing import NamedTuple

import jax
import numpy as np

from reen_jax.models import encoding
from reen_jax.tune import hazards, iso, leaps, local, probes
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.session import Observation, Request, Session

_RADIUS = 0.25
# The opening's least and greatest share of the budget. Between them, it takes so many renders per parameter.
_OPENING_SHARES, _OPENING_RENDERS = (0.4, 0.9), 6
# The probes per parameter that its first scene gets, and each later one. Half a Jacobian is of little use.
_FIRST_DWELL, _DWELL = 2, 1
# The first scene is left early after a round that gains less than this much of the problem's unit.
_WORTH_DWELLING = 1.0
# Probes per round and parameter, in the opening and after it; and the most of any round.
_OPENING_PROBES, _LATER_PROBES, _MOST_PROBES = 1 / 2, 1 / 3, 12
_CHECKED_SCENES = 3
# The shares of the budget at which the network is trained.
_LESSONS = (0.0, 0.3)
# Probes aim to change the image by this share of its error.
_PROBE_SIZE = 0.5
# The share of the budget from which each round tries long moves.
_LEAPS_FROM = 0.25
# A step that promises this much of the problem's unit is tried without probes, until so many have failed.
_WORTH_COASTING, _MISSES = 0.2, 2
# Stands in for the squared error where there is no reference to measure one against.
_NOMINAL_ERROR = 1e-3
_STEPS_BETWEEN_BATCHES = 4

_spread = jax.jit(
    lambda nodes, points, weights: jax.vmap(nodes.spread, (0, None), 1)(points, weights), static_argnums=0
)


class _Round(NamedTuple):
    """The renders of one round. Leaps are wide points on the scene `worst`; the first is the point itself."""

    checks: list[Request]
    probes: list[Request]
    worst: int
    leaps: list[np.ndarray]


class _Search:
    """Its points are wide ones (see `iso.Nodes`); a scene's renders are at that scene's share of them."""

    def __init__(self, session: Session, learned: bool, weights: np.ndarray, start: np.ndarray) -> None:
        self.session, self.space, self.weights = session, session.space, np.asarray(weights, np.float32)
        self.nodes = iso.Nodes(session.space, weights.shape[1])
        self.rng = np.random.default_rng(session.seed)
        self.fusion = Fusion(session, learned)
        self.total = max(session.remaining, 1)
        self.opening_share = float(np.clip(_OPENING_RENDERS * len(self.space) / self.total, *_OPENING_SHARES))
        self.centre, self.radius = np.tile(start, self.nodes.count), _RADIUS
        # Neither a rig nor a table can go on from one render of one scene.
        self.is_sequential = not session.batches and self.nodes.count == 1
        self.active = 1 if self.is_sequential else session.scene_count
        self.scene_weights = np.ones(self.active)
        self.turn, self.laps, self.first_loss, self.lessons = 0, 0.0, np.inf, list(_LESSONS)
        self.errors = np.full(session.scene_count, 0.02)
        self.error = 0.02
        self.curvature: np.ndarray | None = None
        self.candidates = self.around(self.centre, probes.alone(np.full(len(self.space), 0.1)))
        self.importance = np.ones(len(self.candidates))
        self.proven: list[tuple[float, np.ndarray]] = []

    @property
    def spent_share(self) -> float:
        return 1 - self.session.remaining / self.total

    @property
    def is_opening(self) -> bool:
        return self.spent_share < self.opening_share

    def probe_count(self) -> int:
        share = _OPENING_PROBES if self.is_opening else _LATER_PROBES
        return int(np.clip(round(len(self.space) * share), 2, _MOST_PROBES))

    @property
    def is_ending(self) -> bool:
        """The last points are verified on every scene, so that the best of them can be handed in."""
        per_round = (1 if self.is_opening else self.session.scene_count) + self.probe_count()
        return self.session.remaining <= min(3 * per_round, self.total // 5)

    def by_scene(self, points: np.ndarray | list[np.ndarray]) -> np.ndarray:
        """A wide points as S x A x D."""
        if self.nodes.count == 1:
            return np.broadcast_to(points, (len(self.weights), *np.shape(points)))
        return np.array(_spread(self.nodes, np.asarray(points, np.float32), self.weights), np.float64)

    def rows(self, point: np.ndarray) -> np.ndarray:
        return point.reshape(self.nodes.count, -1)

    def steps(self, longest: float) -> np.ndarray:
        return np.clip(_PROBE_SIZE * self.error**0.5 / self.fusion.sensitivity(), 0.02, longest)

    def moves(self, longest: float) -> probes.Moves:
        if self.curvature is None:
            return probes.alone(self.steps(longest))
        return probes.balanced(self.space, self.curvature, self.steps(longest), _PROBE_SIZE * self.error**0.5, longest)

    def around(self, point: np.ndarray, moves: probes.Moves) -> np.ndarray:
        signs = self.rng.choice([-1, 1], len(self.space))
        return np.hstack([probes.one_sided(self.space, row, moves, signs) for row in self.rows(point)])

    def first_requests(self) -> list[Request]:
        session = self.session
        if not session.batches:
            return [(0, point) for point in self.rng.permutation(self.candidates[1:])[: max(1, self.total // 2)]]
        # With few batches, each must be wide enough to hold the answer.
        points = probes.drawn(self.space, self.centre, 0.12, self.total // session.batches, self.rng)
        return [(index % session.scene_count, point) for index, point in enumerate(points)]

    def problem(self, centre: np.ndarray) -> local.Problem:
        """The local problem about `centre`. A scene counts by how well its response there is known."""
        scenes, views, moves = range(self.active), self.session.views, self.moves(0.12)
        stencil = np.hstack([probes.stencil(self.space, row, moves) for row in self.rows(centre)])
        stencils, candidates = self.by_scene(stencil), self.by_scene(self.candidates)
        tangents = [self.fusion.tangent(scene, stencils[scene]) for scene in scenes]
        for scene, tangent in enumerate(tangents):
            reference = views[scene].target.reference
            has_reference = reference is not views[scene].capture.start
            self.errors[scene] = np.mean((tangent.image - reference.ravel()) ** 2) if has_reference else _NOMINAL_ERROR
        ignorance = [self.fusion.ignorance(s, candidates[s], self.importance, self.errors[s] + 1e-9) for s in scenes]
        # Towards the end the scenes count alike, as they do in the score.
        weights = 1 / (np.array(ignorance) + 0.03 + 0.3 * self.spent_share)
        weights /= weights.sum()
        self.scene_weights, self.error = weights, float(weights @ self.errors[: self.active])
        # Filling up with weightless scenes keeps one compiled shape.
        spare = self.session.scene_count - self.active if self.active > 1 or self.session.objective.is_psnr else 0
        chosen = [*scenes, *[0] * spare]
        parts = [local.Part(tangents[s], views[s].target, self.weights[s]) for s in chosen]
        # Early on, a scene that is matched far better than the others earns nothing more for it.
        floor = 0.5 * self.error * max(0, 1 - self.spent_share / 0.8)
        problem = local.Problem(
            self.nodes, self.session.objective, stencil, parts, np.pad(weights, (0, spare)), self.error, floor
        )
        own = np.searchsorted(encoding.feature_parameters(self.space), range(len(self.space)))
        self.curvature = problem.curvature[np.ix_(own, own)]
        return problem

    def doubt(self, scene: int, points: np.ndarray, tolerance: float = 1e-9) -> np.ndarray:
        """The variance of the model's error at each of `points`, over the scene's squared error."""
        return np.diag(self.fusion.covariance(scene, points)) / (self.errors[scene] + tolerance)

    def next_turn(self, index: int, unit: float) -> int:
        """The scene for round `index` of the opening."""
        if self.nodes.count > 1:
            return index % self.session.scene_count
        self.laps += min(_OPENING_PROBES, _MOST_PROBES / len(self.space))
        before, self.first_loss = self.first_loss, min(render.loss for render in self.session.renders(0))
        if self.laps >= 1 and before - self.first_loss < _WORTH_DWELLING * unit:
            self.laps = max(self.laps, _FIRST_DWELL)
        return max(0, int((self.laps - _FIRST_DWELL) // _DWELL + 1)) % self.session.scene_count

    def round(self, problem: local.Problem, point: np.ndarray, index: int) -> _Round:
        """The renders that verify `point` in round `index`, and those that explore about it."""
        session, size = self.session, len(self.space)
        self.candidates = self.around(point, self.moves(0.2))
        if session.batches:
            drawn = self.rng.normal(point, self.steps(0.2) / 2, (2 * size + 8, size))
            self.candidates = np.vstack([self.candidates, np.clip(drawn, 0, 1)])
        if self.is_opening and not session.batches:
            turn = self.turn = self.next_turn(index, problem.unit)
            scenes, self.active = [turn], max(self.active, turn + 1)
            self.importance = np.ones(len(self.candidates))
            tolerances = {turn: 0.01 * self.error + 3e-6}
        else:
            scenes, self.active = list(range(session.scene_count)), session.scene_count
            # Settings that the model already knows to be bad matter less.
            losses = problem.losses(self.candidates)
            self.importance = np.exp(-np.clip(losses - losses[0], 0, 100) / 10)
            tolerances = {scene: 0.3 * (self.errors[scene] + local.ERROR_FLOOR) for scene in scenes}
        count, candidates = self.probe_count(), self.by_scene(self.candidates)
        covariances = {scene: self.fusion.covariance(scene, candidates[scene]) for scene in scenes}
        checked = sorted(scenes, key=lambda scene: -covariances[scene][0, 0] / (self.errors[scene] + 1e-4))
        if session.batches:
            count = session.remaining // (session.batches - index) - len(checked)
        elif not self.is_ending:
            checked = checked[: max(_CHECKED_SCENES, self.nodes.count)]
        safe = hazards.is_safe(hazards.corners(session.history), candidates[scenes]).all(axis=0)
        picks = probes.most_informative(covariances, self.importance * safe, tolerances, count, checked)
        worst = int(self.errors.argmax())
        may_leap = self.spent_share > _LEAPS_FROM and self.is_sequential and not self.is_ending
        return _Round(
            [(scene, candidates[scene, 0]) for scene in checked],
            [(scene, candidates[scene, pick]) for scene, pick in picks],
            worst,
            leaps.proposed(session, problem, functools.partial(self.doubt, worst), point, self.rng) if may_leap else [],
        )

    def step(self) -> tuple[local.Problem, list[np.ndarray]]:
        """Descends from the centre, and returns the points on the way, the furthest first."""
        stiffness = 2.0 if self.is_opening else 0.2
        path, corners = [self.centre], hazards.corners(self.session.history)
        for _ in range(_STEPS_BETWEEN_BATCHES if self.session.batches else 1):
            problem = self.problem(path[0])
            point = problem.solve(self.radius, stiffness, self.rng)
            rows = zip(self.rows(point), self.rows(self.centre), strict=True)
            path.insert(0, np.concatenate([self.space.snap(hazards.steer(corners, *pair)) for pair in rows]))
        return problem, path[:-1]

    def render(self, work: _Round) -> tuple[list[Observation], list[Observation]]:
        """The observations of the checks and of the leaps."""
        session, far = self.session, [(work.worst, point) for point in work.leaps]
        # Together they keep every worker busy. But near a point on which the ISP fails, probes are wasted.
        if session.has_failed and not session.batches:
            checks = session.render(work.checks, retry=True)
            if all(check.windows is None for check in checks):
                return checks, []
        seen = session.render(work.checks + far + work.probes)
        checks = session.render(work.checks, retry=True) if not session.batches else seen[: len(work.checks)]
        return checks, seen[len(work.checks) :][: len(far)]

    def move(self, point: np.ndarray, checks: list[Observation], leapt: list[Observation], unit: float) -> None:
        """Goes to `point` if it renders. A worse point is accepted too: what its renders teach mends the next step."""
        if all(check.windows is None for check in checks):
            self.radius /= 2
            return
        self.centre, self.radius = point, min(_RADIUS, 1.5 * self.radius)
        if len(checks) == self.session.scene_count:
            self.proven.append((float(np.mean([check.loss for check in checks])), point))
        if leapt:
            self.centre = leaps.landing(self.session, point, leapt, unit, self.rng)

    def coast(self, point: np.ndarray, unit: float) -> bool:
        """Tries `point` with a single render and no probes, and goes there if it is better. Says whether that paid."""
        session, scenes, before = self.session, range(self.active), len(self.session.history)
        doubted = self.turn if self.is_opening else max(scenes, key=lambda s: self.doubt(s, point[None], 1e-4)[0])
        here, there = (np.array([self.expected_loss(scene, at) for scene in scenes]) for at in (self.centre, point))
        (check,) = session.render([(doubted, point)], retry=True)
        if check.windows is not None:
            session.predictions.append((float(there[doubted]), check.loss))
        there[doubted] = check.loss
        is_better = bool(self.scene_weights @ (here - there) > 0)
        if is_better or check.windows is None:
            self.move(point, [check], [], unit)
        return is_better and len(session.history) > before

    def is_promising(self, problem: local.Problem, point: np.ndarray) -> bool:
        here, there = problem.losses(np.array([self.centre, point]))
        return bool(here - there > _WORTH_COASTING)

    def expected_loss(self, scene: int, point: np.ndarray) -> float:
        target = self.session.views[scene].target
        return float(
            self.session.objective(self.fusion.predict(scene, point[None]).reshape(target.reference.shape), target)
        )

    def finalists(self, path: list[np.ndarray]) -> list[np.ndarray]:
        best = [point for _, point in sorted(self.proven, key=lambda entry: entry[0])[:1]]
        if best and not self.session.remaining and not self.session.batches:
            # An ISP can have a cliff within the shortest step, and no render is left to find it.
            return [*best, path[0]]
        return [path[0], *best, *path[:0:-1], self.centre]

    def explore(self, problem: local.Problem, point: np.ndarray, index: int) -> bool:
        """Round `index`: verifies `point` and probes about it. Says whether anything new was rendered."""
        session = self.session
        work, before = self.round(problem, point, index), len(session.history)
        expected = [self.expected_loss(*check) for check in work.checks]
        is_due = bool(self.lessons) and self.spent_share >= self.lessons[0] and not session.batches
        self.lessons = [share for share in self.lessons if share > self.spent_share]
        # The network learns from the earlier renders while the ISP makes the next ones.
        with futures.ThreadPoolExecutor(1) as pool:
            lesson = pool.submit(self.fusion.learn, list(session.history)) if is_due else None
            checks, leapt = self.render(work)
        if lesson:
            lesson.result()
        session.predictions += [
            (guess, o.loss) for guess, o in zip(expected, checks, strict=True) if o.windows is not None
        ]
        is_new = len(session.history) > before
        self.fusion.judge_network(session.history[before:])
        self.move(point, checks, leapt, problem.unit)
        return is_new

    def rounds(self) -> Iterator[list[np.ndarray]]:
        session, index, idle_rounds, misses, coasts = self.session, 1, 0, 0, False
        while True:
            for _ in range(2 if session.batches else 0):
                self.fusion.learn(session.history)
            # One render hardly changes the variogram, whose fit is most of a round's computing.
            self.fusion.refit(self.by_scene([self.centre])[:, 0], with_variogram=not coasts)
            problem, path = self.step()
            has_coasted, may_coast = coasts, self.is_sequential and misses < _MISSES and not self.is_ending
            coasts = may_coast and self.is_promising(problem, path[0])
            finalists = [self.centre] * (has_coasted and coasts) + self.finalists(path)
            yield finalists
            # A small space of integers can run out of new settings before the budget runs out.
            if not session.remaining or index == session.batches or idle_rounds > 2 * session.scene_count:
                break
            if coasts:
                misses += not self.coast(path[0], problem.unit)
            else:
                idle_rounds = 0 if self.explore(problem, path[0], index) else idle_rounds + 1
                index, misses = index + 1, 0
        self.fusion.keep(finalists[0])


def search(session: Session, learned: bool = True) -> Iterator[list[np.ndarray]]:
    """After each round, yields the points that it would hand in. Without `learned`, no network is trained."""
    state = _Search(session, learned, np.ones((session.scene_count, 1)), session.space.start_point)
    session.render([*session.everywhere(state.centre), *state.first_requests()])
    yield from state.rounds()


def search_table(session: Session, weights: np.ndarray, single: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Goes on from the best `single` point, with every render so far, to wide points for S x K node `weights`."""
    session.render(session.everywhere(single))
    yield from _Search(session, False, weights, single).rounds()
