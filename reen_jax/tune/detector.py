"""A frozen DETR as an objective: its matching loss against a scene's labels, and its detections."""

import functools
import hashlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

from reen_jax import files, images
from reen_jax.average_precision import Objects
from reen_jax.data import labels
from reen_jax.data.labels import Label
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError, unknown
from reen_jax.isp.description import Geometry
from reen_jax.models import detr
from reen_jax.tune.frame_losses import FrameLoss

# The weights of DETR's own training.
_L1_WEIGHT, _OVERLAP_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 2.0, 0.1
_LONGEST, _SHORTEST = 1333, 800
# Sides are stretched to a multiple of this, so that frames of nearly one size share one compilation.
_SIZE_STEP = 64
_SURE_LABEL = 0.7


class Classes(NamedTuple):
    """How a data set's labels map to the detector's classes.

    Attributes:
        of_label: The detector's class for each label's name, in lower case.
        ignored: Names of labels inside which detections do not count. Any other label is background.
    """

    of_label: Mapping[str, str]
    ignored: Collection[str] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.of_label.values()))

    def appear_in(self, scene: Scene) -> bool:
        return any(label.name.lower() in self.of_label for label in scene.labels or ())


def _sides(boxes: Any) -> Any:
    """... x 4 centres and sizes to left, top, right, bottom."""
    return boxes @ np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)


def _centres(sides: Any) -> Any:
    return sides @ np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]], np.float32)


def _area(low: jax.Array, high: jax.Array) -> jax.Array:
    return jnp.maximum(high - low, 0).prod(axis=-1) + 1e-9


def _shared_area(a: jax.Array, b: jax.Array) -> jax.Array:
    return _area(jnp.maximum(a[..., :2], b[..., :2]), jnp.minimum(a[..., 2:], b[..., 2:]))


def _box_cost(a: jax.Array, b: jax.Array) -> jax.Array:
    """L1 on centres and sizes, plus one minus the generalised overlap, of boxes given by their sides."""
    shared = _shared_area(a, b)
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    hull = _area(jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:]))
    return _L1_WEIGHT * jnp.abs(_centres(a - b)).sum(axis=-1) + _OVERLAP_WEIGHT * (2 - shared / union - union / hull)


