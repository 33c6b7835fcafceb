"""`optimize_params`: gradient descent on the settings through a frozen proxy."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data import alignment
from reen_jax.data.scenes import Scene
from reen_jax.data.views import Target, View
from reen_jax.errors import InputError
from reen_jax.images import to_unit
from reen_jax.isp import Params
from reen_jax.models import encoding
from reen_jax.models.generators import ProxyNetwork
from reen_jax.tune import descent, objectives
from reen_jax.tune.objectives import Objective, ObjectiveLike
from reen_jax.tune.proxy import Correction, Memory, Proxy, fused, likely_error

# Windows of each scene in one step. Every step sees every scene, so scenes do not pull in turn.
_WINDOWS_PER_STEP = 2


class Optimum(NamedTuple):
    """Losses are the proxy's predictions: render `params` on the ISP to prove them.

    Attributes:
        candidates: The settings at which each start ended, best first; `params` is the first.
    """

    params: Params
    loss: float
    start_loss: float
    candidates: list[Params]


@dataclasses.dataclass(frozen=True)
class _Loss:
    """The mean objective over scenes, on the part of their windows that the step's number picks."""

    network: ProxyNetwork
    objective: Objective

    def __call__(self, point: jax.Array, arrays: Any, step: jax.Array) -> jax.Array:
        model, interpolants, parts = arrays
        part = jax.tree.map(lambda array: array[step % len(array)], parts)

        def of_scene(interpolant: Any, part: Any) -> jax.Array:
            capture, target, errors = part
            correction = errors and Correction(interpolant, *errors)
            image = fused(self.network, model, capture, correction, point)
            if correction is None:
                return self.objective(image, target)
            # Scoring it with a likely error either way keeps the descent from where the proxy only guesses.
            error = likely_error(self.network, model[1], correction, point)
            return (self.objective(image + error, target) + self.objective(image - error, target)) / 2

        return jax.vmap(of_scene)(interpolants, part).mean()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _mean_loss(loss: _Loss, parts: int, arrays: Any, points: jax.Array) -> jax.Array:
    return jax.lax.map(lambda step: jax.vmap(loss, (0, None, None))(points, arrays, step), jnp.arange(parts)).mean(
        axis=0
    )


def _arrays(proxy: Proxy, memories: Sequence[Memory], targets: Sequence[Target], parts: int) -> Any:
    """Everything that `_Loss` reads. What has windows is laid out as parts x scenes x ..."""
    size = max(1, *(len(memory.points) - 1 for memory in memories))

    def deal(array: Any, axis: int = 0) -> np.ndarray:
        return np.stack(
            [np.take(np.asarray(array), range(part, array.shape[axis], parts), axis) for part in range(parts)]
        )

    interpolants, scenes = [], []
    for memory, target in zip(memories, targets, strict=True):
        correction = proxy.correction(memory, size)
        interpolants.append(correction and correction.interpolant)
        errors = correction and (deal(correction.at_anchor), deal(correction.whitened, 1))
        scenes.append((*jax.tree.map(deal, (memory.view.capture, target)), errors))
    stacked = (
        jax.tree.map(lambda *a: np.stack(a), *interpolants),
        jax.tree.map(lambda *a: np.stack(a, axis=1), *scenes),
    )
    return jax.device_put(((proxy.weights, proxy.variogram, proxy.trust), *stacked))


def _target(proxy: Proxy, view: View, scene: Scene) -> Target:
    """The view's target, with the reference that the scene has now."""
    if scene.reference is None:
        return view.target
    reference = alignment.aligned_reference(scene, scene.frame(), proxy.geometry)
    return view.target._replace(reference=to_unit(view.cut(reference)))


def optimize_memories(
    proxy: Proxy,
    memories: Sequence[Memory],
    targets: Sequence[Target],
    objective: Objective,
    *,
    starts: int = 3,
    steps: int = 48,
    learning_rate: float = 0.1,
    paper_recipe: bool = False,
    seed: int = 0,
) -> Optimum:
    """`optimize_params`, on scenes that are already views."""
    space, rng = proxy.space, np.random.default_rng(seed)
    windows = len(memories[0].view.corners)
    # A chart's windows only mean something together.
    parts = 1 if objective.needs - {"reference"} or windows % _WINDOWS_PER_STEP else windows // _WINDOWS_PER_STEP
    loss, arrays = _Loss(proxy.network, objective), _arrays(proxy, memories, targets, parts)
    low, high = proxy.box or (np.zeros(len(space)), np.ones(len(space)))

    def score(points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.asarray(_mean_loss(loss, parts, arrays, np.asarray(points, np.float32))), nan=np.inf)

    if paper_recipe:
        turns = np.asarray(
            [encoding.stage_mask(space, stage) for stage in ("reconstruction", "enhancement")], np.float32
        )
        schedule = descent.Schedule(steps, learning_rate, final_share=1.0, b2=0.999, turns=turns)
        points = rng.uniform(low, high, (starts, len(space)))
    else:
        schedule = descent.Schedule(steps, learning_rate, final_share=0.05)
        # The proxy is surest where it has renders, and each memory begins with the run's best.
        points = rng.normal(memories[0].points[0], 0.1 * (high - low), (starts, len(space)))
        points[:2] = np.array([memories[0].points[0], space.start_point])[:starts]
    ends = descent.descend(loss, arrays, space, points, (low, high), schedule, rng)
    fallbacks = np.array([space.start_point, memories[0].points[0]])
    points = np.concatenate([fallbacks, ends])
    losses = score(points)
    order = [index for index in np.argsort(losses, kind="stable") if index >= 2 or not paper_recipe]
    candidates = [space.decode(points[index]) for index in order]
    return Optimum(candidates[0], float(losses[order[0]]), float(losses[0]), candidates)


def optimize_params(
    proxy: Proxy, scenes: Sequence[Scene], objective: ObjectiveLike = "psnr", **options: Any
) -> Optimum:
    """Finds the settings that minimise `objective` on the proxy. It never calls the ISP.

    Args:
        proxy: From `load_proxy`.
        scenes: Scenes of the run that made the proxy. Their references may be new.
        objective: "psnr", "l1", "ssim" or a chart's term; a JAX function `(image, reference) -> loss` of
            N x H x W x 3 windows in 0..1; or a mapping from such to their weights.
        **options: `starts` descend at once, for `steps` of Adam at `learning_rate`; `seed` draws them.
            `paper_recipe=True` starts at random, keeps the rate constant and moves the stages in turn.
    """
    if not scenes:
        raise InputError("optimize_params needs at least one scene.")
    checked = objectives.make(objective)
    if checked.frame_terms:
        raise InputError("a saved proxy holds windows, not whole frames; give this objective to `tune.tune`.")
    memories = [proxy.memory(scene) for scene in scenes]
    targets = [_target(proxy, memory.view, scene) for memory, scene in zip(memories, scenes, strict=True)]
    if checked.needs - {"reference"} and not any(target.mask.any() for target in targets):
        raise InputError("the proxy's run did not look at the charts; tune with a chart objective first.")
    # A scene that was rendered only at the start tells little beside those with many renders.
    most = max(len(memory.points) for memory in memories)
    chosen = [index for index, memory in enumerate(memories) if len(memory.points) > 1 or most == 1]
    for index in chosen if "reference" in checked.needs else ():
        if not scenes[index].reference and np.array_equal(targets[index].reference, memories[index].view.capture.start):
            raise InputError(f"scene {scenes[index].name} has no reference; give it one with `with_reference`.")
    return optimize_memories(proxy, [memories[i] for i in chosen], [targets[i] for i in chosen], checked, **options)
