"""The methods that the default one is measured against."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from reen_jax import images
from reen_jax.isp.space import SPREAD
from reen_jax.models.architecture import Architecture
from reen_jax.tune import descent, probes
from reen_jax.tune.learner import Learner
from reen_jax.tune.optimize import optimize_memories
from reen_jax.tune.proxy import Proxy
from reen_jax.tune.session import Session

# After each step a method yields the points that it would hand in, the most promising first.
Search = Iterator[list[np.ndarray]]

# Each rival's best settings on the benchmark's development seeds.
# CMA-ES's are its step and its population, as a multiple of the usual one: for hundreds of generations, and for fewer.
_CMA_PATIENT, _CMA_BRISK = (0.05, 2), (0.1, 1)
_GN_PROBE, _GN_DAMPING, _GN_MEMORY = 0.05, 0.25, 0.5
_STEPS_PER_RENDER = 6


def _losses(session: Session, points: list[np.ndarray], scenes: list[int]) -> np.ndarray:
    """The mean loss of each point over `scenes`, relative to the start's, so that scenes can be mixed."""
    requests = [(scene, point) for point in (session.space.start_point, *points) for scene in scenes]
    losses = np.reshape(
        [session.loss(observation) for observation in session.render(requests)], (-1, len(scenes))
    ).mean(axis=1)
    return losses[1:] - losses[0]


def _generations(session: Session, one_scene: bool, usual: int) -> Iterator[tuple[list[int], int]]:
    """The scenes and the number of candidates of each generation, for as long as the budget lasts."""
    # Small spaces run out of new settings, and repeats are free, so the count needs a bound of its own.
    for index in range(session.batches or session.remaining):
        scenes = [index % session.scene_count] if one_scene else list(range(session.scene_count))
        affordable = session.remaining // len(scenes)
        count = affordable // (session.batches - index) if session.batches else min(usual, affordable)
        if count:
            yield scenes, count


def random_search(session: Session) -> Search:
    """Normal draws about the start; uniform ones are nearly all ruined pictures."""
    rng, start = np.random.default_rng(session.seed), session.space.start_point
    best, best_loss = start, 0.0
    for scenes, count in _generations(session, False, 1):
        points = list(np.clip(rng.normal(start, SPREAD, (count, len(start))), 0, 1))
        for point, loss in zip(points, _losses(session, points, scenes), strict=True):
            if loss < best_loss:
                best, best_loss = point, loss
        yield [best]


def sweep(session: Session) -> Search:
    """One parameter at a time, up and down, keeping what helps; the step halves after each pass."""
    best, best_loss, size = session.space.start_point, 0.0, len(session.space)
    moves = ((index, sign * SPREAD / 2**lap) for lap in itertools.count() for index in range(size) for sign in (1, -1))
    for scenes, count in _generations(session, False, 2):
        points = [probes.moved(session.space, best, *move) for move in itertools.islice(moves, count)]
        for point, loss in zip(points, _losses(session, points, scenes), strict=True):
            if loss < best_loss:
                best, best_loss = point, loss
        yield [best]


def cma_es(session: Session, one_scene: bool) -> Search:
    import cma

    space, rng = session.space, np.random.default_rng(session.seed)
    # The library needs two dimensions or more.
    start = np.resize(space.start_point, max(2, len(space)))
    spreads = np.ones(len(start))
    for index, levels in descent.discrete(space).items():
        spreads[index] = max(1, 0.5 / max(len(levels) - 1, 1) / SPREAD)
    options = {
        "bounds": [0, 1],
        "CMA_stds": spreads,
        "verbose": -9,
        "seed": math.nan,
        "randn": lambda *shape: rng.normal(size=shape),
    }
    is_patient = one_scene and not (session.batches or session.objective.frame_terms)
    strategy, (step, multiple) = None, _CMA_PATIENT if is_patient else _CMA_BRISK
    for scenes, count in _generations(session, one_scene, multiple * (4 + int(3 * math.log(len(start))))):
        strategy = strategy or cma.CMAEvolutionStrategy(start, step, options | {"popsize": max(count, 3)})
        if session.remaining < strategy.popsize * len(scenes):
            return
        asked = strategy.ask()
        losses = _losses(session, [point[: len(space)] for point in asked], scenes)
        strategy.tell(asked, list(np.minimum(losses, 1e9)))
        yield [strategy.result.xfavorite[: len(space)]]


