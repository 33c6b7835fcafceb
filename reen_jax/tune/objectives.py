"""What tuning minimises: a weighted sum of named terms, or the user's own function."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import images, metrics
from reen_jax.data import views
from reen_jax.data.scenes import Scene
from reen_jax.data.views import Array, Target, View
from reen_jax.errors import InputError, unknown
from reen_jax.tune import charts
from reen_jax.tune.frame_losses import FrameLoss

# (image, reference), both N x H x W x 3 in 0..1, to a number to minimise.
ImageLoss = Callable[[jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Term:
    """One loss.

    Attributes:
        on_view: The loss of a view's windows.
        needs: "reference", or the mark that it reads; None if it needs neither.
        on_frame: The same loss of a whole render and reference in integer codes, where that is defined.
    """

    name: str
    on_view: Callable[[jax.Array, Target], jax.Array]
    needs: str | None
    on_frame: Callable[[np.ndarray, np.ndarray], float] | None = None


def _metric_term(metric: ImageLoss, offset: float, sign: float) -> Term:
    return Term(
        metric.__name__,
        lambda image, target: offset + sign * metric(image, target.reference),
        "reference",
        lambda image, reference: offset + sign * metrics.over_frame(metric, image, reference),
    )


TERMS = {
    term.name: term
    for term in (
        _metric_term(metrics.psnr, 0, -1),
        _metric_term(metrics.l1, 0, 1),
        _metric_term(metrics.ssim, 1, -1),
        Term("colour_error", charts.colour_error, "colorchecker"),
        Term("noise", charts.noise, "flat"),
        Term("edge_width", charts.edge_width, "edge"),
        Term("overshoot", charts.overshoot, "edge"),
    )
}
_CHART_WEIGHTS = {"colour_error": 1.0, "noise": 1.0, "edge_width": 2.0, "overshoot": 0.1}


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(term: Term, image: jax.Array, target: Target) -> jax.Array:
    return term.on_view(image, target)


@dataclasses.dataclass(frozen=True)
class Objective:
    """Weighted terms: those that a view can measure, and those that need the whole frame."""

    terms: tuple[tuple[Term, float], ...]
    frame_terms: tuple[tuple[FrameLoss, float], ...] = ()

    def __call__(self, image: Array, target: Target) -> jax.Array:
        """The loss of a view's windows, without the frame terms."""
        return jnp.asarray(sum((weight * _evaluate(term, image, target) for term, weight in self.terms), 0.0))

    @property
    def weights(self) -> dict[str, float]:
        return {term.name: weight for term, weight in self.terms} | {f.name: weight for f, weight in self.frame_terms}

    @property
    def needs(self) -> set[str]:
        return {term.needs for term, _ in self.terms if term.needs}

    @property
    def is_psnr(self) -> bool:
        return [term for term, _ in self.terms] == [TERMS["psnr"]] and not self.frame_terms

    def fingerprint(self, window: tuple[int, int], scene: Scene, size: tuple[int, int]) -> list[Any]:
        """Tells objectives apart. A user's function is known by its value on fixed noise, not just by its name.

        Args:
            scene, size: A scene, and the size of its renders.
        """
        rng = np.random.default_rng(0)
        image, reference = rng.random((2, views.WINDOWS, *window, 3), np.float32)
        target = Target(reference, None, None, None)
        known = [term.needs or f"{float(_evaluate(term, image, target)):.4g}" for term, _ in self.terms]
        for loss, _ in self.frame_terms:
            known.append(loss.version or f"{loss.checked_value(rng.random((*size, 3), np.float32), scene):.3g}")
        return [self.weights, known]

    def of_frame(self, image: np.ndarray, scene: Scene) -> dict[str, float]:
        """Each frame term's loss for a whole render in integer codes."""
        return {loss.name: loss.checked_value(images.to_unit(image), scene) for loss, _ in self.frame_terms}

    def total(self, losses: Mapping[str, float]) -> float:
        return sum(self.weights[name] * loss for name, loss in losses.items())

    def of_render(self, image: np.ndarray, reference: np.ndarray | None, view: View, scene: Scene) -> dict[str, float]:
        """Each term's loss for a whole render, and their weighted sum as "loss"."""
        losses = self.of_frame(image, scene) | {
            term.name: term.on_frame(image, reference)
            if term.on_frame and reference is not None
            else float(_evaluate(term, images.to_unit(view.cut(image)), view.target))
            for term, _ in self.terms
        }
        return losses | {"loss": self.total(losses)}

    def view_gradient(self, image: np.ndarray, view: View) -> np.ndarray:
        """The gradient of the view's terms by a whole H x W x 3 image in 0..1."""
        gradient = np.zeros_like(image)
        if self.terms:
            for (top, left), window in zip(
                view.corners, np.asarray(jax.grad(self)(view.cut(image), view.target)), strict=True
            ):
                gradient[top : top + window.shape[0], left : left + window.shape[1]] += window
        return gradient