def _assign(costs: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """For each query, the index of its object, or -1."""
    objects, matched = np.flatnonzero(is_object), np.full(len(costs), -1, np.int32)
    queries, chosen = scipy.optimize.linear_sum_assignment(np.nan_to_num(np.asarray(costs)[:, objects]))
    matched[queries] = objects[chosen]
    return matched


@jax.jit
def matching_loss(outputs: detr.Outputs, wanted: jax.Array, truth: Objects) -> jax.Array:
    """DETR's set loss over the detector's classes `wanted`, against upright boxes.

    The other classes count as "no object", since the labels say nothing of them, and a query that lies
    in an ignored region is left alone.
    """
    log_shares = jax.nn.log_softmax(outputs.logits)
    others = jax.nn.logsumexp(log_shares.at[:, wanted].set(-jnp.inf), axis=-1)
    of_object, sides = log_shares[:, wanted[jnp.maximum(truth.classes, 0)]], _sides(outputs.boxes)[:, None]
    is_object, box_costs = (truth.classes >= 0) & ~truth.is_crowd, _box_cost(sides, truth.boxes)
    costs = jax.lax.stop_gradient(box_costs - jnp.exp(of_object))
    matched = jax.pure_callback(_assign, jax.ShapeDtypeStruct((len(costs),), jnp.int32), costs, is_object)
    pairs = matched[:, None] == jnp.arange(len(is_object))
    is_ignored = ((_shared_area(sides, truth.boxes) > 0.5 * _area(sides[..., :2], sides[..., 2:])) & ~is_object).any(
        axis=1
    )
    background = _NO_OBJECT_WEIGHT * ((matched < 0) & ~is_ignored)
    classification = -((pairs * of_object).sum() + background @ others) / (pairs.sum() + background.sum() + 1e-6)
    return classification + (pairs * box_costs).sum() / jnp.maximum(pairs.sum(), 1)


@functools.partial(jax.jit, static_argnums=1)
def _prepare(image: jax.Array, quarter_turns: int) -> jax.Array:
    upright = jnp.rot90(image, quarter_turns)
    scale = min(1.0, _LONGEST / max(upright.shape[:2]), _SHORTEST / min(upright.shape[:2]))
    height, width = (-(-round(side * scale) // _SIZE_STEP) * _SIZE_STEP for side in upright.shape[:2])
    return jax.image.resize(upright, (height, width, 3), "bilinear")


class Detector:
    """Images are an ISP's output as the sensor lies; the detector sees them upright."""

    def __init__(self, source: str = detr.HUB_NAME, geometry: Geometry | None = None) -> None:
        module, self._weights, self.class_names = detr.load(source)
        self._geometry = geometry or Geometry()
        self._version = files.digest([float(leaf.sum()) for leaf in jax.tree.leaves(jax.device_get(self._weights))])

        def forward(weights: Any, image: jax.Array) -> detr.Outputs:
            return module.bind({"params": weights})(image)

        self._forward = jax.jit(forward)
        self._gradient = jax.jit(jax.grad(lambda image, weights, *goal: matching_loss(forward(weights, image), *goal)))
        # A render is looked at for its loss, its score and its picture. What is kept of it is small.
        self._seen: dict[bytes, detr.Outputs] = {}
        self._layout = functools.cache(lambda scene: ((frame := scene.frame()).mosaic.shape, frame.quarter_turns))

    def _outputs(self, image: np.ndarray, scene: Scene) -> detr.Outputs:
        key = hashlib.sha256(np.ascontiguousarray(image).data).digest() + scene.digest.encode()
        if key not in self._seen:
            self._seen[key] = jax.device_get(self._forward(self._weights, _prepare(image, self._layout(scene)[1])))
        return self._seen[key]

    def indices(self, classes: Classes) -> np.ndarray:
        for name in classes.names:
            if name not in self.class_names:
                raise InputError("classes: " + unknown("class of the detector", name, self.class_names))
        return np.array([self.class_names.index(name) for name in classes.names], np.int32)

    def _margins(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """Where the ISP's output begins on the sensor and how much of it it spans, for each side of a box."""
        height, width = self._layout(scene)[0]
        cut = np.divide(self._geometry.crop, (width, height) * 2)
        return np.tile(cut[:2], 2), np.tile(1 - cut[:2] - cut[2:], 2)

    def truth(self, scene: Scene, classes: Classes) -> Objects:
        """The scene's labels on the upright output."""
        (origin, span), rows = self._margins(scene), []
        for name, box, is_crowd in scene.labels or ():
            sides = np.clip((box - origin) / span, 0, 1)
            if (name.lower() in classes.of_label or name.lower() in classes.ignored) and np.all(sides[2:] > sides[:2]):
                kind = classes.names.index(classes.of_label[name.lower()]) if name.lower() in classes.of_label else -1
                rows.append((kind, is_crowd, *labels.turned(sides, self._layout(scene)[1])))
        table = np.array(rows, np.float32).reshape(-1, 6)
        return Objects(table[:, 0].astype(np.int32), table[:, 2:], np.ones(len(table), np.float32), table[:, 1] > 0)

    def detect(self, codes: np.ndarray, scene: Scene, classes: Classes) -> Objects:
        """Each query as its likeliest of `classes`, on the upright output."""
        outputs = self._outputs(images.to_unit(codes), scene)
        shares = scipy.special.softmax(outputs.logits, axis=-1)[:, self.indices(classes)]
        return Objects(
            shares.argmax(axis=1), _sides(outputs.boxes).clip(0, 1), shares.max(axis=1), np.zeros(len(shares), bool)
        )

    def label(self, reference: np.ndarray, scene: Scene) -> list[Label]:
        """What the detector is sure of in the reference, as the scene's labels."""
        everything = Classes({name: name for name in self.class_names})
        found, (origin, span) = self.detect(reference, scene, everything), self._margins(scene)
        return [
            Label(
                everything.names[kind],
                tuple((origin + span * labels.turned(box, -self._layout(scene)[1])).round(4).tolist()),
            )
            for kind, box, share in zip(found.classes, found.boxes, found.scores, strict=True)
            if share >= _SURE_LABEL
        ]

    def loss(self, classes: Classes) -> FrameLoss:
        wanted = self.indices(classes)

        def goal(scene: Scene) -> tuple[np.ndarray, Objects]:
            # Padded with empty ignored regions, so that the number of objects does not recompile.
            truth = self.truth(scene, classes)
            spare = -len(truth.classes) % 128 or 128
            padded = (np.pad(field, [(0, spare)] + [(0, 0)] * (field.ndim - 1)) for field in truth[1:])
            return wanted, Objects(np.pad(truth.classes, (0, spare), constant_values=-1), *padded)

        def gradient(image: np.ndarray, scene: Scene) -> jax.Array:
            prepared, back = jax.vjp(lambda pixels: _prepare(pixels, self._layout(scene)[1]), jnp.asarray(image))
            return back(self._gradient(prepared, self._weights, *goal(scene)))[0]

        version = files.digest([self._version, dict(classes.of_label), sorted(classes.ignored)])
        return FrameLoss(
            "detector", lambda image, scene: matching_loss(self._outputs(image, scene), *goal(scene)), gradient, version
        )
