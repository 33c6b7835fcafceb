import contextlib
import re
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import support
import toy_isp

from reen_jax import images, isp, raw
from reen_jax.data import synthesis
from reen_jax.errors import InputError, RenderError
from reen_jax.isp import exchange, workers
from reen_jax.isp.description import Output


@pytest.fixture(autouse=True)
def _no_workers_left():
    yield
    workers.stop_all()


def command(*arguments, **keys):
    content = {"kind": "command", "command": [sys.executable, *arguments], "parameters": support.PARAMETERS}
    return isp.from_mapping(content | {"output": {"format": "npy"}} | keys)


def toy_command(fault="", **keys):
    return command(support.TOY, "{raw}", "{params}", "{output}", fault, **keys)


def test_command_and_python_kinds_give_what_the_function_gives():
    name = "a café; $(rm x) {output}.raw"
    raw.save(name, support.captures()[0].frame())
    frame = raw.load(name, **support.SENSOR)
    expected = support.toy().render(frame, {"gain": 2})
    python = isp.from_mapping({"kind": "python", "function": f"{support.TOY}:render", "parameters": support.PARAMETERS})
    for target in (toy_command(), python):
        np.testing.assert_array_equal(target.render(frame, {"gain": 2}), expected)
    darker = frame.with_planes(frame.planes() / 2)
    np.testing.assert_array_equal(toy_command().render(darker), support.toy().render(darker))


def test_settings_reach_a_program_as_arguments_and_in_its_own_template():
    Path("vendor.cfg").write_bytes(b"; \xb5m ${HOME}\r\n{gain=${gain} blur=${blur} gamma=${gamma} w=${width}}\r\n")
    script = "import shutil, sys; shutil.copy(sys.argv[1], 'seen.cfg'); sys.exit(' '.join(sys.argv[2:4]))"
    target = command("-c", script, "{config}", "--red={red}", "{unused:d}", "{raw}", "{output}", template="vendor.cfg")
    with pytest.raises(RenderError) as failure:
        target.render(support.random_frame(), {"red": 0.00001, "unused": 0.9, "blur": 3})
    assert failure.value.log.strip() == "--red=0.00001 1"
    assert Path("seen.cfg").read_bytes() == b"; \xb5m ${HOME}\r\n{gain=1.0 blur=3 gamma=2.2 w=48}\r\n"
    assert target.export(support.random_frame(), {"blur": 3})[2] == Path("seen.cfg").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{raw}", "{params}", "{ouptut}"], "did you mean 'output'"),
        (["{raw}", "{params}"], "never told its output"),
        (["{raw}", "{output}", "{gain}"], "blur never reaches"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_any_call(arguments, cause):
    with pytest.raises(InputError, match=cause):
        command(*arguments)


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "status 1"), ("silent", "no image"), ("truncated", "truncated"), ("small", "48x30")]
)
def test_each_way_of_failing_is_a_render_error(fault, cause):
    with pytest.raises(RenderError, match=cause):
        toy_command(fault).render(support.random_frame())


def test_a_timeout_ends_the_whole_process_tree():
    with pytest.raises(RenderError) as failure:
        toy_command("hang", timeout=5).render(support.random_frame())
    assert failure.value.timed_out
    for pid in map(int, re.search(r"pids (\d+) (\d+)", failure.value.log).groups()):
        with contextlib.suppress(psutil.NoSuchProcess):
            assert psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def test_a_worker_that_dies_is_replaced():
    def python(name):
        return isp.from_mapping(
            {"kind": "python", "function": f"{support.TOY}:{name}", "parameters": support.PARAMETERS}
        )

    with pytest.raises(RenderError, match="died"):
        python("die").render(support.random_frame())
    assert python("render").render(support.random_frame()).shape == (32, 48, 3)


def test_the_fingerprint_follows_the_program_but_not_the_ranges():
    shutil.copy(support.TOY, "mine.py")

    def fingerprint(**keys):
        return command("mine.py", "{raw}", "{params}", "{output}", **keys).fingerprint()

    first = fingerprint()
    assert fingerprint(timeout=3, parameters={"gain": {"default": 1, "min": 0, "max": 2}}) == first
    Path("mine.py").write_text("# edited")
    assert fingerprint() != first


@pytest.mark.parametrize("layout", ["i420", "nv12", "nv21"])
def test_yuv_agrees_with_opencv(layout):
    photo = cv2.GaussianBlur(support.captures()[2].reference(), (0, 0), 3)
    data = cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_I420).ravel()
    if layout != "i420":
        data[32 * 48 :] = data[32 * 48 :].reshape(2, -1)[:: 1 if layout == "nv12" else -1].T.ravel()
    data.tofile("a.yuv")

    def error(**declared):
        output = Output(**{"format": layout, "matrix": "bt601", "range": "limited"} | declared)
        return np.abs(exchange.read_yuv(Path("a.yuv"), output, (32, 48)).astype(int) - photo).mean()

    assert error() < 1.2 < 3 < min(error(matrix="bt709"), error(range="full"))


def test_yuv_must_declare_its_matrix_and_range():
    with pytest.raises(InputError, match="needs `matrix`"):
        toy_command(output={"format": "nv12"})


@pytest.mark.parametrize("pattern", raw.PATTERNS)
def test_libraw_gives_the_photos_colours_for_every_pattern(pattern):
    photo = support.captures((64, 96))[1].reference()
    frame = synthesis.capture(photo, synthesis.Camera(pattern), 1, synthesis.Noise(), np.random.default_rng(0))
    image = isp.from_mapping({"kind": "libraw"}).render(frame, {"gamma_power": 2.4, "gamma_slope": 12.92})
    np.testing.assert_allclose(image.mean(axis=(0, 1)), photo.mean(axis=(0, 1)), atol=3)


FAKE_CHECKOUT = """
import numpy as np, types, yaml
util = types.SimpleNamespace(save_pipeline_output=lambda *_: open("written", "w"))

class InfiniteISP:
    def __init__(self, data, path):
        self.config, self.dga_current_gain, self.ae_feedback = yaml.safe_load(open(path)), 0, -1
    def load_3a_statistics(self):
        self.dga_current_gain = min(self.dga_current_gain + 1, 5)
    def run_pipeline(self, visualize_output):
        colour = self.dga_current_gain, self.config["2d_noise_reduction"]["wts"], 0
        if visualize_output:
            util.save_pipeline_output(self.out_file, np.full((*self.raw.shape, 3), colour, np.uint8), {})
"""


def test_a_checkout_is_driven_without_writing_to_it_and_its_endless_3a_loop_ends(tmp_path):
    (tmp_path / "checkout").mkdir()
    (tmp_path / "checkout" / "infinite_isp.py").write_text(FAKE_CHECKOUT)
    image = isp.from_mapping({"kind": "infinite", "path": "checkout"}).render(
        support.random_frame(), {"2d_noise_reduction.wts": 7}
    )
    assert image[0, 0].tolist() == [5, 7, 0]
    assert [path.name for path in tmp_path.rglob("*")] == ["checkout", "infinite_isp.py"]


def test_an_image_on_the_wrong_scale_is_not_silently_clipped():
    with pytest.raises(RenderError, match="floats must be in 0"):
        support.toy(lambda frame, params: 255 * toy_isp.render(frame, params)).render(support.random_frame())
    assert images.as_rgb(np.ones((2, 2)), "grey").tolist() == [[[65535] * 3] * 2] * 2
