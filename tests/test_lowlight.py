import dataclasses
import functools
import json
import logging
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import support

from reen_jax import colour, images, lowlight, metrics, raw, tune
from reen_jax.data import noise, series, synthesis
from reen_jax.errors import InputError
from reen_jax.jobs import enhance as enhance_job
from reen_jax.jobs import lowlight as lowlight_job
from reen_jax.jobs import tune as tune_job
from reen_jax.lowlight import sources
from reen_jax.models import lowlight as network
from reen_jax.models.architecture import LowLightArchitecture
from reen_jax.models.generators import count_weights
from reen_jax.models.unet import Modulation
from reen_jax.raw import develop
from reen_jax.raw.frame import split

NOISE = synthesis.Noise(2e-4, 4e-4)


def dark(exposure=0.02, index=2, noise=NOISE, size=(96, 128), **camera):
    photo = support.captures(size)[index].reference()
    sensor = synthesis.Camera(**{"bit_depth": 14, "black_level": 512} | camera)
    return photo, synthesis.capture(photo, sensor, exposure, noise, np.random.default_rng(0))


def psnr(image, wanted):
    return metrics.over_frame(metrics.psnr, image, wanted)


@functools.cache
def random_model(portable=True, modulation=3):
    shape, rng = LowLightArchitecture((8, 8, 8), (3, 3), modulation, portable), np.random.default_rng(0)
    base, filters = network.initial_weights(shape, 0)
    layers = jax.tree.map(lambda leaf: (leaf + rng.normal(0, 0.05, leaf.shape)).astype(np.float32), base | filters)
    return lowlight.Model(shape, layers, (10, 100))


def test_the_paper_preset_has_the_papers_weights():
    shape = LowLightArchitecture.from_json(support.config("lowlight", "paper").model.to_dict())
    assert [count_weights(part) for part in network.initial_weights(shape, 0)] == [7_760_748, 29_560]


def test_modulation_is_a_depthwise_convolution():
    rng = np.random.default_rng(0)
    features, kernel, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 7, 9, 4), (5, 5, 4), 4))
    layout = ("NHWC", "HWIO", "NHWC")
    filtered = jax.lax.conv_general_dilated(
        features, kernel[:, :, None], (1, 1), "SAME", dimension_numbers=layout, feature_group_count=4
    )
    ours = Modulation(5).apply({"params": {"kernel": kernel, "bias": bias}}, features, 0.3)
    np.testing.assert_allclose(ours, features + 0.3 * (filtered + bias), atol=1e-5)


@pytest.mark.parametrize("portable", [True, False])
def test_alpha2_of_zero_is_the_base_network_exactly(portable):
    model, frame = random_model(portable), dark()[1]
    layers = {name: layer for name, layer in model.layers.items() if "Modulation" not in name}
    base = lowlight.Model(dataclasses.replace(model.architecture, modulation=0), layers, (10, 10))
    plain, at_zero, at_half = (
        lowlight.enhance(frame, m, ratio=50, alpha2=a, bits=16) for m, a in ((base, 0.0), (model, 0.0), (model, 0.5))
    )
    np.testing.assert_array_equal(at_zero, plain)
    assert not np.array_equal(at_half, plain)


def test_alpha2_follows_alpha1():
    model = random_model()
    assert [model.alpha2(alpha1) for alpha1 in (2, 10, 55, 100, 300)] == [0, 0, 0.5, 1, 1]
    assert model.alpha2(50, "proportional") == 0.5
    assert dataclasses.replace(model, ends=(100, 10)).alpha2(10) == 1


@pytest.mark.parametrize(("portable", "modulation"), [(True, 3), (False, 5)])
def test_tiles_agree_with_the_whole_frame(portable, modulation):
    model, frame = random_model(portable, modulation), dark(size=(540, 610), pattern="GBRG")[1]
    whole, tiled = (lowlight.enhance(frame, model, ratio=50, tile=tile, bits=16) for tile in (None, 360))
    assert whole.std() > 1000 and np.abs(whole.astype(int) - tiled).max() <= 2


def test_changing_an_alpha_does_not_recompile(caplog):
    frame = dark()[1]
    lowlight.enhance(frame, random_model(), ratio=10)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        made = {
            lowlight.enhance(frame, random_model(), ratio=r, alpha2=a).tobytes()
            for r, a in ((20, 0), (20.5, 1), (70, "between"))
        }
        assert len(made) == 3 and not caplog.records


