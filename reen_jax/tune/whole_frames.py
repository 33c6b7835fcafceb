"""The default method for objectives of a whole frame, such as a detector's.

Two models take turns. The objective's gradient through the proxy finds long steps where it is smooth. The
standings of real renders judge those steps, and find what a gradient cannot see, such as a module that is better off.
Matching references first would be cheaper, but misleads: the smoothing that PSNR likes hides objects from a detector.
"""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import optax

from reen_jax.isp.space import SPREAD
from reen_jax.models.generators import ProxyNetwork
from reen_jax.tune import descent, hazards, probes, standings
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.proxy import fused
from reen_jax.tune.session import Request, Session

# The standings are fitted anew after each helping of a round's probes.
_ROUNDS, _HELPINGS = 4, 4
# The settings that are rated at once, and how many of them contend for one render.
_CANDIDATES, _CONTENDERS = 128, 8
_CAUTION = 0.5
_REMEMBERED_RENDERS = 6
_RADIUS = 0.25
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


def _descend(session: Session, centre: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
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


def _standings(session: Session, size: int) -> standings.Standings:
    rows = [(render.point, render.scene, session.loss(render)) for render in session.history[-size:]]
    points, scenes, losses = map(np.array, zip(*rows, strict=True))
    return standings.Standings(session.space, points, scenes, losses, size)


def _about(session: Session, centre: np.ndarray, spread: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws about `centre`, which stands in for those where the ISP is likely to fail."""
    points = probes.drawn(session.space, centre, spread, count, rng)
    return np.where(hazards.is_safe(hazards.corners(session.history), points)[:, None], points, centre)


def _favourite(
    session: Session, model: standings.Standings, known: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The point of the best standing near the `known` ones. A doubtful standing counts as a worse one."""
    points = np.resize(known, (_CANDIDATES, len(session.space)))
    for spread in (SPREAD / 2, SPREAD / 3, SPREAD / 4, 0):
        mean, covariance = model.at(points)
        best = points[np.argmin(mean + _CAUTION * np.sqrt(np.maximum(np.diag(covariance), 0)))]
        points = np.vstack([best, _about(session, best, spread, _CANDIDATES - 1, rng)])
    return session.space.snap(best)


def _probes(
    session: Session, model: standings.Standings | None, centre: np.ndarray, count: int, rng: np.random.Generator
) -> list[Request]:
    """Each is the best of its own few candidates in one draw from the model (Thompson sampling)."""
    points: list[np.ndarray] = []
    while len(points) < count:
        candidates = _about(session, centre, SPREAD, _CANDIDATES, rng)
        drawn = rng.multivariate_normal(*model.at(candidates), method="eigh", check_valid="ignore") if model else None
        for group in np.arange(_CANDIDATES).reshape(-1, _CONTENDERS):
            points.append(candidates[group[0 if drawn is None else drawn[group].argmin()]])
    first = len(session.history)
    return [((first + place) % session.scene_count, point) for place, point in enumerate(points[:count])]


def search(session: Session) -> Iterator[list[np.ndarray]]:
    rng, fusion = np.random.default_rng(session.seed), Fusion(session, learned=True)
    centre = candidate = session.space.start_point
    model, radius = None, _RADIUS
    proven: list[tuple[float, np.ndarray]] = []
    size = min(standings.CAPACITY, session.remaining + session.scene_count)
    rounds = session.batches or max(1, min(_ROUNDS, session.remaining // (4 * session.scene_count)))
    for index in range(rounds):
        checks = session.everywhere(candidate)
        count = max(0, session.remaining // (rounds - index) - len(checks) * (index > 0))
        # On a rig the probes travel with the checks; otherwise each helping learns from those before it.
        session.render(checks + _probes(session, model, centre, count * bool(session.batches), rng), retry=True)
        proven.append((session.mean_loss(candidate), candidate))
        radius *= 1 if proven[-1][0] <= min(loss for loss, _ in proven) else 0.7
        for helping in [0, *map(len, np.array_split(range(count), _HELPINGS))] if not session.batches else [0]:
            session.render(_probes(session, model, centre, helping, rng)) if helping else None
            if len(session.history) > session.scene_count:
                model = _standings(session, size)
                centre = _favourite(session, model, [centre, *(point for _, point in proven)], rng)
        fusion.learn(session.history)
        fusion.refit(centre)
        # A scene has few renders for so many parameters, so the network, which sees all scenes, counts in full.
        fusion.keep(centre, least_trust=1.0)
        finalists = [centre, *(point for _, point in sorted(proven, key=lambda entry: entry[0]))]
        if index + 1 < rounds or rounds == 1:
            candidate = _descend(session, centre, radius, rng)
        # A single round has too few renders for standings to mean much.
        yield [candidate, *finalists] if rounds == 1 else finalists
