import json
from pathlib import Path

import numpy as np
import pytest
import support

from reen_jax import data, images, raw
from reen_jax.errors import InputError
from reen_jax.jobs import check, render


def test_the_main_job_tunes_the_sample_from_any_folder():
    output = support.finish(support.start_job("tune.py:tiny", "--workdir=w"))
    scores = json.loads(Path("w/result.json").read_text())["held_out"]
    assert "synthetic" in output and scores["tuned"]["psnr"] > scores["start"]["psnr"] + 3
    assert "sharpen_strength" in Path("w/tuned.yml").read_text()


@pytest.mark.parametrize(
    ("job", "flag", "cause"),
    [
        ("tune.py", "--config.scenes=nowhere", "nowhere: no such folder"),
        ("tune.py", "--config.budgte=3", "budget"),
        ("tune.py:tinny", "--config.seed=1", "did you mean 'tiny'"),
        ("tuen.py", "--config.seed=1", "no such config"),
    ],
)
def test_bad_input_gets_no_traceback(job, flag, cause):
    output = support.finish(support.start_job(job, flag), status=1)
    assert cause in output and "Traceback" not in output


def test_render_applies_settings_and_turns_the_image_upright():
    raw.save("in/portrait.dng", support.random_frame(quarter_turns=1))
    support.write_yaml(
        "isp.yaml", {"kind": "python", "function": f"{support.TOY}:render", "parameters": support.PARAMETERS}
    )
    support.write_yaml("settings.yaml", {"gain": 0.5})
    render.run(support.config("render", scenes="in/portrait.dng", isp="isp.yaml", params="settings.yaml"), "out")
    expected = support.toy().render(support.random_frame(), {"gain": 0.5})
    np.testing.assert_array_equal(images.read("out/portrait.png"), np.rot90(expected))


def test_check_names_a_parameter_that_does_nothing():
    support.write_scenes("s", support.planted(2))
    support.write_yaml(
        "isp.yaml", {"kind": "python", "function": f"{support.TOY}:render", "parameters": support.PARAMETERS}
    )
    result = check.run(support.config("check", scenes="s", isp="isp.yaml"), "w")
    assert result["isp"]["no_effect"] == ["unused"] and result["isp"]["repeats"]
    assert result["scenes"]["astronaut"]["black_level"] == 200


def test_check_turns_on_the_switches_that_a_parameter_needs():
    # The sample is underexposed, so no cell is ever dropped for being too bright.
    assert check.run(support.config("check"), "w")["isp"]["no_effect"] == ["auto_white_balance.overexposed_percentage"]


def test_check_lists_every_bad_file_and_still_previews_the_rest():
    first, second, third = support.captures((96, 160))[:3]
    support.write_scenes("s", [first.with_reference(np.roll(first.reference(), 6, axis=0)), second, third])
    Path("s/raw/coffee.raw").write_bytes(bytes(1001))
    with pytest.raises(InputError, match=r"astronaut.*do not line up.*\n.*coffee.raw.*truncated"):
        check.run(support.config("check", scenes="s"), "w")
    assert images.read("w/preview.png").shape[1] > 700


@support.needs_shared
def test_real_captures_load_as_their_manifest_says():
    folder = support.SHARED / "data/raw"
    for entry in json.loads((folder / "manifest.json").read_text()):
        sensor = {key: entry[key] for key in ("width", "height", "bit_depth", "pattern", "black_level", "white_level")}
        packing = {"packing": "mipi10"} if entry["storage"] == "mipi10" else {}
        frame = raw.load(folder / entry["file"], **({} if entry["storage"] == "container" else sensor | packing))
        assert frame.metadata.items() >= {k: v for k, v in sensor.items() if k not in ("width", "height")}.items()
        _, green_on_red, green_on_blue, _ = frame.planes().mean(axis=(0, 1), dtype=np.float64)
        assert green_on_red == pytest.approx(green_on_blue, rel=0.03, abs=2e-3)
    assert len(data.load_scenes(support.SHARED / "data/scenes")) == 11
