"""A frozen, differentiable stand-in for an ISP, and its files."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import files, images, tensorfile
from reen_jax.data import views
from reen_jax.data.scenes import Scene
from reen_jax.data.views import Array, Capture, Target, View
from reen_jax.errors import InputError
from reen_jax.isp import Space
from reen_jax.isp.description import Geometry
from reen_jax.models import encoding, generators
from reen_jax.models.generators import Architecture, ProxyNetwork, Weights
from reen_jax.tune import kriging

VERSION = 1
FILE_NAME = "proxy.safetensors"


class Memory(NamedTuple):
    """What a proxy holds of one scene: its view, and R real renders of it (points and windows)."""

    view: View
    points: np.ndarray
    windows: np.ndarray


class Correction(NamedTuple):
    """The network's errors at a scene's real renders, ready to be interpolated."""

    interpolant: kriging.Interpolant
    at_anchor: Array
    whitened: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Proxy:
    """The network plus its errors at real renders: exact where it has a render, and learned elsewhere.

    Attributes:
        memories: By the digest of each scene that it knows.
        variogram: How errors are interpolated; None leaves the network's output as it is.
        trust: The network's weight, from 0 to 1.
        box: The lowest and highest coordinates at which it has seen renders; None for the whole space.
    """

    network: ProxyNetwork
    weights: Weights
    memories: Mapping[str, Memory]
    variogram: kriging.Variogram | None = None
    trust: float = 1.0
    box: tuple[np.ndarray, np.ndarray] | None = None
    geometry: Geometry = Geometry()  # noqa: RUF009 (it is frozen)

    @property
    def space(self) -> Space:
        return self.network.space

    @functools.cached_property
    def _corrections(self) -> dict[str, Correction | None]:
        """By scene, so that a slider over `predict` does not redo them."""
        return {}

    def knows(self, scene: Scene) -> bool:
        return scene.digest in self.memories

    def memory(self, scene: Scene) -> Memory:
        if not self.knows(scene):
            raise InputError(f"the proxy has never seen scene {scene.name}; add it with `proxy.with_scenes`.")
        return self.memories[scene.digest]

    def with_scenes(self, start_renders: Mapping[Scene, np.ndarray]) -> "Proxy":
        """A proxy that knows these scenes too, given the ISP's render of each at the start settings."""
        memories = dict(self.memories)
        for scene, start in start_renders.items():
            known = next(iter(memories.values()), None)
            side = min(views.WINDOW, min(start.shape[:2]) // 2 * 2)
            count, *size = known.windows.shape[1:4] if known else (views.WINDOWS, side, side)
            if start.shape[0] < size[0] or start.shape[1] < size[1]:
                raise InputError(
                    f"scene {scene.name} is smaller than the proxy's {size[0]}-pixel windows; leave it out."
                )
            planes = self.geometry.apply(scene.frame().planes(), cell=2)
            view = views.make(planes, start, None, count=count, size=(size[0], size[1]))
            memories.setdefault(
                scene.digest, Memory(view, np.asarray([self.space.start_point], np.float32), view.cut(start)[None])
            )
        return dataclasses.replace(self, memories=memories)

    def correction(self, memory: Memory, size: int) -> Correction | None:
        """The correction from `memory`, padded to `size` renders besides the first."""
        if self.variogram is None:
            return None
        predicted = [generators.predict(self.network, self.weights, memory.view.capture, p) for p in memory.points]
        errors = images.to_unit(memory.windows) - np.float32(self.trust) * np.stack(predicted)
        interpolant = kriging.interpolant(
            self.variogram, np.asarray(encoding.features(self.space, memory.points)), size
        )
        whitened = np.tensordot(interpolant.whitening[:, : len(errors) - 1], errors[1:] - errors[0], 1)
        return Correction(interpolant, errors[0], jnp.asarray(whitened))

    def predict(self, scene: Scene, params: Mapping[str, Any] | None = None) -> np.ndarray:
        """The windows of the scene's view, N x H x W x 3 in 0..1, as the ISP would render them."""
        memory = self.memory(scene)
        model = self.weights, self.variogram, self.trust
        if scene.digest not in self._corrections:
            self._corrections[scene.digest] = self.correction(memory, max(1, len(memory.points) - 1))
        point = np.asarray(self.space.encode(params or {}), np.float32)
        return np.clip(fused(self.network, model, memory.view.capture, self._corrections[scene.digest], point), 0, 1)

    def save(self, folder: files.PathLike) -> Path:
        arrays = {"weights": self.weights, "variogram": self.variogram._asdict() if self.variogram else {}}
        arrays["box"] = dict(zip(("low", "high"), self.box or (), strict=False))
        arrays["memories"] = {
            digest: {"corners": view.corners, "points": points, "windows": windows}
            | {"capture": view.capture._asdict(), "target": view.target._asdict()}
            for digest, (view, points, windows) in self.memories.items()
        }
        header = {
            "version": VERSION,
            "architecture": dataclasses.asdict(self.network.architecture),
            "space": self.space.to_json(),
            "trust": self.trust,
            "geometry": dataclasses.asdict(self.geometry),
        }
        path = Path(folder) / FILE_NAME
        tensorfile.write(path, header, arrays)
        return path


def fused(
    network: ProxyNetwork,
    model: tuple[Weights, kriging.Variogram | None, float],
    capture: Capture,
    correction: Correction | None,
    point: jax.Array | np.ndarray,
) -> jax.Array:
    """A proxy's windows at `point`, as a pure function of its arrays."""
    weights, variogram, trust = model
    image = trust * generators.predict(network, weights, capture, point)
    if correction is None:
        return image
    coefficients = kriging.basis(variogram, correction.interpolant, encoding.features(network.space, point[None]))[0]
    return image + correction.at_anchor + jnp.tensordot(coefficients, correction.whitened, 1, precision="highest")


def load_proxy(path: files.PathLike) -> Proxy:
    """Loads a proxy from its file, or from the workdir of the run that made it."""
    header, arrays = tensorfile.read(path, FILE_NAME, VERSION, "a saved proxy")
    memories = {
        digest: Memory(View(m["corners"], Capture(**m["capture"]), Target(**m["target"])), m["points"], m["windows"])
        for digest, m in arrays.get("memories", {}).items()
    }
    return Proxy(
        network=ProxyNetwork(Architecture.from_json(header["architecture"]), Space.from_json(header["space"])),
        weights=arrays["weights"],
        memories=memories,
        variogram=kriging.Variogram(**arrays["variogram"]) if "variogram" in arrays else None,
        trust=header["trust"],
        box=(arrays["box"]["low"], arrays["box"]["high"]) if "box" in arrays else None,
        geometry=Geometry(tuple(header["geometry"]["crop"]), header["geometry"]["scale"]),
    )


def likely_error(
    network: ProxyNetwork, variogram: kriging.Variogram, correction: Correction, point: jax.Array
) -> jax.Array:
    """An error of the size that `fused` is expected to make at `point`, in the pattern of its errors so far."""
    variance = kriging.posterior(variogram, correction.interpolant, encoding.features(network.space, point[None]))[0, 0]
    count = jnp.maximum(correction.interpolant.whitening.any(axis=0).sum(), 1)
    # The whitened errors are like independent draws, so their sum is one more.
    signs = (-1.0) ** np.arange(len(correction.whitened), dtype=np.float32)
    return jnp.sqrt((jnp.maximum(variance, 0) + 1e-10) / count) * jnp.tensordot(signs, correction.whitened, 1)