@pytest.mark.parametrize(
    "camera",
    [
        {"pattern": "RGGB"},
        {"pattern": "GRBG", "white_balance": (1.2, 2.9)},
        {"pattern": "GBRG", "color_matrix": ((1.9, -0.7, -0.2), (-0.1, 1.3, -0.2), (0.1, -0.9, 1.8))},
        {"pattern": "BGGR", "white_balance": (2.5, 1.2), "color_matrix": ((1, 0, 0), (0, 1, 0), (0, 0, 1))},
    ],
)
def test_the_shipped_weights_beat_plain_gain_in_the_right_colours_on_any_camera(camera):
    photo, frame = dark(**camera)
    image = lowlight.enhance(frame, ratio=50)
    assert psnr(image, photo) > psnr(develop.develop(frame, 50), photo) + 3
    # In linear light, since smoothing keeps the mean only there.
    means = [colour.srgb_to_linear(images.to_unit(one)).mean(axis=(0, 1)) for one in (image, photo)]
    np.testing.assert_allclose(*means, rtol=0.05, atol=0.003)


def test_the_shipped_weights_are_small():
    assert (support.ROOT / "reen_jax/lowlight/lowlight.safetensors").stat().st_size < 1.5e6


def test_a_chosen_ratio_undoes_a_change_of_exposure():
    ratios = [lowlight.choose_ratio(dark(exposure)[1]) for exposure in (0.01, 0.04)]
    assert ratios[0] / ratios[1] == pytest.approx(4, rel=0.1)
    assert lowlight.choose_ratio(dark(0.0, noise=synthesis.Noise())[1]) == 300


@pytest.mark.parametrize("pattern", raw.PATTERNS)
def test_every_flip_and_transpose_keeps_the_bayer_phase(pattern):
    colours, rng = np.tile(np.reshape(list(pattern), (2, 2)), (5, 6)), np.random.default_rng(0)
    for turn in [*range(8)] * 5:
        patch = sources.oriented(colours[sources.window(colours.shape, pattern, 8, turn, rng)], turn)
        assert patch.shape == (8, 8) and (split(patch, "RGGB") == list("RGGB")).all()


@pytest.mark.parametrize(("shot", "read"), [(2e-4, 4e-4), (3e-3, 1e-2)])
def test_noise_is_recovered_from_ordinary_frames(shot, read):
    planted = synthesis.Noise(shot, read)
    fitted = noise.fit(dark(25 * read, index, planted, (256, 384), black_level=1024)[1] for index in (0, 2, 7))
    np.testing.assert_allclose(fitted, planted, rtol=0.15)


def test_noise_cannot_be_fitted_to_a_blank_frame():
    with pytest.raises(InputError, match="too small, clipped or clean"):
        noise.fit([dark(0.0, noise=synthesis.Noise())[1]])


def write_series(folder, names=("0,1s", "shot_1s", "10 S"), pattern="GRBG"):
    for index in range(3):
        for name, exposure in zip(names, (0.01, 0.1, 1), strict=True):
            raw.save(
                f"{folder}/scene{index}/{name}.dng",
                dark(exposure, index, synthesis.Noise(), (48, 64), pattern=pattern)[1],
            )


@pytest.mark.parametrize("with_libraw", [False, True])
def test_a_real_patch_lines_up_with_its_target_at_an_exposure_that_was_not_shot(with_libraw):
    write_series("own")
    found, rng = series.load("own"), np.random.default_rng(0)
    assert [shot.seconds for shot in found[0].shots] == [0.1, 1, 10]
    source = sources.Real(found[:2], found[2:], Path("frames").resolve(), 0.1, with_libraw)
    for _ in range(16):
        exposure, wanted = source.sample(5, 32, rng)
        green = (colour.srgb_to_linear(wanted) @ np.linalg.inv(exposure.matrix).T)[::2, 1::2, 1]
        assert exposure.alpha1 == 50 and np.corrcoef(exposure.planes[..., 1].ravel(), green.ravel())[0, 1] > 0.97
        # The dark frame has steps of 0.003 once it is amplified.
        assert with_libraw or np.median(np.abs(exposure.planes[..., 1] * 50 - green)) < 0.002


def test_exposure_times_come_from_names_or_from_the_files():
    write_series("own", ("1_250s", "1-25s", "0.4s"))
    assert [shot.seconds for shot in series.load("own")[0].shots] == [0.004, 0.04, 0.4]
    raw.save("own/scene0/IMG_1.dng", dataclasses.replace(dark(size=(48, 64))[1], exposure_time=0.125))
    assert series.load("own")[0].shots[2].seconds == 0.125
    assert raw.load("own/scene0/IMG_1.dng", exposure_time="1/250").exposure_time == 0.004
    raw.save("own/scene1/shot_1_10s.dng", dark(size=(48, 64))[1])
    with pytest.raises(InputError, match="may mean 10 s or 1/10 s"):
        series.load("own")
    raw.save("own/scene0/IMG_2.dng", dark(size=(48, 64))[1])
    with pytest.raises(InputError, match=r"IMG_2.dng: does not say its exposure time"):
        series.load("own")


