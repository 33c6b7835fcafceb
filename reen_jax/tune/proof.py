"""The proof of a run: whole renders of its finalists on the real ISP, and their scores."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from reen_jax import metrics
from reen_jax.data.renderer import Job
from reen_jax.data.scenes import Scene
from reen_jax.isp import Params
from reen_jax.tune.iso import Table
from reen_jax.tune.ledger import Ledger
from reen_jax.tune.plan import Plan
from reen_jax.tune.session import Session

Scores = dict[str, float]
Settings = Params | Table

_MOST_FINALISTS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """One scored scene. The renders are mapped from the store; `tuned` is None if the ISP failed on it."""

    scene: Scene
    is_held_out: bool
    start: np.ndarray
    tuned: np.ndarray | None
    start_scores: Scores
    tuned_scores: Scores


def means(comparisons: Sequence[Comparison]) -> dict[str, Scores]:
    """Mean scores over the scenes that rendered at both settings, each score over those that have it."""
    both = [c for c in comparisons if c.tuned is not None]
    sides = {"start": [c.start_scores for c in both], "tuned": [c.tuned_scores for c in both]}
    return {
        side: {name: float(np.mean([row[name] for row in rows if name in row])) for name in sorted(set().union(*rows))}
        for side, rows in sides.items()
    }


@dataclasses.dataclass(frozen=True)
class Proof:
    session: Session
    ledger: Ledger
    plan: Plan

    def _job(self, scene: Scene, settings: Settings) -> Job:
        return Job(scene, settings.at(self.plan.isos[scene]) if isinstance(settings, Table) else settings)

    def _render(self, scenes: Sequence[Scene], settings: Sequence[Settings]) -> list[list[Any]]:
        """By scene, the render at each of `settings`, or None."""
        jobs = [self._job(scene, one) for one in settings for scene in scenes]
        outcomes = self.ledger.render(jobs, retries=self.session.retries)
        images = [outcome if isinstance(outcome, np.ndarray) else None for outcome in outcomes]
        return [images[index :: len(scenes)] for index in range(len(scenes))]

    def _scores(self, scene: Scene, renders: Sequence[np.ndarray | None], with_ssim: bool = False) -> list[Scores]:
        """Whole-frame scores of each render of `scene`. A failed one has only an infinite loss."""
        reference, view = self.session.reference(scene), self.session.view(scene)
        scored = []
        for image in renders:
            if image is None:
                scored.append({"loss": math.inf})
                continue
            scores = self.session.objective.of_render(image, reference, view, scene)
            scores.pop("ssim", None)
            if reference is not None:
                for metric in (metrics.psnr, metrics.ssim)[: 1 + with_ssim]:
                    scores[metric.__name__] = metrics.over_frame(metric, image, reference)
            scored.append(scores)
        return scored

    def choose(self, incumbent: Any, finalists: Sequence[Any]) -> Any:
        """The best of `incumbent` and of the finalists that the budget covers, on the tuning scenes."""
        tuning, held_out, is_rig = self.plan.tuning, self.plan.held_out, bool(self.session.batches)
        # A rig's last round trip renders the held-out scenes too; the choice does not look at them.
        scenes, settings = tuning + held_out * is_rig, [incumbent]
        spare = self.ledger.budget - self.ledger.spent - self.session.held_back - len(held_out) * (not is_rig)
        for finalist in finalists:
            cost = sum(
                self.ledger.renderer.key(self._job(scene, finalist)) not in self.ledger.calls for scene in scenes
            )
            if finalist not in settings and cost <= spare and len(settings) <= _MOST_FINALISTS:
                settings.append(finalist)
                spare -= cost
        rendered = zip(tuning, self._render(scenes, settings), strict=False)
        losses = [[scores["loss"] for scores in self._scores(scene, renders)] for scene, renders in rendered]
        return settings[int(np.argmin(np.mean(losses, axis=0)))]

    def compare(self, settings: Settings) -> list[Comparison]:
        """The start against `settings` on every scene, the held-out ones first."""
        scenes = [*self.plan.held_out, *self.plan.tuning]
        return [
            Comparison(scene, scene in self.plan.held_out, start, tuned, *self._scores(scene, (start, tuned), True))
            for scene, (start, tuned) in zip(
                scenes, self._render(scenes, [self.plan.space.start, settings]), strict=True
            )
        ]

    def between_nodes(self, table: Table) -> list[dict[str, Any]]:
        """Renders the settings halfway between each two nodes, and both nodes' own, on a scene from either side.

        They hold unless they are worse on one of those scenes than both nodes' settings are.
        """
        gaps, isos = [], np.array([self.plan.isos[scene] for scene in self.plan.tuning])
        for ends in itertools.pairwise(table.isos):
            middle = float(f"{math.sqrt(math.prod(ends)):.3g}")
            scenes = [self.plan.tuning[np.abs(np.log(isos / end)).argmin()] for end in ends]
            rendered = zip(scenes, self._render(scenes, [table.at(iso) for iso in (middle, *ends)]), strict=True)
            losses = np.array([[scores["loss"] for scores in self._scores(*pair)] for pair in rendered])
            worst = losses[:, 1:].max(axis=1)
            holds = np.isfinite(losses[:, 0]) & (losses[:, 0] <= worst + 0.002 * np.abs(worst))
            gaps.append({"iso": middle, "params": table.at(middle), "holds": bool(holds.all())})
        return gaps
