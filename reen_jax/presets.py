"""What the files in `configs/` share."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from reen_jax.errors import InputError, unknown
from reen_jax.models.architecture import Architecture, LowLightArchitecture


def base(job: str) -> ConfigDict:
    config = ConfigDict()
    config.job = job
    config.scenes = ""  # a scenes folder; empty for the built-in synthetic sample
    config.isp = ""  # an ISP description; empty for the built-in ISP
    config.sample_size = (256, 384)  # height and width of the built-in sample
    return config


def apply(config: ConfigDict, preset: str, presets: Mapping[str, Mapping[str, Any]]) -> ConfigDict:
    """Changes the dotted keys that `presets` lists for `preset`."""
    if preset and preset not in presets:
        raise InputError(unknown("preset", preset, presets))
    config.lock()
    config.update_from_flattened_dict(presets.get(preset, {}))
    return config


def _stage(steps: int, learning_rate: float, **more: Any) -> ConfigDict:
    # With `steps` at 0, the length is `epochs` passes over the training pairs.
    return ConfigDict(
        {"steps": steps, "epochs": 0, "batch_size": 12, "patch": 48, "learning_rate": learning_rate, **more}
    )


def proxy_base(job: str) -> ConfigDict:
    """The keys of the ReEn-GAN jobs, with the compact model's values; docs/papers.md explains each."""
    config = base(job)
    config.sample_size = (128, 192)
    config.seed = 0
    config.cluster = ""
    config.distributed = {"coordinator": "", "processes": 1, "process": 0}
    config.data = {
        "images": 96,
        "sets": 8,
        "whole_share": 0.25,
        "stages": True,
        "held_out": 0.25,
        "crop": 0,
        "photos": "",
        "exposure": (0.4, 0.6),
    }
    config.model = dataclasses.asdict(Architecture())
    config.loss = {
        "l1": 0.01,
        "pixel_scale": 4095.0,
        "vgg": 0.0,
        "vgg_weights": "timm/vgg16.tv_in1k",
        "colour": 10.0,
        "adversarial": 0.1,
    }
    config.decay = True
    config.betas = (0.9, 0.99)
    config.interval = 500
    judge = {"discriminator_rate": 5e-4, "discriminator_widths": (16, 24, 32)}
    config.re_stage = _stage(1000, 4e-3, **judge)
    config.en_stage = _stage(1000, 4e-3, **judge)
    config.joint = _stage(1000, 2e-3, reconstruction_share=1.0)
    config.tuning = {"steps": 200, "epochs": 0, "learning_rate": 0.02}
    config.baseline_widths = (20, 32, 48)
    config.seeds = 1
    config.params = ""
    return config


def _each_stage(**values: Any) -> dict[str, Any]:
    return {f"{stage}.{key}": value for stage in ("re_stage", "en_stage", "joint") for key, value in values.items()}


PROXY_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _each_stage(steps=8, batch_size=4, patch=16)
    | {"sample_size": (32, 48), "data.images": 6, "data.sets": 2, "interval": 4, "tuning.steps": 4}
    | {
        "model.reconstruction": (8,),
        "model.enhancement": (8, 8),
        "model.decoder_kernels": (1,),
        "baseline_widths": (8,),
    }
    | {"re_stage.discriminator_widths": (8,), "en_stage.discriminator_widths": (8,)},
    # The compact model with the VGG loss, small enough for Table 5 on two cores.
    "small": _each_stage(steps=300, batch_size=8, patch=32) | {"loss.vgg": 0.1, "seeds": 3},
    # The compact model at its best: many scenes, the final image alone, and a long schedule.
    "long": {"data.images": 1200, "data.sets": 10, "data.whole_share": 0.1, "data.stages": False, "data.held_out": 0.1}
    | {
        "data.exposure": (0.15, 1.5),
        "joint.steps": 36_000,
        "joint.patch": 32,
        "joint.batch_size": 16,
        "joint.learning_rate": 3e-3,
        "interval": 4000,
    },
    # Sections 4.2 to 4.4. The patch size and the discriminators' widths are ours: the paper gives none.
    "paper": _each_stage(steps=0, patch=256)
    | {"data.images": 28, "data.sets": 100, "data.whole_share": 1.0, "data.held_out": 0.3, "sample_size": (256, 384)}
    | {"model.reconstruction": (16, 32, 64, 128, 256), "model.enhancement": (8, 16, 32, 64), "model.anchored": False}
    | {"model.encoder_kernels": (3, 3), "model.decoder_kernels": (3, 3), "model.pyramid": (2, 4, 16, 32)}
    | {"loss.l1": 0.01, "loss.vgg": 1.0, "loss.colour": 10.0, "loss.adversarial": 1.0, "decay": False}
    | {"re_stage.epochs": 300, "re_stage.learning_rate": 2e-4, "re_stage.discriminator_rate": 5e-5}
    | {"en_stage.epochs": 200, "en_stage.learning_rate": 1e-3, "en_stage.discriminator_rate": 5e-4}
    | {"re_stage.discriminator_widths": (64, 128, 256), "en_stage.discriminator_widths": (32, 64, 128, 256, 256)}
    | {"joint.epochs": 150, "joint.learning_rate": 5e-4, "joint.batch_size": 8}
    | {"tuning.steps": 0, "tuning.epochs": 20, "tuning.learning_rate": 5e-6, "baseline_widths": (16, 32, 64, 128, 256)},
}


