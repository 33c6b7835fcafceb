"""The default method: render, fit, descend, round, verify, repeat.

It begins on one scene at a time, where a few renders buy a long step. Later it works on all scenes
at once, and spends each render on the scene and parameter about which it has most to learn.
"""

import itertools
from collections.abc import Iterator
from concurrent import futures
from typing import NamedTuple

import jax
import numpy as np

from reen_jax.models import encoding
from reen_jax.tune import hazards, iso, local, probes
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.session import Observation, Request, Session

_RADIUS = 0.25
# The opening's least and greatest share of the budget. Between them, it takes so many renders per parameter.
_OPENING_SHARES, _OPENING_RENDERS = (0.4, 0.9), 6
# The probes per parameter that its first scene gets, and each later one. Half a Jacobian is of little use.
_FIRST_DWELL, _DWELL = 2, 1
# Probes per round and parameter, in the opening and after it; and the most of any round.
_OPENING_PROBES, _LATER_PROBES, _MOST_PROBES = 1 / 2, 1 / 3, 12
_CHECKED_SCENES = 3
# The shares of the budget at which the network is trained.
_LESSONS = (0.0, 0.3)
# Probes aim to change the image by this share of its error.
_PROBE_SIZE = 0.5
# From this share of the budget on, each round tries so many long moves, and takes one that gains so much.
_LEAPS_FROM, _LEAPS, _WORTHWHILE_LEAP = 0.25, 2, 0.7
_LEAST_MERIT, _RELAXING_PULL = 0.02, 20.0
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
        self.active = session.scene_count if session.batches or self.nodes.count > 1 else 1
        self.errors = np.full(session.scene_count, 0.02)
        self.error = 0.02
        self.curvature: np.ndarray | None = None
        self.candidates = self.around(self.centre, probes.alone(np.full(len(self.space), 0.1)))
        self.importance = np.ones(len(self.candidates))
        self.proven: list[tuple[float, np.ndarray]] = []

    @property
    def spent_share(self) -> float:
        return 1 - self.session.remaining / self.total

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
        self.error = float(weights @ self.errors[: self.active])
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

    def leaps(self, problem: local.Problem, point: np.ndarray, scene: int) -> list[np.ndarray]:
        """`point`, then long moves that the model is unsure of but does not expect to hurt; or none at all.

        They cross the plateaus and shallow dips in which a descent stops.
        """
        space, start, size = self.space, self.space.start_point, len(self.space)

        def best(far: np.ndarray, count: int) -> list[np.ndarray]:
            doubt = np.diag(self.fusion.covariance(scene, far)) / (self.errors[scene] + 1e-9)
            harm = np.maximum(problem.losses(far) - problem.losses(point[None]), 0)
            outwards = np.maximum(((far - start) ** 2 - (point - start) ** 2) @ is_number, 0)
            merit = np.minimum(doubt, 0.5) * np.exp(-harm / 3) / (1 + outwards / 0.05)
            merit *= hazards.is_safe(hazards.corners(self.session.history), far) & (
                np.abs(far - point).max(axis=1) > 0.1
            )
            return [space.snap(far[index]) for index in np.argsort(-merit)[:count] if merit[index] > _LEAST_MERIT]

        is_number = np.array([not parameter.choices for parameter in space.parameters])
        single = probes.stencil(space, point, probes.alone(self.rng.uniform(0.15, 0.45, size)))[1:]
        chosen = best(np.vstack([single, np.where(np.eye(size, dtype=bool), start, point)]), _LEAPS)
        # Parameters that drifted while they hardly mattered can make a better choice look bad, so it is tried without.
        relaxed = np.where(is_number, problem.solve(1.0, 0.0, self.rng, _RELAXING_PULL), point)
        chosen += best(np.array([relaxed, *probes.other_choices(space, relaxed)]), 1)
        return [point, *chosen] if chosen else []

    def round(self, problem: local.Problem, point: np.ndarray, index: int) -> _Round:
        """The renders that verify `point` in round `index`, and those that explore about it."""
        session, size = self.session, len(self.space)
        self.candidates = self.around(point, self.moves(0.2))
        if session.batches:
            drawn = self.rng.normal(point, self.steps(0.2) / 2, (2 * size + 8, size))
            self.candidates = np.vstack([self.candidates, np.clip(drawn, 0, 1)])
        if self.spent_share < self.opening_share and not session.batches:
            laps = index * min(_OPENING_PROBES, _MOST_PROBES / size)
            turn = max(0, int((laps - _FIRST_DWELL) // _DWELL + 1)) if self.nodes.count == 1 else index
            turn %= session.scene_count
            scenes, self.active = [turn], max(self.active, turn + 1)
            self.importance = np.ones(len(self.candidates))
            share, tolerances = _OPENING_PROBES, {turn: 0.01 * self.error + 3e-6}
        else:
            scenes, self.active = list(range(session.scene_count)), session.scene_count
            # Settings that the model already knows to be bad matter less.
            losses = problem.losses(self.candidates)
            self.importance = np.exp(-np.clip(losses - losses[0], 0, 100) / 10)
            share, tolerances = (
                _LATER_PROBES,
                {scene: 0.3 * (self.errors[scene] + local.ERROR_FLOOR) for scene in scenes},
            )
        count, candidates = int(np.clip(round(size * share), 2, _MOST_PROBES)), self.by_scene(self.candidates)
        covariances = {scene: self.fusion.covariance(scene, candidates[scene]) for scene in scenes}
        checked = sorted(scenes, key=lambda scene: -covariances[scene][0, 0] / (self.errors[scene] + 1e-4))
        # The last points are verified on every scene, so that the best of them can be handed in.
        is_ending = session.remaining <= min(3 * (len(scenes) + count), self.total // 5)
        if session.batches:
            count = session.remaining // (session.batches - index) - len(checked)
        elif not is_ending:
            checked = checked[: max(_CHECKED_SCENES, self.nodes.count)]
        safe = hazards.is_safe(hazards.corners(session.history), candidates[scenes]).all(axis=0)
        picks = probes.most_informative(covariances, self.importance * safe, tolerances, count, checked)
        worst = int(self.errors.argmax())
        may_leap = self.spent_share > _LEAPS_FROM and not (session.batches or is_ending) and self.nodes.count == 1
        return _Round(
            [(scene, candidates[scene, 0]) for scene in checked],
            [(scene, candidates[scene, pick]) for scene, pick in picks],
            worst,
            self.leaps(problem, point, worst) if may_leap else [],
        )

    def step(self) -> tuple[local.Problem, list[np.ndarray]]:
        """Descends from the centre, and returns the points on the way, the furthest first."""
        stiffness = 2.0 if self.spent_share < self.opening_share else 0.2
        path, corners = [self.centre], hazards.corners(self.session.history)
        for _ in range(_STEPS_BETWEEN_BATCHES if self.session.batches else 1):
            problem = self.problem(path[0])
            point = problem.solve(self.radius, stiffness, self.rng)
            rows = zip(self.rows(point), self.rows(self.centre), strict=True)
            path.insert(0, np.concatenate([self.space.snap(hazards.steer(corners, *pair)) for pair in rows]))
        return problem, path[:-1]

    def render(self, work: _Round) -> tuple[list[Observation], list[Observation]]:
        """The observations of the checks and of the leaps."""
        session, leaps = self.session, [(work.worst, point) for point in work.leaps]
        # Together they keep every worker busy. But near a point on which the ISP fails, probes are wasted.
        if session.has_failed and not session.batches:
            checks = session.render(work.checks, retry=True)
            if all(check.windows is None for check in checks):
                return checks, []
        seen = session.render(work.checks + leaps + work.probes)
        checks = session.render(work.checks, retry=True) if not session.batches else seen[: len(work.checks)]
        return checks, seen[len(work.checks) :][: len(leaps)]

    def move(self, point: np.ndarray, checks: list[Observation], leaps: list[Observation], unit: float) -> None:
        """Goes to `point` if it renders. A worse point is accepted too: what its renders teach mends the next step."""
        if all(check.windows is None for check in checks):
            self.radius /= 2
            return
        self.centre, self.radius = point, min(_RADIUS, 1.5 * self.radius)
        if len(checks) == self.session.scene_count:
            self.proven.append((float(np.mean([check.loss for check in checks])), point))
        if leaps and (best := min(leaps, key=lambda leap: leap.loss)).loss < leaps[0].loss - _WORTHWHILE_LEAP * unit:
            # What helps the worst scene often hurts the rest, so others must agree.
            others = self.rng.permutation([scene for scene in range(self.session.scene_count) if scene != best.scene])
            seen = self.session.render(
                [(scene, at) for scene in others[:_CHECKED_SCENES].tolist() for at in (point, best.point)]
            )
            here, there = (sum(o.loss for o in some) for some in ([leaps[0], *seen[::2]], [best, *seen[1::2]]))
            self.centre = best.point if there < here else point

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

    def rounds(self) -> Iterator[list[np.ndarray]]:
        session, lessons, idle_rounds = self.session, list(_LESSONS), 0
        for index in itertools.count(1):
            for _ in range(2 if session.batches else 0):
                self.fusion.learn(session.history)
            self.fusion.refit(self.by_scene([self.centre])[:, 0])
            problem, path = self.step()
            finalists = self.finalists(path)
            yield finalists
            # A small space of integers can run out of new settings before the budget runs out.
            if not session.remaining or index == session.batches or idle_rounds > 2 * session.scene_count:
                break
            work, before = self.round(problem, path[0], index), len(session.history)
            expected = [self.expected_loss(*check) for check in work.checks]
            is_due = bool(lessons) and self.spent_share >= lessons[0] and not session.batches
            lessons = [share for share in lessons if share > self.spent_share]
            # The network learns from the earlier renders while the ISP makes the next ones.
            with futures.ThreadPoolExecutor(1) as pool:
                lesson = pool.submit(self.fusion.learn, list(session.history)) if is_due else None
                checks, leaps = self.render(work)
            if lesson:
                lesson.result()
            session.predictions += [
                (guess, o.loss) for guess, o in zip(expected, checks, strict=True) if o.windows is not None
            ]
            idle_rounds = 0 if len(session.history) > before else idle_rounds + 1
            self.fusion.judge_network(session.history[before:])
            self.move(path[0], checks, leaps, problem.unit)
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
