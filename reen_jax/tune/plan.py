"""Everything that can be checked and decided before the first render."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reen_jax.data import alignment, marks, views
from reen_jax.data import scenes as scene_sets
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp import Isp, Space
from reen_jax.raw import Frame
from reen_jax.tune import iso, objectives
from reen_jax.tune.objectives import Objective

# Beyond this, another scene costs more renders than it gives back.
_MAX_SCENES = 16
_RENDERS_PER_TUNING_SCENE = 25
_RENDERS_PER_HELD_OUT_SCENE = 16


class Plan(NamedTuple):
    """
    Attributes:
        unused: The names of scenes that the budget or the objective has no use for.
        first: The scene that the space is fitted to.
        pixels: Of the largest frame.
        window: The size of each window of a view.
        nodes, isos: For a table, its ISO values and each scene's; otherwise empty.
    """

    space: Space
    tuning: list[Scene]
    held_out: list[Scene]
    unused: list[str]
    first: Scene
    pixels: int
    window: tuple[int, int]
    nodes: tuple[float, ...]
    isos: Mapping[Scene, float]

    @property
    def table_proof(self) -> int:
        """The renders that the proof of a table adds to that of a single setting."""
        return _table_proof(len(self.tuning) + len(self.held_out), len(self.nodes))


def _table_proof(scenes: int, nodes: int) -> int:
    return nodes and scenes + 6 * (nodes - 1)


def check_scene(isp: Isp, scene: Scene) -> Frame:
    """Reads all of a scene's files, and refuses any that does not suit the others or the ISP."""
    frame = scene.frame()
    isp.check(frame)
    if scene.reference:
        alignment.aligned_reference(scene, frame, isp.geometry)
    if scene.clean:
        scene.clean()
    marks.regions(scene.marks, isp.geometry, isp.geometry.size(frame.mosaic.shape), f"charts of {scene.name}")
    return frame


def space_for(isp: Isp, frame: Frame, scenes: Sequence[Scene], objective: Objective) -> Space:
    space = isp.space(frame)
    if "reference" in objective.needs and any(scene.clean for scene in scenes):
        # Such a reference only knows the start's own colour and tone.
        space = space.lock([parameter.name for parameter in space.parameters if parameter.affects_colour])
    if not len(space):
        raise InputError(f"{isp.source}: no parameter is left to tune; list some under `parameters`, unlocked.")
    return space


def make(
    isp: Isp,
    scenes: Sequence[Scene],
    objective: Objective,
    budget: int,
    held_out: float | Sequence[Scene],
    seed: int,
    nodes: Sequence[float] | str | None = None,
) -> Plan:
    """
    Args:
        held_out: The share of `scenes` to hold out, or the held-out scenes themselves.
    """
    if not scenes:
        raise InputError("there are no scenes to tune on; give at least one.")
    usable = objectives.usable_scenes(objective, list(scenes))
    isos = {} if nodes is None else iso.of_scenes([*usable, *(held_out if isinstance(held_out, Sequence) else ())])

    def some(among: list[Scene], count: int) -> list[Scene]:
        count = min(_MAX_SCENES, count)
        return iso.interleaved(isos, among)[:count] if isos else scene_sets.spread_over_groups(among, count)

    if isinstance(held_out, Sequence):
        held = objectives.usable_scenes(objective, list(held_out)) if held_out else []
        tuning = [scene for scene in usable if scene.digest not in {other.digest for other in held}]
    elif 0 <= held_out < 1:
        tuning, held = iso.split(isos, held_out, seed) if isos else scene_sets.split(usable, held_out, seed)
        held = some(held, max(1, budget // _RENDERS_PER_HELD_OUT_SCENE))
    else:
        raise InputError(f"held_out is {held_out}; give a share from 0 up to, but not including, 1.")
    tuning = list({scene.digest: scene for scene in tuning}.values())
    tuning = some(tuning, max(2, budget // _RENDERS_PER_TUNING_SCENE))
    if not tuning:
        raise InputError("every scene is held out; leave at least one to tune on.")
    used = [*tuning, *held]
    chosen = () if nodes is None else iso.choose_nodes(nodes, [isos[scene] for scene in tuning])
    least = sum(2 + bool(scene.clean) for scene in used) + len(tuning) + _table_proof(len(used), len(chosen))
    if budget < least:
        raise InputError(f"budget {budget} does not even cover scoring {len(used)} scenes; give {least} or more.")

    first = min(tuning, key=lambda scene: scene.name)
    first_frame = first.frame()
    pixels, smallest = 0, views.WINDOW
    for scene in used:
        frame = check_scene(isp, scene)
        isp.check_alike(first_frame, frame)
        if objective.frame_terms and any(side % 2 for side in isp.geometry.size(frame.mosaic.shape)):
            raise InputError(f"{isp.source}: an objective of whole frames needs an output with even sides; crop it so.")
        pixels, smallest = (max(pixels, frame.mosaic.size), min(smallest, *isp.geometry.size(frame.mosaic.shape)))
    unused = [scene.name for scene in scenes if scene not in used]
    side = smallest // 2 * 2
    return Plan(
        space_for(isp, first_frame, used, objective),
        tuning,
        held,
        unused,
        first,
        pixels,
        (side, side),
        chosen,
        {scene: isos[scene] for scene in used if isos},
    )
