"""One method on one task: its held-out score against the renders that it has asked for."""

import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from benchmarks.tasks import Task
from reen_jax import files
from reen_jax.data.renderer import open_renderer
from reen_jax.tune import methods, objectives, plan
from reen_jax.tune.ledger import Ledger
from reen_jax.tune.session import Session

# These spend a budget in one go, so a longer run says nothing of a shorter one.
ONE_SHOT = ("proxy", "proxy_one_stage", "proxy_two_stage")
_SCENES_AS_FOR = 300


class Point(NamedTuple):
    score: float
    seconds: float


Curve = dict[int, Point]


def _steps(task: Task, method: str, seed: int, budget: int) -> Iterator[tuple[int, float, dict]]:
    """(renders so far, seconds so far, the settings that the method would hand in), at the start and each step."""
    began, goal = time.monotonic(), objectives.make(task.objective)
    setup = plan.make(task.isp, task.tuning, goal, _SCENES_AS_FOR, [], seed)
    yield 0, 0.0, setup.space.start
    with tempfile.TemporaryDirectory() as folder, open_renderer(task.isp, Path(folder), setup.pixels) as renderer:
        session = Session(Ledger(renderer, budget, lambda: None), setup, goal, seed)
        session.finalists = 0
        for finalists in methods.get(method, goal)(session):
            yield session.asked, time.monotonic() - began, setup.space.decode(finalists[0])


def run(task: Task, method: str, seed: int, budgets: Sequence[int]) -> Curve:
    """Reads every budget off one run where the method allows it."""
    is_one_shot = task.isp.round_trips or method in ONE_SHOT
    curve, scores = {}, {}
    for group in [[budget] for budget in budgets] if is_one_shot else [list(budgets)]:
        steps = list(_steps(task, method, seed, max(group)))
        for budget in (0, *group):
            _, seconds, params = list(itertools.takewhile(lambda step: step[0] <= budget, steps))[-1]  # noqa: B023
            if (key := files.digest(params)) not in scores:
                scores[key] = task.score(params)
            curve[budget] = Point(round(scores[key], 2), round(seconds, 1))
    # Each compiled model holds thousands of memory maps, and a process may have only 65,530.
    if method in ONE_SHOT:
        jax.clear_caches()
    return curve


def path_of(cache: Path, task: str, method: str, seed: int) -> Path:
    return cache / task / method / f"{seed}.json"


def load(path: Path) -> Curve:
    return (
        {int(budget): Point(*point) for budget, point in json.loads(path.read_bytes()).items()} if path.exists() else {}
    )


def cached(path: Path, make: Callable[[], Task], method: str, seed: int, budgets: Sequence[int]) -> Curve:
    curve = load(path)
    if missing := [budget for budget in budgets if budget not in curve]:
        curve |= run(make(), method, seed, missing)
        files.write_bytes(path, (json.dumps(dict(sorted(curve.items()))) + "\n").encode())
    return curve
