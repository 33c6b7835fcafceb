"""The default method for objectives of a whole frame, which are too costly to evaluate on every render.

Where there are references, it first matches those, which is cheap and lands close. Then each round
teaches the proxy the neighbourhood, descends the objective on the proxy's whole frames, and keeps the
result if real renders confirm it.
"""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import optax

from reen_jax.isp.space import SPREAD
from reen_jax.models.generators import ProxyNetwork
from reen_jax.tune import auto, descent, hazards, objectives
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.proxy import fused
from reen_jax.tune.session import Session

_GUIDED_SHARE = 0.5
_ROUNDS = 3
_REMEMBERED_RENDERS = 10
_RADIUS = 0.25
# The deviation of the trial moves that stand in for a gradient.
_TRIAL_SIZE = 0.05

_frame = jax.jit(fused, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _pull_back(network: ProxyNetwork, arrays: tuple, point: jax.Array, gradient: jax.Array) -> jax.Array:
    """A gradient by the frame's pixels, as one by the point."""
    return jax.vjp(lambda at: fused(network, *arrays, at)[0].clip(0, 1), point)[1](gradient)[0]


def _slope(session: Session, scene: int, arrays: tuple, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An estimate of the gradient of one scene's loss at `point`."""
    assert session.proxy
    network, its_scene = session.proxy.network, session.scenes[scene]

    def image_at(at: np.ndarray) -> np.ndarray:
        return np.clip(_frame(network, *arrays, at.astype(np.float32))[0], 0, 1)

    image, slope = image_at(point), np.zeros(len(point))
    by_pixel = session.objective.view_gradient(image, session.views[scene])
    move = _TRIAL_SIZE * rng.choice([-1, 1], len(point))
    for loss, weight in session.objective.frame_terms:
        if loss.gradient:
            by_pixel = by_pixel + weight * loss.checked_gradient(image, its_scene)
        else:
            up, down = (loss.checked_value(image_at(np.clip(point + m, 0, 1)), its_scene) for m in (move, -move))
            slope += weight * (up - down) / (2 * move)
    return slope + np.asarray(_pull_back(network, arrays, point.astype(np.float32), by_pixel))


def _descend(session: Session, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Adam on the proxy, one scene a step. It returns the mean of the later steps, which is less noisy than the last."""
    proxy, steps = session.proxy, session.frame_steps
    assert proxy

    @functools.lru_cache(max(1, int(2e9 // (12 * _REMEMBERED_RENDERS * session.pixels))))
    def arrays(scene: int) -> tuple:
        memory = session.whole_memory(scene, _REMEMBERED_RENDERS + 1)
        model = proxy.weights, proxy.variogram, proxy.trust
        return jax.device_put((model, memory.view.capture, proxy.correction(memory, _REMEMBERED_RENDERS)))

    low, high = descent.box_about(session.space, centre, radius)
    adam, point, path = optax.scale_by_adam(b2=0.99), centre, []
    state = adam.init(point)
    order = np.concatenate([rng.permutation(session.scene_count) for _ in range(steps)])
    for scene in order[:steps].tolist():
        slope = _slope(session, scene, arrays(scene), point, rng)
        # One frame's gradient can be a hundred times another's; each gets the same say.
        direction, state = adam.update(slope / (np.linalg.norm(slope) + 1e-12), state)
        point = np.clip(point - 1.5 / steps * (high - low) * np.asarray(direction), low, high)
        path.append(point)
    return session.space.snap(
        hazards.steer(hazards.corners(session.history), np.mean(path[steps // 2 :], axis=0), centre)
    )


def search(session: Session) -> Iterator[list[np.ndarray]]:
    rng, fusion, space = np.random.default_rng(session.seed), Fusion(session, learned=True), session.space
    best, radius = space.start_point, _RADIUS
    candidates = [best]
    rounds = session.batches or _ROUNDS
    if all(objectives.has(scene, "reference") for scene in session.scenes) and not session.batches:
        with session.guided_by(objectives.make("psnr"), _GUIDED_SHARE):
            candidates.append(list(auto.search(session, fusion=fusion))[-1][0])
    losses = {}
    for index in range(rounds):
        checks = [request for point in candidates for request in session.everywhere(point)]
        count = max(0, session.remaining // (rounds - index) - session.scene_count)
        # On a rig the probes must travel with the checks; otherwise they wait to learn which point won.
        if not session.batches:
            session.render(checks, retry=True)
            losses |= {point.tobytes(): (session.mean_loss(point), point) for point in candidates}
            best = min(losses.values(), key=lambda entry: entry[0])[1]
        probes = np.clip(
            rng.normal(
                candidates[-1] if session.batches else best, SPREAD * radius / _RADIUS * 0.6, (count, len(space))
            ),
            0,
            1,
        )
        session.render(checks + [(place % session.scene_count, point) for place, point in enumerate(probes)])
        losses |= {point.tobytes(): (session.mean_loss(point), point) for point in candidates}
        best = min(losses.values(), key=lambda entry: entry[0])[1]
        if index and best is not candidates[-1]:
            radius /= 2
        fusion.refit(best)
        fusion.keep(best)
        candidates = [_descend(session, best, radius, rng)]
        yield [*candidates, best]
