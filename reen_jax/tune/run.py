"""A whole tuning run: search within the budget, then proof on the real ISP."""

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import threadpoolctl
import tqdm

from reen_jax import files, workdirs
from reen_jax.data.renderer import open_renderer
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp import Isp, Params
from reen_jax.tune import auto, iso, methods, objectives, plan, summary
from reen_jax.tune.ledger import Ledger
from reen_jax.tune.objectives import Objective, ObjectiveLike
from reen_jax.tune.proof import Comparison, Proof
from reen_jax.tune.proxy import FILE_NAME, Proxy, load_proxy
from reen_jax.tune.rivals import Search
from reen_jax.tune.session import FRAME_STEPS, Session

RESULT_VERSION = 1

# Of a table's budget, the best single setting gets this share.
_SINGLE_SHARE = 0.4


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """
    Attributes:
        params: The tuned settings; the start's if nothing beat them. With a table, the best single ones.
        table: The settings by ISO, if `nodes` were asked for.
        summary: The content of `result.json`.
    """

    params: Params
    summary: dict[str, Any]
    workdir: Path
    proxy: Proxy | None
    comparisons: list[Comparison]
    plan: plan.Plan
    session: Session
    table: iso.Table | None = None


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


def _search(proof: Proof, search: Callable[[Session], Search]) -> tuple[Params, iso.Table | None]:
    """The best single setting, and the table if the plan has nodes."""
    session, setup, space = proof.session, proof.plan, proof.plan.space
    if setup.nodes:
        session.held_back = max(setup.table_proof, round((1 - _SINGLE_SHARE) * proof.ledger.budget))
    finalists = [[], *search(session)][-1]
    session.render([])
    params = proof.choose(space.start, [space.decode(point) for point in finalists])
    if not setup.nodes:
        return params, None
    session.held_back = setup.table_proof - len(setup.tuning)
    nodes, weights = iso.Nodes(space, len(setup.nodes)), iso.mixing(setup.nodes, [setup.isos[s] for s in setup.tuning])
    *_, finalists = auto.search_table(session, weights, space.encode(params))
    flat = iso.Table(space, setup.nodes, (params,) * nodes.count)
    return params, proof.choose(flat, [nodes.table(point, setup.nodes) for point in finalists])


def _finish(proof: Proof, params: Params, table: iso.Table | None, folder: Path, heading: dict[str, Any]) -> Result:
    session, comparisons = proof.session, proof.compare(table or params)
    added = (
        summary.of_table(proof, table, comparisons, proof.compare(params), proof.between_nodes(table)) if table else {}
    )
    proxy = session.proxy and session.proxy.with_scenes({s: session.start_render(s) for s in proof.plan.held_out})
    if proxy:
        proxy.save(folder)
    content = heading | summary.of_run(proof, params, comparisons) | added
    return Result(params, content, folder, proxy, comparisons, proof.plan, session, table)


def _reopen(proof: Proof, folder: Path) -> Result:
    """A finished run as it was left, whichever release searched it."""
    stored, session = json.loads((folder / "result.json").read_bytes()), proof.session
    files.require_version(folder / "result.json", stored["version"], RESULT_VERSION)
    session.render(session.everywhere(session.space.start_point))
    session.adopt_earlier()
    table = iso.Table(session.space, proof.plan.nodes, tuple(stored["table"]["rows"])) if "table" in stored else None
    proxy = load_proxy(folder) if (folder / FILE_NAME).exists() else None
    comparisons = proof.compare(table or stored["params"])
    return Result(stored["params"], stored, folder, proxy, comparisons, proof.plan, session, table)


def tune(
    isp: Isp,
    scenes: Sequence[Scene],
    objective: ObjectiveLike | None = None,
    *,
    budget: int = 300,
    method: str = "auto",
    seed: int = 0,
    held_out: float | Sequence[Scene] = 1 / 3,
    nodes: Sequence[float] | str | None = None,
    workdir: files.PathLike | None = None,
    cluster: str | None = None,
    frame_steps: int = FRAME_STEPS,
    progress: bool = True,
) -> Result:
    """Tunes `isp` on `scenes`, and writes `result.json` and the proxy. The same call resumes a killed run,
    and opens a finished one.

    Args:
        objective: As in `optimize_params`. By default PSNR, or the marked charts if there are no references.
        budget: The most ISP calls of the whole run, scoring and failures included.
        method: "auto", or a rival; see `methods.METHODS`.
        held_out: The share of the scenes kept for the final score, or those scenes themselves.
        nodes: For a table of settings by ISO: its ISO values, or "auto" for the scenes' own.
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
    if nodes is not None and (method not in ("auto", "measured") or goal.frame_terms or isp.round_trips):
        raise InputError(
            "a table needs method auto or measured, an objective of images and an ISP that is not offline."
        )
    setup = plan.make(isp, scenes, goal, budget, held_out, seed, nodes)
    identity = _identity(isp, setup, goal, budget=budget, method=method, seed=seed, frame_steps=frame_steps)
    identity |= {"nodes": [setup.nodes, files.digest(list(setup.isos.values()))]} if setup.nodes else {}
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
            proof = Proof(session, ledger, setup)
            if (folder / "result.json").exists():
                return _reopen(proof, folder)
            heading = {
                "version": RESULT_VERSION,
                "method": method,
                "seed": seed,
                "budget": budget,
                "objective": goal.weights,
            }
            # BLAS threads wait for each other by spinning, which stalls a run whose ISP keeps a core busy.
            with threadpoolctl.threadpool_limits(1, "blas"):
                result = _finish(proof, *_search(proof, search), folder, heading)
        result.summary["seconds"] = round(time.monotonic() - began, 2)
        files.write_json(folder / "result.json", result.summary)
    return result
