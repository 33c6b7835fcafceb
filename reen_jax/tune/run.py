"""A whole tuning run: search within the budget, then proof on the real ISP."""

import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from reen_jax import files, metrics, workdirs
from reen_jax.data.renderer import Job, open_renderer
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp import Isp, Params
from reen_jax.tune import methods, objectives, plan
from reen_jax.tune.ledger import Ledger
from reen_jax.tune.objectives import Objective, ObjectiveLike
from reen_jax.tune.proxy import Proxy
from reen_jax.tune.session import FRAME_STEPS, Session

RESULT_VERSION = 1

Scores = dict[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """One scored scene. The renders are mapped from the store; `tuned` is None if the ISP failed on it."""

    scene: Scene
    is_held_out: bool
    start: np.ndarray
    tuned: np.ndarray | None
    start_scores: Scores
    tuned_scores: Scores


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """
    Attributes:
        params: The tuned settings; the start's if nothing beat them.
        summary: The content of `result.json`.
    """

    params: Params
    summary: dict[str, Any]
    workdir: Path
    proxy: Proxy | None
    comparisons: list[Comparison]
    plan: plan.Plan
    session: Session


def _scores(session: Session, scene: Scene, renders: Sequence[np.ndarray | None], with_ssim: bool) -> list[Scores]:
    """Whole-frame scores of each render of `scene`. A failed one has only an infinite loss."""
    reference, view = session.reference(scene), session.view(scene)
    scored = []
    for image in renders:
        if image is None:
            scored.append({"loss": math.inf})
            continue
        scores = session.objective.of_render(image, reference, view, scene)
        scores.pop("ssim", None)
        if reference is not None:
            for metric in (metrics.psnr, metrics.ssim)[: 1 + with_ssim]:
                scores[metric.__name__] = metrics.over_frame(metric, image, reference)
        scored.append(scores)
    return scored


def _render_all(session: Session, ledger: Ledger, scenes: list[Scene], settings: list[Params]) -> list[list[Any]]:
    """By scene, the render at each of `settings`, or None."""
    outcomes = ledger.render([Job(scene, params) for params in settings for scene in scenes], retries=session.retries)
    images = [outcome if isinstance(outcome, np.ndarray) else None for outcome in outcomes]
    return [images[index :: len(scenes)] for index in range(len(scenes))]


def _choose(session: Session, ledger: Ledger, setup: plan.Plan, points: list[np.ndarray]) -> Params:
    """The best of the start and the method's finalists on whole renders of the tuning scenes."""
    settings = [setup.space.start]
    spare = ledger.budget - ledger.spent - (0 if session.batches else len(setup.held_out))
    for params in map(setup.space.decode, points):
        needed = [*setup.tuning, *(setup.held_out if session.batches else [])]
        cost = sum(ledger.renderer.key(Job(scene, params)) not in ledger.calls for scene in needed)
        if params not in settings and cost <= spare and len(settings) <= 3:
            settings.append(params)
            spare -= cost
    # A rig's last round trip renders the held-out scenes too; the choice does not look at them.
    renders = _render_all(session, ledger, setup.tuning + (setup.held_out if session.batches else []), settings)
    losses = [
        [scores["loss"] for scores in _scores(session, scene, its_renders, with_ssim=False)]
        for scene, its_renders in zip(setup.tuning, renders, strict=False)
    ]
    return settings[int(np.argmin(np.mean(losses, axis=0)))]


def _means(comparisons: Sequence[Comparison]) -> dict[str, Scores]:
    """Mean scores over the scenes that rendered at both settings, each score over those that have it."""
    both = [c for c in comparisons if c.tuned is not None]
    sides = {"start": [c.start_scores for c in both], "tuned": [c.tuned_scores for c in both]}
    return {
        side: {name: float(np.mean([row[name] for row in rows if name in row])) for name in sorted(set().union(*rows))}
        for side, rows in sides.items()
    }


def _without_effect(session: Session) -> list[str]:
    """The parameters that were moved alone, and never changed a pixel of a view."""
    tried, moved_pixels = np.zeros((2, len(session.space)), bool)
    for scene in range(session.scene_count):
        renders = session.renders(scene)
        points = np.array([render.point for render in renders])
        for index, render in enumerate(renders):
            differs = points[:index] != render.point
            for other in np.flatnonzero(differs.sum(axis=1) == 1):
                tried |= differs[other]
                moved_pixels |= differs[other] & (not np.array_equal(renders[other].windows, render.windows))  # type: ignore[arg-type]
    return [name for name, is_idle in zip(session.space.names, tried & ~moved_pixels, strict=True) if is_idle]


def _summarise(setup: plan.Plan, ledger: Ledger, params: Params, comparisons: list[Comparison]) -> dict[str, Any]:
    held = [c for c in comparisons if c.is_held_out]
    store = ledger.renderer.store
    return {
        "params": params,
        "start_params": setup.space.start,
        "improved": params != setup.space.start,
        "renders": ledger.spent,
        "isp_seconds": round(sum(store.record(key)["seconds"] for key in ledger.calls), 2),
        "is_held_out": bool(held),
        "held_out": _means(held or comparisons),
        "tuning": _means([c for c in comparisons if not c.is_held_out]),
        "scenes": [
            {"name": c.scene.name, "held_out": c.is_held_out, "start": c.start_scores}
            | {"tuned": None if c.tuned is None else c.tuned_scores}
            for c in comparisons
        ],
        "unused_scenes": setup.unused,
        "model_made_references": [c.scene.name for c in comparisons if c.scene.is_model_made],
        "failures": [
            {
                "scene": job.scene.name,
                "params": job.params,
                "error": failure.message,
                "log": f"renders/{failure.log.name}",
            }
            for job, failure in ledger.failures()
        ],
    }


def _identity(isp: Isp, setup: plan.Plan, objective: Objective, **options: Any) -> dict[str, Any]:
    scenes = [[(scene.digest, scene.goal_digest) for scene in part] for part in (setup.tuning, setup.held_out)]
    return options | {
        "job": "tune",
        "ISP": files.digest([isp.fingerprint(), isp.round_trips]),
        "parameters": files.digest(setup.space.to_json()),
        "scenes": files.digest(scenes),
        "objective": objective.fingerprint(
            setup.window, setup.first, isp.geometry.size(setup.first.frame().mosaic.shape)
        ),
    }


def tune(
    isp: Isp,
    scenes: Sequence[Scene],
    objective: ObjectiveLike | None = None,
    *,
    budget: int = 300,
    method: str = "auto",
    seed: int = 0,
    held_out: float | Sequence[Scene] = 1 / 3,
    workdir: files.PathLike | None = None,
    cluster: str | None = None,
    frame_steps: int = FRAME_STEPS,
    progress: bool = True,
) -> Result:
    """Tunes `isp` on `scenes`, and writes `result.json` and the proxy. The same call resumes a killed run.

    Args:
        objective: As in `optimize_params`. By default PSNR, or the marked charts if there are no references.
        budget: The most ISP calls of the whole run, scoring and failures included.
        method: "auto", or a rival; see `methods.METHODS`.
        held_out: The share of the scenes kept for the final score, or those scenes themselves.
        workdir: By default a folder under `runs/` that is named after the run's inputs.
        cluster: The address of a Dask scheduler to render on.
        frame_steps: For an objective of whole frames: the steps of each round's descent, one frame each.

    Raises:
        InputError: Before any render for bad input; after one if the ISP fails at the start settings.
        AwaitingImages: An offline ISP has jobs to be rendered.
    """
    began = time.monotonic()
    goal = objectives.default_for(list(scenes)) if objective is None else objectives.make(objective)
    search = methods.get(method, goal)
    if frame_steps < 1:
        raise InputError(f"frame_steps is {frame_steps}; give 1 or more.")
    setup = plan.make(isp, scenes, goal, budget, held_out, seed)
    identity = _identity(isp, setup, goal, budget=budget, method=method, seed=seed, frame_steps=frame_steps)
    with (
        workdirs.claim(workdir, identity) as folder,
        open_renderer(isp, folder / "renders", setup.pixels, cluster) as renderer,
    ):
        renderer.require_disk(budget - len(renderer.store.keys()), "free some, lower `budget` or use another workdir")
        with tqdm.tqdm(
            total=budget, unit="render", disable=not progress, leave=False, smoothing=0, mininterval=1
        ) as bar:
            ledger = Ledger(renderer, budget, bar.update)
            session = Session(ledger, setup, goal, seed, frame_steps)
            finalists = [[], *search(session)][-1]
            session.render([])
            params = _choose(session, ledger, setup, finalists)
            scored = [*setup.held_out, *setup.tuning]
            renders = _render_all(session, ledger, scored, [setup.space.start, params])
        comparisons = [
            Comparison(scene, scene in setup.held_out, start, tuned, *_scores(session, scene, (start, tuned), True))
            for scene, (start, tuned) in zip(scored, renders, strict=True)
        ]
        proxy = session.proxy and session.proxy.with_scenes({s: session.start_render(s) for s in setup.held_out})
        if proxy:
            proxy.save(folder)
        summary = {
            "version": RESULT_VERSION,
            "method": method,
            "seed": seed,
            "budget": budget,
            "objective": goal.weights,
        }
        summary |= _summarise(setup, ledger, params, comparisons)
        summary |= {"no_effect": _without_effect(session), "seconds": round(time.monotonic() - began, 2)}
        files.write_json(folder / "result.json", summary)
    return Result(params, summary, folder, proxy, comparisons, setup, session)
