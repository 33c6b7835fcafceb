import json
import logging

import jax
import numpy as np
import pytest
import support
import yaml

from reen_jax import isp, metrics, raw, yamlfile
from reen_jax.data import synthesis
from reen_jax.errors import InputError
from reen_jax.isp import infinite_config

NEUTRAL = {"sharpen.is_enable": False, "color_saturation_enhancement.is_enable": False}


def config_for(frame, **values):
    return infinite_config.with_values(infinite_config.default(frame), values)


def capture(exposure=1.0, **camera):
    photo = support.captures((64, 96))[1].reference()
    return photo, synthesis.capture(
        photo, synthesis.Camera(**camera), exposure, synthesis.Noise(), np.random.default_rng(0)
    )


@support.needs_shared
def test_it_agrees_with_the_recordings_of_infinite_isp():
    folder = support.SHARED / "infinite-isp"
    shipped, recorded, within_one = yamlfile.read(folder / "configs.yml"), np.load(folder / "golden.npz"), []
    for name, case in json.loads((folder / "golden.json").read_text()).items():
        config = {section: dict(keys) for section, keys in shipped.items()}
        for setting, value in case["overrides"].items():
            config[setting.split(".")[0]][setting.split(".")[1]] = value
        image, expected = (
            isp.builtin.render(recorded[f"{name}/raw"], config),
            recorded[f"{name}/rgb"].astype(np.uint8),
        )
        assert metrics.over_frame(metrics.psnr, image, expected) >= 45, name
        within_one.append(np.abs(image.astype(int) - expected).ravel() <= 1)
    assert np.concatenate(within_one).mean() >= 0.99


@pytest.mark.parametrize(("pattern", "depth"), [("RGGB", 8), ("GRBG", 11), ("GBRG", 14), ("BGGR", 16)])
def test_it_undoes_synthesis_for_every_pattern_and_depth(pattern, depth):
    photo, frame = capture(pattern=pattern, bit_depth=depth, black_level=2 ** (depth - 5))
    image = isp.load().render(frame, NEUTRAL)
    # Each module drops its fractions, which at 8 bits darkens the picture visibly.
    np.testing.assert_allclose(image.mean(axis=(0, 1)), photo.mean(axis=(0, 1)), atol=8 if depth == 8 else 3)
    assert metrics.over_frame(metrics.psnr, image, photo) > 26


def test_new_values_do_not_recompile(caplog):
    target, (_, frame) = isp.from_mapping({"kind": "builtin", "space": "paper"}), capture()
    space, seen = target.space(frame), {target.render(frame).tobytes()}
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        seen |= {
            target.render(frame, space.decode(p)).tobytes() for p in np.random.default_rng(0).uniform(0.3, 1, (6, 18))
        }
        assert len(seen) == 7 and not caplog.records
        jax.jit(lambda x: x + 1)(1)
        assert caplog.records


def test_3a_for_white_balance_does_not_start_auto_exposure():
    _, frame = capture(exposure=0.05)
    users = config_for(
        frame, **{"auto_exposure.is_enable": True, "digital_gain.is_auto": False, "white_balance.r_gain": 1}
    )
    before = isp.builtin.render(frame.mosaic, users)
    after = isp.builtin.render(frame.mosaic, infinite_config.with_values(users, {"platform.render_3a": True}))
    assert after[..., 1].mean() == pytest.approx(before[..., 1].mean(), rel=0.2)
    assert not np.array_equal(before, after)


def test_auto_exposure_ends_at_the_top_gain_on_a_frame_that_stays_dark():
    _, frame = capture(exposure=0.002)
    config = config_for(frame, **{"auto_white_balance.is_enable": False, "auto_exposure.is_enable": True})
    at_top = isp.builtin.render(frame.mosaic, infinite_config.with_values(config, {"digital_gain.current_gain": 5}))
    config["platform"]["render_3a"] = True
    np.testing.assert_array_equal(isp.builtin.render(frame.mosaic, config), at_top)


def test_oecf_is_a_table_on_every_site():
    _, frame = capture(black_level=0)
    halving = config_for(frame, **{"oecf.is_enable": True, "oecf.r_lut": [code // 2 for code in range(4096)]})
    np.testing.assert_array_equal(
        isp.builtin.render(frame.mosaic, halving), isp.builtin.render(frame.mosaic // 2, config_for(frame))
    )


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("dead_pixel_correction.is_enable", True, "no dead_pixel_correction module"),
        ("black_level_correction.r_sat", 100, "r_sat must be above"),
        ("bayer_noise_reduction.g_std_dev_r", 0, "must be above 0"),
        ("sharpen.sharpen_strength", "1,5", "must be a number"),
        ("auto_white_balance.algorithm", "gray_world", "did you mean 'grey_world'"),
    ],
)
def test_a_bad_config_is_refused_by_name(setting, value, cause):
    _, frame = capture()
    with pytest.raises(InputError, match=cause):
        isp.builtin.render(frame.mosaic, config_for(frame, **{setting: value}))


@pytest.mark.parametrize("depth", [8, 12, 16])
def test_no_point_of_the_default_space_is_invalid(depth):
    frame, target = support.random_frame(bit_depth=depth, black_level=12.5), isp.load()
    space, rng = target.space(frame), np.random.default_rng(0)
    assert len(space) == 21 and space.parameters[0].high == 2 ** (depth + 1)
    for point in [*rng.random((40, 21)), *rng.integers(0, 2, (40, 21))]:
        params = space.decode(point)
        infinite_config.check(target.config(frame, params), "test")
        assert params["bayer_noise_reduction.r_std_dev_r"] <= params["bayer_noise_reduction.r_std_dev_s"]


def test_the_start_is_the_users_config_and_the_export_changes_only_what_was_tuned(tmp_path):
    _, frame = capture()
    odd = {"sharpen.sharpen_sigma": 0.5, "bayer_noise_reduction.r_std_dev_s": 1.25, "auto_exposure.is_enable": True}
    text = "# caméra\r\n" + yaml.safe_dump(config_for(frame, **odd)).replace("wts: 10", "wts: 10  # mine").replace(
        "\n", "\r\n"
    )
    (tmp_path / "mine.yml").write_bytes(text.encode())
    target = isp.from_mapping({"kind": "builtin", "config": "mine.yml"})
    space = target.space(frame)
    assert space.decode(space.start_point) == space.start
    assert target.export(frame, space.start)[2] == text.encode()

    tuned = space.start | {"2d_noise_reduction.wts": 3, "platform.render_3a": True, "sharpen.sharpen_strength": 1e-05}
    exported = target.export(frame, tuned)[2].decode()
    changed = [new.strip() for old, new in zip(text.split("\r\n"), exported.split("\r\n"), strict=True) if old != new]
    assert changed == ["wts: 3  # mine", "is_enable: false", "render_3a: true", "sharpen_strength: 1.0e-05"]
    np.testing.assert_array_equal(
        isp.builtin.render(frame.mosaic, yaml.safe_load(exported)), target.render(frame, tuned)
    )


def test_a_config_for_another_bit_depth_is_refused():
    support.write_yaml("mine.yml", config_for(support.random_frame(bit_depth=8)))
    with pytest.raises(InputError, match="levels are for 8 bits"):
        isp.from_mapping({"kind": "builtin", "config": "mine.yml"}).render(
            raw.Frame(np.zeros((4, 4), np.uint16), "RGGB", 10, 0, 1023)
        )