def proxy_job(job: str, preset: str) -> ConfigDict:
    return apply(proxy_base(job), preset, PROXY_PRESETS)


def detection_base(job: str) -> ConfigDict:
    """The keys of the detection jobs; docs/detection.md explains each."""
    config = base(job)
    config.detector = "facebook/detr-resnet-50"
    config.objective = "detector"
    config.classes = "Car=car,Pedestrian=person,Person_sitting=person,Cyclist=person,person=person"
    config.paper_classes = (
        "Car=car,Pedestrian=person,Person_sitting=person,person=person,Cyclist=bicycle,bicycle=bicycle"
    )
    config.ignored = "DontCare,Van,Truck,Tram,Misc"
    config.exposure = 0.1
    config.shot = 2e-3
    config.read_deviation = 4e-3
    config.max_colour_error = 0.0
    config.max_clipped_percent = 0.0
    config.split_by_drive = True
    config.folds = 1
    config.frames = 24
    config.frame_steps = 24
    config.budget = 300
    config.method = "auto"
    config.seed = 0
    config.cluster = ""
    return config


DETECTION_PRESETS: dict[str, dict[str, Any]] = {"tiny": {"budget": 40, "sample_size": (128, 192), "frame_steps": 2}}


def _schedule(steps: int, learning_rate: float) -> dict[str, Any]:
    return {
        "steps": steps,
        "epochs": 0,
        "batch_size": 4,
        "patch": 48,
        "learning_rate": learning_rate,
        "decay": "cosine",
    }


def _both_trainings(**values: Any) -> dict[str, Any]:
    return {f"{stage}.{key}": value for stage in ("base", "modulation") for key, value in values.items()}


_LOWLIGHT_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _both_trainings(steps=6, batch_size=2, patch=16) | {"model.widths": (8, 8), "isp_budget": 0},
    # The recipe of the weights that ship with the package.
    "shipped": {"data.any_camera": True, "data.held_out": 0.05, "base.steps": 40_000, "modulation.steps": 3000}
    | {
        "base.patch": 64,
        "modulation.patch": 64,
        "base.learning_rate": 2e-3,
        "modulation.learning_rate": 1e-3,
        "interval": 5000,
        "isp_budget": 0,
    },
    # The paper gives no rate for the modulation, so it gets the base network's schedule.
    "paper": _both_trainings(steps=0, batch_size=1, patch=512, learning_rate=1e-4, decay="step")
    | {"base.epochs": 2000, "modulation.epochs": 1000, "data.libraw_targets": True, "interval": 10_000}
    | {"model.widths": (32, 64, 128, 256, 512), "model.decoder_kernels": (3, 3), "model.portable": False},
}


def lowlight_job(job: str, preset: str) -> ConfigDict:
    """The keys of the low-light trainings, with the compact network's values; docs/lowlight.md explains each."""
    config = ConfigDict({"job": job, "seed": 0, "interval": 2000, "specialist": False, "isp_budget": 300})
    config.distributed = {"coordinator": "", "processes": 1, "process": 0}
    config.data = {"series": "", "photos": "", "clean": "", "noise_from": "", "held_out": 0.25}
    config.data.update({"shot": 2e-4, "read_deviation": 4e-4, "any_camera": False, "libraw_targets": False})
    config.exposure = {"taken": 0.1, "first": 1.0, "last": 10.0, "test": 5.0, "full": 10.0}
    config.model = dataclasses.asdict(LowLightArchitecture())
    del config.model.biases
    config.base = _schedule(5000, 3e-3)
    config.modulation = _schedule(2500, 3e-4)
    return apply(config, preset, _LOWLIGHT_PRESETS)