def touch(root, locations):
    for location in locations:
        (path := Path(root, location)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@support.needs_shared
def test_the_real_index_of_the_multi_exposure_set():
    shutil.copytree(support.SHARED / "data/lowlight/cel_lists", "set")
    with pytest.raises(InputError, match=r"missing, though train.JSON lists it"):
        series.load("set")
    for index in Path("set").glob("*.JSON"):
        touch("set", (shot["location"] for scene in json.loads(index.read_text()).values() for shot in scene.values()))
    found = {one.name: one for one in series.load("set")}
    assert [sum(one.is_held_out == side for one in found.values()) for side in (False, True)] == [249, 40]
    odd = next(one for name, one in found.items() if name.endswith("indoor_104"))
    assert [(shot.seconds, shot.path.parent.name) for shot in odd.shots[::4]] == [(0.1, "10"), (10, "0.1")]


@support.needs_shared
def test_the_real_lists_of_sid():
    shutil.copytree(support.SHARED / "data/lowlight/sid_lists", "sid")
    for index in Path("sid").glob("Sony*"):
        touch("sid", (word for word in index.read_text().split() if word.endswith(".ARW")))
    found = series.load("sid")
    assert [sum(one.is_held_out == side for one in found) for side in (False, True)] == [161, 47]
    assert sum(len(one.inputs(0.1)) for one in found if not one.is_held_out) == 1865


def test_training_freezes_the_base_and_its_weights_serve_the_enhance_job():
    write_series("own")
    config = support.config("lowlight", **{"data.series": "own", "specialist": True, "isp_budget": 0})
    result = lowlight_job.run(config, "w")
    assert set(result["held_out"]["psnr"]) == {"adaptive", "base", "specialist"} and not result["synthetic"]
    with lowlight_job._open(config, "w") as (trainings, _):
        base, tuned = trainings.base(1.0), lowlight.load_model("w")
    jax.tree.map(np.testing.assert_array_equal, base.layers, {name: tuned.layers[name] for name in base.layers})
    assert tuned.ends == (10, 100) and np.abs(tuned.layers["Modulation_0"]["kernel"]).max() > 0

    portrait = dataclasses.replace(dark(size=(48, 64))[1], quarter_turns=1, exposure_time=0.1)
    raw.save("night/a.dng", portrait)
    enhance_job.run(support.config("enhance", scenes="night", checkpoint="w", exposure=5.0, bits=16, sweep=True), "out")
    expected = lowlight.enhance(raw.load("night/a.dng"), tuned, ratio=50, bits=16, upright=False)
    np.testing.assert_array_equal(images.read("out/a.png"), np.rot90(expected))
    assert images.read("out/sweeps/a.png").shape[1] > 1000
    with pytest.raises(InputError, match="not a saved proxy"):
        tune.load_proxy("w/lowlight.safetensors")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ratio": 5.0, "exposure": 1.0}, "keep one"),
        ({"exposure": 1.0}, "does not say its exposure time"),
        ({"ratio": -2.0}, "above 0"),
        ({"alpha2": "1.5"}, "from 0 to 1"),
        ({"alpha2": "betwen"}, "did you mean 'between'"),
        ({"bits": 12}, "8 or 16"),
        ({"checkpoint": "nowhere"}, "nowhere: missing"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(changes, cause):
    with pytest.raises(InputError, match=cause):
        enhance_job.run(support.config("enhance", **changes), "out")
    assert not Path("out").exists()


def test_the_network_gives_references_for_tuning_and_the_result_says_so():
    bare = [dataclasses.replace(scene, reference=None) for scene in support.captures()[:3]]
    support.write_scenes("s", bare)
    support.write_yaml(
        "isp.yaml", {"kind": "python", "function": f"{support.TOY}:render", "parameters": support.PARAMETERS}
    )
    config = support.config("tune", scenes="s", isp="isp.yaml", lowlight="shipped", ratio=2.0, method="measured")
    summary = tune_job.run(config, "w")
    assert len(summary["model_made_references"]) == 3 and summary["improved"]
    assert "model-made" in Path("w/report.html").read_text()
