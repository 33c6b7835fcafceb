"""Settings that vary with ISO: a row for each node, interpolated between them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.data import scenes as scene_sets
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp import Params, Space

MAX_NODES = 8
_MOST_CHOSEN_NODES = 5


def mixing(nodes: Sequence[float], isos: Sequence[float]) -> np.ndarray:
    """For each of `isos`, the weight of each node: linear in log(ISO), and constant beyond the ends."""
    return np.array([np.interp(np.log(isos), np.log(nodes), own) for own in np.eye(len(nodes))]).T


@dataclasses.dataclass(frozen=True)
class Table:
    """The settings at each of `isos`, which rise."""

    space: Space
    isos: tuple[float, ...]
    rows: tuple[Params, ...]

    def at(self, iso: float) -> Params:
        """Numbers are linear in log(ISO) and then rounded. Choices follow the nearer node, or the lower at a tie."""
        weights = mixing(self.isos, [iso])[0].round(12)
        nearest = self.rows[weights.argmax()]
        if weights.max() == 1:
            return nearest
        numbers = (p for p in self.space.parameters if not p.choices and len({row[p.name] for row in self.rows}) > 1)
        between = {p.name: p.round(float(weights @ [row[p.name] for row in self.rows])) for p in numbers}
        return self.space.decode(self.space.encode(nearest | between))


@dataclasses.dataclass(frozen=True)
class Nodes:
    """`count` points of `space` side by side, as one point of `wide`. One node is a plain setting."""

    space: Space
    count: int = 1

    @functools.cached_property
    def wide(self) -> Space:
        if self.count == 1:
            return self.space
        parameters, locked = [], []
        for node in range(self.count):
            name = {old: f"{node}:{old}" for old in self.space.start}
            locked += [(name[old], value) for old, value in self.space.locked]
            for p in self.space.parameters:
                links = {"at_least": p.at_least and name[p.at_least], "at_most": p.at_most and name[p.at_most]}
                needs = tuple((name[other], value) for other, value in p.needs)
                parameters.append(dataclasses.replace(p, name=name[p.name], needs=needs, **links))  # type: ignore[arg-type]
        return Space(tuple(parameters), tuple(locked))

    def spread(self, point: jax.Array, weights: jax.Array) -> jax.Array:
        """One wide point and S x K `weights` to S x D points: a differentiable `Table.at`, without its rounding."""
        rows, parameters = point.reshape(self.count, -1), self.space.parameters
        if self.count == 1:
            return jnp.repeat(rows, len(weights), axis=0)
        spans = np.array([p.span if p.log else 1 for p in parameters], np.float32)
        on_log_scale = jnp.log(jnp.matmul(weights, jnp.exp(rows * spans), precision="highest")) / spans
        numbers = jnp.where(
            np.array([p.log for p in parameters]), on_log_scale, jnp.matmul(weights, rows, precision="highest")
        )
        return jnp.where(np.array([bool(p.choices) for p in parameters]), rows[weights.argmax(axis=1)], numbers)

    def table(self, point: np.ndarray, isos: Sequence[float]) -> Table:
        return Table(self.space, tuple(isos), tuple(map(self.space.decode, point.reshape(self.count, -1))))


def of_scenes(scenes: Sequence[Scene]) -> dict[Scene, float]:
    isos = {}
    for scene in scenes:
        if not (iso := (frame := scene.frame()).iso):
            raise InputError(
                f"{frame.path or scene.name}: does not say its ISO; give each scene an `iso` in sensor.yaml."
            )
        isos[scene] = iso
    return isos


def choose_nodes(nodes: Sequence[float] | str, isos: Sequence[float]) -> tuple[float, ...]:
    """The given nodes, checked; or for "auto" the scenes' own levels, thinned to an even spread if they are many."""
    levels = np.unique(isos)
    if len(levels) < 2:
        raise InputError(f"every tuning scene has ISO {levels[0]:g}, so there is no table to make; add other levels.")
    if isinstance(nodes, str):
        if nodes != "auto":
            raise InputError(f"nodes is {nodes!r}; give auto, or ISO values such as 100,400,1600.")
        even = np.linspace(np.log(levels[0]), np.log(levels[-1]), _MOST_CHOSEN_NODES)
        thinned = levels[np.abs(np.log(levels) - even[:, None]).argmin(axis=1)]
        nodes = (levels if len(levels) <= _MOST_CHOSEN_NODES else thinned).tolist()
    chosen = tuple(sorted(set(map(float, nodes))))
    if not 2 <= len(chosen) <= MAX_NODES or not all(0 < node < math.inf for node in chosen):
        raise InputError(f"nodes are {list(nodes)}; give from 2 to {MAX_NODES} different ISO values above 0.")
    for node, weight in zip(chosen, mixing(chosen, isos).max(axis=0), strict=True):
        if weight < 0.25:
            raise InputError(
                f"no tuning scene is near the node at ISO {node:g}; add one, raise `budget` or drop the node."
            )
    return chosen


def _by_level(isos: Mapping[Scene, float], scenes: Sequence[Scene]) -> list[list[Scene]]:
    """In bins of half a stop, since automatic ISO gives nearly every capture a value of its own."""
    bins = {scene: round(2 * math.log2(isos[scene] / 100)) for scene in scenes}
    return [[scene for scene in scenes if bins[scene] == level] for level in sorted(set(bins.values()))]


def interleaved(isos: Mapping[Scene, float], scenes: Sequence[Scene]) -> list[Scene]:
    """`scenes` in an order whose every beginning covers the levels, the outermost first, and varies the content."""
    levels = _by_level(isos, scenes)
    levels = [some[index % len(some) :] + some[: index % len(some)] for index, some in enumerate(levels)]
    levels = levels[:1] + levels[:0:-1]
    return [scene for turn in itertools.zip_longest(*levels) for scene in turn if scene]


def split(isos: Mapping[Scene, float], held_out: float, seed: int) -> tuple[list[Scene], list[Scene]]:
    """As `scenes.split`, at each level by itself, unless groups tie the levels together."""
    scenes = list(isos)
    parts = [scenes] if any(scene.group for scene in scenes) else _by_level(isos, scenes)
    tuning, held = (
        [s for part in side for s in part]
        for side in zip(*(scene_sets.split(p, held_out, seed) for p in parts), strict=True)
    )
    tuning, held = (tuning, held) if held else scene_sets.split(scenes, held_out, seed)
    return sorted(tuning, key=lambda scene: scene.group or ""), sorted(held, key=lambda scene: scene.group or "")
