"""SIDD RAW as a tensorflow-datasets builder that needs no TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from reen_jax import files, raw
from reen_jax.data import sidd

# Three of SIDD's ten scenes, so that seven remain for training, as in the ReEn-GAN paper.
TEST_SCENES = ("003", "006", "009")


class SiddRaw(tfds.core.GeneratorBasedBuilder):
    """Noisy and clean 12-bit mosaics, split by scene. `source` is SIDD Medium or Small RAW as downloaded."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, source: files.PathLike, **options: Any) -> None:
        self._source = Path(source)
        super().__init__(**{"file_format": "array_record"} | options)

    def _info(self) -> tfds.core.DatasetInfo:
        mosaic = tfds.features.Tensor(shape=(None, None), dtype=np.uint16, encoding="zlib")
        features = {
            "name": tfds.features.Text(),
            "scene": tfds.features.Text(),
            "pattern": tfds.features.ClassLabel(names=list(raw.PATTERNS)),
            "noisy": mosaic,
            "clean": mosaic,
            "white_balance": tfds.features.Tensor(shape=(2,), dtype=np.float32),
            "color_matrix": tfds.features.Tensor(shape=(3, 3), dtype=np.float32),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), description=self.__doc__
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        splits: dict[str, list[sidd.Capture]] = {}
        for capture in sidd.captures(self._source):
            splits.setdefault("test" if capture.scene in TEST_SCENES else "train", []).append(capture)
        return {name: self._generate_examples(captures) for name, captures in splits.items()}

    def _generate_examples(self, captures: list[sidd.Capture]) -> Iterator[tuple[str, dict[str, Any]]]:
        for capture in captures:
            noisy, clean = (sidd.read_frame(capture, path) for path in (capture.noisy, capture.clean))
            example = {"name": capture.name, "scene": capture.scene, "pattern": capture.pattern}
            colours = {name: np.array(getattr(noisy, name), np.float32) for name in ("white_balance", "color_matrix")}
            yield capture.name, example | colours | {"noisy": noisy.mosaic, "clean": clean.mosaic}
