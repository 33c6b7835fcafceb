"""The two trainings: the base network at the first exposure, then the modulation alone at the last."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from reen_jax import files, images, metrics
from reen_jax.lowlight import enhancing
from reen_jax.lowlight.model import Model
from reen_jax.lowlight.sources import Case, Example, Source
from reen_jax.models import lowlight
from reen_jax.models.architecture import LowLightArchitecture
from reen_jax.train import distributed, fit, loop

_WATCHED_CASES = 2


@dataclasses.dataclass(frozen=True)
class Schedule:
    """
    Attributes:
        steps, epochs: The length; with `steps` at 0, `epochs` times one patch of each scene.
        decay: "cosine", or "step" for the paper's tenth of the rate from halfway on.
    """

    steps: int
    epochs: int
    batch_size: int
    patch: int
    learning_rate: float
    decay: str

    def optimiser(self, steps: int) -> optax.GradientTransformation:
        rate = self.learning_rate
        if self.decay == "step":
            return optax.flatten(optax.adam(optax.piecewise_constant_schedule(rate, {steps // 2: 0.1})))
        falling = optax.warmup_cosine_decay_schedule(0, rate, min(200, steps // 10), steps, rate / 100)
        return optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), optax.adam(falling, b2=0.99)))


def scores(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """Mean PSNR and SSIM of (image, wanted) pairs."""
    rows = [[metrics.over_frame(metric, *pair) for metric in (metrics.psnr, metrics.ssim)] for pair in pairs]
    return dict(zip(("psnr", "ssim"), np.mean(rows, axis=0).tolist(), strict=True))


def output(model: Model, case: Case, alpha2: float | str = "between") -> np.ndarray:
    return enhancing.enhance(case.frame, model, ratio=case.alpha1, alpha2=alpha2, bits=16, upright=False)


@dataclasses.dataclass(frozen=True)
class Trainings:
    """Trainings on one source. Each has a folder named after its settings, so none is done twice."""

    source: Source
    folder: Path
    architecture: LowLightArchitecture
    base_schedule: Schedule
    tuning_schedule: Schedule
    seed: int
    interval: int

    def _fit(self, start: Model, frozen: Model | None, exposures: Sequence[float], identity: dict[str, Any]) -> Model:
        """Trains `start`'s layers at `exposures`, beside those of `frozen`."""
        schedule, fixed = (self.tuning_schedule, frozen.layers) if frozen else (self.base_schedule, {})
        steps = schedule.steps or max(1, schedule.epochs * self.source.count // schedule.batch_size)
        size = min(schedule.patch, self.source.smallest_side) // 2 * 2
        network = lowlight.LowLightNetwork(start.architecture, loop.compute_dtype())

        def loss(layers: loop.Tree, batch: Example, others: loop.Tree) -> tuple[jax.Array, loop.Terms]:
            image, wanted = lowlight.apply(network, layers | others, batch[0], 1.0), batch[1]
            # Beyond the range, an output is right once it is on the right side.
            error = abs(image - wanted) * ~(((wanted >= 1) & (image > 1)) | ((wanted <= 0) & (image < 0)))
            return error.mean(), {}

        def sample(rng: np.random.Generator) -> Example:
            return self.source.sample(exposures[int(rng.integers(len(exposures)))], size, rng)

        def evaluate(layers: loop.Tree) -> tuple[dict[str, float], np.ndarray]:
            model = dataclasses.replace(start, layers=layers | fixed)
            cases = itertools.islice(self.source.cases(exposures[-1]), _WATCHED_CASES)
            pairs = [(output(model, case, 1.0), case.wanted) for case in cases]
            return scores(pairs), images.to_unit(np.vstack([images.shrink(image, 512) for image in pairs[0]]))

        identity = identity | {"seed": self.seed, "exposures": exposures, "schedule": dataclasses.asdict(schedule)}
        identity["architecture"] = dataclasses.asdict(start.architecture)
        with distributed.claim(self.folder / f"{identity['job']}-{files.digest(identity)[:8]}", identity) as folder:
            trainer = loop.Trainer(loss, schedule.optimiser(steps), schedule.batch_size)
            options = {"steps": steps, "interval": self.interval, "seed": self.seed}
            layers = fit.fit(trainer, start.layers, sample, evaluate, folder, frozen=fixed, **options)
        return dataclasses.replace(start, layers=layers | fixed)

    def base(self, *exposures: float) -> Model:
        """A network with no modulation, for one exposure in seconds or for several at once."""
        shape, alpha1 = dataclasses.replace(self.architecture, modulation=0), exposures[0] / self.source.taken
        start = Model(shape, lowlight.initial_weights(shape, self.seed)[0], (alpha1, alpha1))
        return self._fit(start, None, exposures, {"job": "base"})

    def adaptive(self, first: float, last: float, filter_size: int | None = None) -> Model:
        """The base network of `first` seconds, with modulation layers that are tuned for `last`."""
        base = self.base(first)
        shape = dataclasses.replace(self.architecture, modulation=filter_size or self.architecture.modulation)
        start = Model(shape, lowlight.initial_weights(shape, self.seed)[1], (base.ends[0], last / self.source.taken))
        return self._fit(
            start, base, [last], {"job": "modulation", "after": [first, dataclasses.asdict(self.base_schedule)]}
        )

    def score(self, model: Model, seconds: float, alpha2: float | str = "between") -> dict[str, float]:
        return scores((output(model, case, alpha2), case.wanted) for case in self.source.cases(seconds))