ObjectiveLike = Objective | str | ImageLoss | FrameLoss | Mapping[str | ImageLoss | FrameLoss, float]


@functools.lru_cache(64)
def _user_term(loss: ImageLoss) -> Term:
    """Cached, so that the same function is not compiled twice."""
    return Term(f"user:{getattr(loss, '__name__', 'loss')}", lambda image, target: loss(image, target.reference), None)


def make(objective: ObjectiveLike) -> Objective:
    """From a term's name, a JAX function `(image, reference) -> loss`, a `FrameLoss`, or weights for such."""
    if isinstance(objective, Objective):
        return objective
    terms: list[tuple[Any, float]] = []
    for key, weight in (objective if isinstance(objective, Mapping) else {objective: 1.0}).items():
        if not (callable(key) or isinstance(key, FrameLoss)) and str(key).lower() not in TERMS:
            raise InputError(unknown("objective", key, TERMS))
        if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
            raise InputError(f"the weight of {key} must be a number of 0 or more, not {weight!r}.")
        if weight:
            term: Any = TERMS[key.lower()] if isinstance(key, str) else _user_term(key) if callable(key) else key
            if any(term.name == other.name for other, _ in terms):
                term = dataclasses.replace(term, name=f"{term.name}:{len(terms)}")
            terms.append((term, float(weight)))
    if not terms:
        raise InputError("the objective is empty; give a term a weight above 0.")
    return Objective(*(tuple(entry for entry in terms if isinstance(entry[0], kind)) for kind in (Term, FrameLoss)))


def has(scene: Scene, need: str) -> bool:
    return bool(scene.reference or scene.clean) if need == "reference" else bool(getattr(scene.marks, need, None))


def default_for(scenes: list[Scene]) -> Objective:
    """PSNR where there are references; otherwise whatever the marked charts can measure."""
    if any(has(scene, "reference") for scene in scenes) or not any(scene.marks for scene in scenes):
        return make("psnr")
    return make({name: w for name, w in _CHART_WEIGHTS.items() if any(has(s, TERMS[name].needs or "") for s in scenes)})


def require_references(scenes: list[Scene]) -> None:
    for scene in scenes:
        if not has(scene, "reference"):
            raise InputError(
                f"scene {scene.name} has no reference; add reference/{scene.name}.png, "
                f"a burst in clean/{scene.name}/, or mark its charts in charts.yaml."
            )


def usable_scenes(objective: Objective, scenes: list[Scene]) -> list[Scene]:
    """The scenes that `objective` can score; an error if it lacks what it needs."""
    if "reference" in objective.needs:
        require_references(scenes)
    for need in objective.needs:
        if not any(has(scene, need) for scene in scenes):
            raise InputError(f"the objective needs a `{need}` mark, but no scene has one; add it to charts.yaml.")
    return [scene for scene in scenes if not objective.needs or any(has(scene, need) for need in objective.needs)]
