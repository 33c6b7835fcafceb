"""What `result.json` says of a tuning run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reen_jax.isp import Params
from reen_jax.tune.iso import Table
from reen_jax.tune.proof import Comparison, Proof, means
from reen_jax.tune.session import Session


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


def _progress(session: Session) -> list[tuple[int, float]]:
    """(its place among the method's renders, its gain over the start on its scene) for each judged render."""
    starts = [session.loss(o) for o in session.render(session.everywhere(session.space.start_point))]
    judged = ((place, o) for place, o in enumerate(session.history, 1) if session.is_judged(o))
    return [(place, float(f"{starts[o.scene] - session.loss(o):.4g}")) for place, o in judged]


def of_run(proof: Proof, params: Params, comparisons: list[Comparison]) -> dict[str, Any]:
    session, ledger, setup = proof.session, proof.ledger, proof.plan
    held = [c for c in comparisons if c.is_held_out]
    store = ledger.renderer.store
    return {
        "params": params,
        "start_params": setup.space.start,
        "improved": params != setup.space.start,
        "renders": ledger.spent,
        "isp_seconds": round(sum(store.record(key)["seconds"] for key in ledger.calls), 2),
        "is_held_out": bool(held),
        "held_out": means(held or comparisons),
        "tuning": means([c for c in comparisons if not c.is_held_out]),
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
        "no_effect": _without_effect(session),
        "progress": _progress(session),
        "predictions": [[float(f"{loss:.4g}") for loss in pair] for pair in session.predictions],
    }


def of_table(
    proof: Proof,
    table: Table,
    tabled: Sequence[Comparison],
    single: Sequence[Comparison],
    between: list[dict[str, Any]],
) -> dict[str, Any]:
    """What a table adds to `of_run`, or changes in it. `single` compares the best single setting with the start."""

    def sides(scenes: Sequence[Any]) -> dict[str, Any]:
        by_table, by_single = (means([c for c in some if c.scene in scenes]) for some in (tabled, single))
        return by_table | {"single": by_single["tuned"]}

    scored, isos = proof.plan.held_out or proof.plan.tuning, proof.plan.isos
    levels = [{"iso": iso} | sides([s for s in scored if isos[s] == iso]) for iso in sorted({isos[s] for s in scored})]
    return {
        "improved": any(row != proof.plan.space.start for row in table.rows),
        "held_out": sides(scored),
        "table": {"isos": table.isos, "rows": table.rows, "between": between, "by_iso": levels},
    }
