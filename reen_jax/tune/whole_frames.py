"""The default method for objectives of a whole frame, such as a detector's.

Each round teaches the proxy the neighbourhood of the best settings, and descends the objective through it. If the
objective is smooth, that is all. If it is rough, the standings of all real renders say which settings are best and
where to probe, and find what a gradient cannot see, such as a module that is better off.
Matching references first would be cheaper, but misleads: the smoothing that PSNR likes hides objects from a detector.
"""

import functools
from collections.abc import Iterator

import numpy as np

from reen_jax import images
from reen_jax.isp.space import SPREAD
from reen_jax.tune import frame_descent, hazards, probes, standings
from reen_jax.tune.fusion import Fusion
from reen_jax.tune.session import Request, Session

# The standings are fitted anew after each helping of a round's probes.
_ROUNDS, _HELPINGS = 4, 4
# The settings that are rated at once, and how many of them contend for one render.
_CANDIDATES, _CONTENDERS = 128, 8
# The deviations of a standing that are added to it when the best one is sought.
_CAUTION = 0.5
_RADIUS = 0.25
# Roughness is the median over so many fades. On our tasks L1, PSNR and SSIM have under 0.05, and DETR 0.07 to 0.3.
_LINES, _ROUGH = 5, 0.05


def roughness(session: Session) -> float:
    """How far the loss strays from a parabola, as a share of its range, while a start's render fades into a probe's."""
    rendered = [render for render in session.history[session.scene_count :] if render.windows is not None]
    objective, shares, strays = session.objective, np.linspace(0, 1, 5), []
    for probe in rendered[:_LINES]:
        scene, image = session.scenes[probe.scene], session.image(probe.scene, probe.point)
        assert image is not None
        first, last = images.to_unit(session.start_render(scene)), images.to_unit(image)
        fades = (images.from_unit(first + share * (last - first), np.uint16) for share in shares)
        losses = [objective.total(objective.of_frame(fade, scene)) for fade in fades]
        if np.ptp(losses):
            strays.append(np.abs(losses - np.polyval(np.polyfit(shares, losses, 2), shares)).max() / np.ptp(losses))
    # A score that no fade changes, such as a count, has no slope to descend either.
    return float(np.median(strays)) if strays else 1.0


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
    """The point of the best standing near the `known` ones."""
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
    # A single round has too few renders for standings to mean much.
    is_rough = functools.cache(lambda: rounds > 1 and roughness(session) > _ROUGH)
    for index in range(rounds):
        checks = session.everywhere(candidate)
        count = max(0, session.remaining // (rounds - index) - len(checks) * (index > 0))
        # On a rig the probes travel with the checks; otherwise each helping learns from those before it.
        along = _probes(session, model, centre if model else candidate, count, rng) if session.batches else []
        session.render(checks + along, retry=True)
        proven = sorted([*proven, (session.mean_loss(candidate), candidate)], key=lambda entry: entry[0])
        ranked = [point for _, point in proven]
        radius *= 1 if ranked[0] is candidate else 0.7
        centre = centre if model else ranked[0]
        helpings = [] if session.batches else [len(part) for part in np.array_split(range(count), _HELPINGS)]
        for helping in (0, *helpings):
            session.render(_probes(session, model, centre, helping, rng))
            if len(session.history) > session.scene_count and is_rough():
                model = _standings(session, size)
                centre = _favourite(session, model, [centre, *ranked], rng)
        fusion.learn(session.history)
        fusion.refit(centre)
        # A scene has few renders for so many parameters, so the network, which sees all scenes, counts in full.
        fusion.keep(centre, least_trust=1.0)
        if not model or index + 1 < rounds:
            candidate = frame_descent.descend(session, centre, radius, rng)
        yield [centre if model else candidate, *ranked]
