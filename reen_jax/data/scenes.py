"""A scene: one capture and what is known of how it should look. Pixels are read only on demand."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from reen_jax import files, images
from reen_jax.data.labels import Label
from reen_jax.data.marks import Marks
from reen_jax.raw import Frame


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """One capture.

    Attributes:
        name: Unique among the scenes of a run.
        frame: Reads the capture.
        digest: Changes whenever the capture does.
        reference: Reads the wanted image: H x W x 3 in uint8 or uint16.
        clean: Reads a low-noise capture of the same view; its render is the reference.
        goal_digest: Changes whenever the reference, the clean capture or the marks do.
        marks: Where the charts are.
        group: Scenes of one group show the same content, so a split keeps them together.
        source: What messages call the reference.
        labels: The objects that it shows, for detection.
        is_model_made: Whether a network made the reference.
    """

    name: str
    frame: Callable[[], Frame]
    digest: str
    reference: Callable[[], np.ndarray] | None = None
    clean: Callable[[], Frame] | None = None
    goal_digest: str = ""
    marks: Marks | None = None
    group: str | None = None
    source: str | None = None
    labels: tuple[Label, ...] | None = None
    is_model_made: bool = False

    @classmethod
    def from_arrays(
        cls,
        name: str,
        frame: Frame,
        reference: np.ndarray | None = None,
        *,
        marks: Marks | None = None,
        group: str | None = None,
    ) -> "Scene":
        """A scene held in memory. `reference` is H x W x 3 in uint8, uint16 or floats in 0..1."""
        scene = cls(name, lambda: frame, frame.digest(), goal_digest=files.digest(marks), marks=marks, group=group)
        return scene if reference is None else scene.with_reference(reference)

    def with_reference(self, reference: np.ndarray) -> "Scene":
        image = images.as_rgb(reference, f"the reference of {self.name}")
        goal = files.digest([hashlib.sha256(image.data).hexdigest(), self.marks, self.labels])
        return dataclasses.replace(self, reference=lambda: image, clean=None, goal_digest=goal, is_model_made=False)


def split(scenes: Sequence[Scene], held_out: float, seed: int) -> tuple[list[Scene], list[Scene]]:
    """Shuffles `scenes` and holds out about the share `held_out` of their groups.

    With fewer than three groups, none is held out.
    """
    order = np.random.default_rng(seed).permutation(len(scenes))
    shuffled = [scenes[index] for index in order]
    groups = list(dict.fromkeys(scene.group or scene.digest for scene in shuffled))
    count = min(max(round(len(groups) * held_out), 1), len(groups) - 1) if len(groups) >= 3 and held_out else 0
    held = set(groups[:count])
    tuning = [scene for scene in shuffled if (scene.group or scene.digest) not in held]
    return tuning, [scene for scene in shuffled if (scene.group or scene.digest) in held]


def clean_twin(scene: Scene) -> Scene:
    """The scene's clean capture as a scene of its own; its render at the start settings is the reference."""
    assert scene.clean
    return Scene(f"{scene.name} (clean)", scene.clean, files.digest([scene.digest, scene.goal_digest]))


def cropped(scene: Scene, side: int) -> Scene:
    """The scene's central `side` x `side` pixels."""

    def cut(array: np.ndarray) -> np.ndarray:
        top, left = (max(0, length - side) // 4 * 2 for length in array.shape[:2])
        return np.ascontiguousarray(array[top : top + side // 2 * 2, left : left + side // 2 * 2])

    def frame(read: Callable) -> Frame:
        whole = read()
        return dataclasses.replace(whole, mosaic=cut(whole.mosaic))

    return dataclasses.replace(
        scene,
        frame=functools.partial(frame, scene.frame),
        digest=files.digest([scene.digest, side]),
        reference=scene.reference and (lambda: cut(scene.reference())),  # type: ignore[misc]
        clean=scene.clean and functools.partial(frame, scene.clean),
        marks=None,
    )


def spread_over_groups(scenes: list[Scene], count: int) -> list[Scene]:
    """`count` scenes, with a second from any group only once each group has one."""
    rank: dict[Scene, int] = {}
    taken: dict[str, int] = {}
    for scene in scenes:
        group = scene.group or scene.digest
        rank[scene] = taken[group] = taken.get(group, 0) + 1
    return sorted(scenes, key=rank.__getitem__)[:count]
