"""A descent of a whole-frame objective through the proxy's images."""

import functools

import jax
import numpy as np
import optax

from reen_jax.models.generators import ProxyNetwork
from reen_jax.tune import descent, hazards
from reen_jax.tune.proxy import fused
from reen_jax.tune.session import Session

_REMEMBERED_RENDERS = 6
# The deviation of the trial moves that stand in for a gradient.
_TRIAL_SIZE = 0.05

_frame = jax.jit(fused, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _pull_back(network: ProxyNetwork, arrays: tuple, point: jax.Array, gradient: jax.Array) -> jax.Array:
    """A gradient by the frame's pixels, as one by the point."""
    model, capture, correction = arrays
    return jax.vjp(lambda at: fused(network, model, capture, correction, at)[0].clip(0, 1), point)[1](gradient)[0]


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


def descend(session: Session, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Adam on the proxy, one scene a step. It returns the mean of the later steps, which is less noisy."""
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
        point = np.clip(point - 2 / steps * (high - low) * np.asarray(direction), low, high)
        path.append(point)
    return session.space.snap(
        hazards.steer(hazards.corners(session.history), np.mean(path[steps // 2 :], axis=0), centre)
    )
