"""The paper's steps over one workdir. Each step makes what it lacks, and finds what is already made."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from reen_jax import data, files, images, isp
from reen_jax.data import Scene, sample
from reen_jax.data import scenes as scene_sets
from reen_jax.data.pairs import Pairs, draw_points
from reen_jax.data.renderer import Renderer, open_renderer
from reen_jax.errors import InputError
from reen_jax.isp import Isp
from reen_jax.models import vgg
from reen_jax.models.generators import Architecture, ProxyNetwork, Weights
from reen_jax.train import distributed, loop, stages
from reen_jax.train.recipes import Recipe
from reen_jax.tune import Proxy, plan

_SECTIONS = {"reconstruction": "re_stage", "enhancement": "en_stage", "joint": "joint"}
_REMEMBERED_SCENES = 24
_SCORED_PAIRS = 96

Scores = dict[str, dict[str, float]]


def _isp(config: ConfigDict) -> Isp:
    return isp.load(config.isp) if config.isp else isp.from_mapping({"kind": "builtin", "space": "paper"})


def _scenes(config: ConfigDict) -> tuple[list[Scene], list[Scene]]:
    """The training and the held-out scenes."""
    section = config.data
    if config.scenes:
        scenes = data.load_scenes(config.scenes)
    else:
        paths = files.with_suffix(Path(section.photos), images.SUFFIXES) if section.photos else None
        if paths == []:
            raise InputError(f"{section.photos}: no PNG, TIFF or JPEG photos; check data.photos.")
        print(f"No scenes were given, so this runs on synthetic RAW made from {section.photos or 'the sample photos'}.")
        photos = {path.stem: images.read(path) for path in paths} if paths else sample.photos()
        scenes = sample.varied_scenes(photos, 2 * section.images, config.sample_size, section.exposure)
    training, held_out = scene_sets.split(scenes, section.held_out, seed=0)
    training = scene_sets.spread_over_groups(training, section.images)
    held_out = scene_sets.spread_over_groups(held_out, max(1, round(section.images * section.held_out)))
    return tuple(
        [scene_sets.cropped(s, section.crop) if section.crop else s for s in part] for part in (training, held_out)
    )  # type: ignore[return-value]


def architecture(config: ConfigDict) -> Architecture:
    return Architecture.from_json(config.model.to_dict())


def _recipe(config: ConfigDict, stage: str, pairs: Pairs) -> Recipe:
    section, weights = config[_SECTIONS[stage]], config.loss
    recipe = Recipe(
        stage=stage,
        steps=section.steps or section.epochs * max(1, len(pairs.training) // section.batch_size),
        learning_rate=section.learning_rate,
        l1=weights.l1 * weights.pixel_scale,
        vgg=weights.vgg * (stage != "enhancement"),
        colour=weights.colour * (stage != "reconstruction"),
        decay=config.decay,
        betas=config.betas,
    )
    if stage == "joint":
        is_staged = pairs.has_stages and bool(config.model.enhancement)
        return dataclasses.replace(recipe, reconstruction_share=section.reconstruction_share * is_staged)
    judged = {"discriminator_rate": section.discriminator_rate, "discriminator_widths": section.discriminator_widths}
    return dataclasses.replace(recipe, adversarial=weights.adversarial, **judged)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One data set, and the trainings on it. Each training has a folder named after its settings."""

    folder: Path
    renderer: Renderer
    pairs: Pairs
    training: list[Scene]
    held_out: list[Scene]
    vgg_weights: vgg.VggWeights | None

    def network(self, config: ConfigDict) -> ProxyNetwork:
        return ProxyNetwork(architecture(config), self.pairs.space, loop.compute_dtype())

    def _identity(self, config: ConfigDict, stage: str) -> dict[str, Any]:
        model, section = config.model.to_dict(), config[_SECTIONS[stage]]
        if stage == "reconstruction":
            del model["enhancement"], model["pyramid"]
        recipe = dataclasses.asdict(_recipe(config, stage, self.pairs))
        identity = {"job": _SECTIONS[stage], "model": model, "recipe": recipe, "seed": config.seed}
        identity |= {"batch_size": section.batch_size, "patch": section.patch}
        return identity | {"after": [self._identity(config, earlier) for earlier in self._before(config, stage)]}

    def _before(self, config: ConfigDict, stage: str) -> list[str]:
        is_staged = stage == "joint" and self.pairs.has_stages and config.model.enhancement
        return ["reconstruction", "enhancement"] if is_staged else []

    def train(self, config: ConfigDict, stage: str) -> tuple[Weights, Scores, Path]:
        """The generator weights of `stage` once trained, its held-out scores, and its folder."""
        if stage != "joint" and not (self.pairs.has_stages and config.model.enhancement):
            raise InputError(
                "a stage alone needs a two-stage model and an ISP whose enhancement can be turned off; add "
                "`reconstruction` to its description, or run joint.py, which can learn from the final image alone."
            )
        start: Weights = {}
        for earlier in self._before(config, stage):
            start |= self.train(config, earlier)[0]
        identity, section = self._identity(config, stage), config[_SECTIONS[stage]]
        recipe = _recipe(config, stage, self.pairs)
        with distributed.claim(self.folder / f"{identity['job']}-{files.digest(identity)[:8]}", identity) as folder:
            options = {
                "batch_size": section.batch_size,
                "patch": section.patch,
                "interval": config.interval,
                "seed": config.seed,
            }
            frozen = self.vgg_weights if recipe.vgg else None
            weights, scores = stages.train(
                self.network(config), recipe, self.pairs, folder, start=start, vgg_weights=frozen, **options
            )
        return weights, scores, folder

    def proxy(self, config: ConfigDict, weights: Weights) -> Proxy:
        proxy = Proxy(
            ProxyNetwork(architecture(config), self.pairs.space), weights, {}, geometry=self.renderer.isp.geometry
        )
        scenes = [*self.training[:_REMEMBERED_SCENES], *self.held_out[:_REMEMBERED_SCENES]]
        return proxy.with_scenes({scene: self.pairs.start_render(scene) for scene in scenes})

    def fidelity(self, config: ConfigDict, weights: Weights) -> Scores:
        pairs = self.pairs
        chosen = pairs.held_out or pairs.training
        cases = (
            (pairs.planes(pair.scene), pairs.start_render(pair.scene), pair.point, pairs.image(pair.final))
            for pair in chosen[:: -(-len(chosen) // _SCORED_PAIRS)]
        )
        return stages.fidelity(self.network(config), weights, cases)


@contextlib.contextmanager
def open_experiment(
    config: ConfigDict,
    workdir: files.PathLike | None,
    needs_vgg: bool,
    given: tuple[Isp, list[Scene], list[Scene]] | None = None,
) -> Iterator[Experiment]:
    """Checks the inputs, and generates the data if the workdir lacks it.

    Args:
        given: The ISP, the training and the held-out scenes, in place of the config's.
    """
    distributed.join(**config.distributed)
    target, training, held_out = given or (_isp(config), *_scenes(config))
    first = training[0].frame()
    space, pixels = target.space(first), 0
    for scene in (*training, *held_out):
        frame = plan.check_scene(target, scene)
        target.check_alike(first, frame)
        pixels = max(pixels, frame.mosaic.size)
    vgg_weights = vgg.load(config.loss.vgg_weights) if needs_vgg else None
    identity = {"job": "proxy", "ISP": target.fingerprint(), "parameters": files.digest(space.to_json())}
    identity |= {"data": config.data.to_dict(), "scenes": files.digest([s.digest for s in (*training, *held_out)])}
    points = draw_points(space, config.data.sets * (len(training) + len(held_out)), config.data.whole_share, seed=0)
    with (
        distributed.claim(workdir, identity) as folder,
        open_renderer(target, folder / "renders", pixels, config.cluster) as renderer,
    ):
        pairs = Pairs(renderer, space, training, held_out, points, config.data.stages)
        if jax.process_index() == 0:
            pairs.generate()
        distributed.wait_for_all("generated")
        yield Experiment(folder, renderer, pairs, training, held_out, vgg_weights)