def tpe(session: Session, one_scene: bool) -> Search:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space, rng = session.space, np.random.default_rng(session.seed)
    sampler = optuna.samplers.TPESampler(seed=session.seed, multivariate=True, constant_liar=bool(session.batches))
    study = optuna.create_study(sampler=sampler)
    distributions: dict = dict.fromkeys(space.names, optuna.distributions.FloatDistribution(0, 1))
    for index, (scenes, count) in enumerate(_generations(session, one_scene, 4)):
        # Its first trials are drawn about the start, as every other method's are.
        for _ in range(count if index < (1 if session.batches else 4) else 0):
            study.enqueue_trial(
                dict(zip(space.names, np.clip(rng.normal(space.start_point, SPREAD), 0, 1), strict=True))
            )
        trials = [study.ask(distributions) for _ in range(count)]
        points = [np.array([trial.params[name] for name in space.names]) for trial in trials]
        for trial, loss in zip(trials, _losses(session, points, scenes), strict=True):
            study.tell(trial, float(min(loss, 1e9)))
        # One scene's verdict is noisy, so the best few trials are averaged.
        best = sorted(study.get_trials(deepcopy=False), key=lambda trial: trial.value or 0)[: 7 if one_scene else 1]
        yield [np.mean([[trial.params[name] for name in space.names] for trial in best], axis=0)]


def _differences(
    session: Session, scenes: list[int], point: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each scene that renders, the curvature and the slope of its squared error, over that error."""
    space, size = session.space, len(session.space)
    signs = np.where(point < _GN_PROBE, 1, np.where(point > 1 - _GN_PROBE, -1, rng.choice([-1, 1], size)))
    moves = [probes.moved(space, space.snap(point), index, _GN_PROBE * sign) for index, sign in enumerate(signs)]
    renders = iter(session.render([(scene, p) for scene in scenes for p in (point, *moves)]))
    for scene in scenes:
        here, *around = itertools.islice(renders, size + 1)
        if here.windows is None:
            continue
        base = images.to_unit(here.windows).ravel()
        residual = base - session.views[scene].target.reference.ravel()
        jacobian = np.zeros((size, base.size), np.float32)
        for index, probe in enumerate(around):
            if probe.windows is not None and abs(moved := probe.point[index] - here.point[index]) > 1e-6:
                jacobian[index] = (images.to_unit(probe.windows).ravel() - base) / moved
        # Dividing by the error weighs scenes as PSNR does.
        error = residual @ residual + 1e-5 * base.size
        yield np.asarray(jacobian @ jacobian.T, np.float64) / error, jacobian @ residual / error


def gauss_newton(session: Session) -> Search:
    """Damped Gauss-Newton on finite differences of real renders. It minimises squared error.

    A step takes one scene; on a rig, as many as its batch can hold.
    """
    rng, point, size = np.random.default_rng(session.seed), session.space.start_point, len(session.space)
    memory, turns = np.zeros((size, size)), itertools.cycle(range(session.scene_count))
    for step in range(session.batches or session.remaining):
        if session.remaining < size:
            return
        affordable = session.remaining // ((size + 1) * (session.batches - step)) if session.batches else 1
        scenes = list(itertools.islice(turns, min(max(affordable, 1), session.scene_count)))
        if terms := list(_differences(session, scenes, point, rng)):
            curvature, slope = (np.mean(some, axis=0) for some in zip(*terms, strict=True))
            # Earlier scenes' curvature damps this one's step.
            memory = _GN_MEMORY * memory + curvature
            move = np.linalg.solve(0.6 * memory + 0.4 * curvature + _GN_DAMPING * np.eye(size), -slope)
            point = np.clip(point + np.clip(move, -0.25, 0.25), 0, 1)
            yield [point]


def proxy_once(session: Session, architecture: Architecture, with_pairs: bool = False) -> Search:
    """The paper's recipe: one data set, one training, one descent. A pair of stages costs two renders."""
    rng, start = np.random.default_rng(session.seed), session.space.start_point
    with_pairs &= session.has_stages
    count = (session.remaining - session.scene_count) // 2 if with_pairs else session.remaining
    points = np.clip(rng.normal(start, SPREAD, (max(count, 0), len(start))), 0, 1)
    drawn = [(index % session.scene_count, point) for index, point in enumerate(points)]
    rendered = [o for o in session.render([*session.everywhere(start), *drawn]) if o.windows is not None]
    first_stages = session.render_first_stage(rendered) if with_pairs else None
    learner = Learner(session.space, session.seed, _STEPS_PER_RENDER * session.asked, architecture, with_pairs)
    learner.learn(session.views, rendered, first_stages)
    session.keep(Proxy(learner.network, learner.weights, {}), [[o] for o in rendered[: session.scene_count]])
    assert session.proxy
    targets = [view.target for view in session.views]
    memories = list(session.proxy.memories.values())
    optimum = optimize_memories(session.proxy, memories, targets, session.objective, steps=128, seed=session.seed)
    yield [session.space.encode(params) for params in optimum.candidates]
