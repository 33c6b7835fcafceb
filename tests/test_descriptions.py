from pathlib import Path

import numpy as np
import pytest
import support

from reen_jax import isp, yamlfile
from reen_jax.errors import InputError
from reen_jax.jobs import inputs
from reen_jax.models import encoding

TEXT = """kind: offline
parameters:
  sigma: {default: 2, min: 1e-3, max: 8, scale: log}
  inner: {default: 1, min: 0, max: sigma}
  radius: {default: 2, min: 1, max: 6, type: int, needs: {smooth: true}}
  smooth: {default: false}
  mode: {default: fast, choices: [fast, fine, best]}
  fixed_point: {default: 1.0, min: 0.3, max: 4, step: 0.0625}
  offset: {default: 064, lock: true}
"""


def space_of(content):
    Path("isp.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return isp.load("isp.yaml").space(support.random_frame())


def test_every_point_decodes_to_valid_settings_that_are_a_fixed_point():
    space = space_of(TEXT)
    assert space.parameters[0].low == 1e-3
    for point in np.random.default_rng(0).uniform(-0.2, 1.2, (300, len(space))):
        params = space.decode(point)
        assert 1e-3 <= params["sigma"] <= 8 and 0 <= params["inner"] <= params["sigma"]
        assert params["radius"] in (range(1, 7) if params["smooth"] else [2]) and params["offset"] == 64
        assert params["fixed_point"] % 0.0625 == 0 and params["fixed_point"] >= 0.3
        assert space.decode(space.encode(params)) == params
    assert isp.Space.from_json(space.to_json()) == space


def test_a_log_scale_puts_the_geometric_mean_in_the_middle():
    assert space_of(TEXT).encode({"sigma": (1e-3 * 8) ** 0.5})[0] == pytest.approx(0.5)


def test_features_rest_at_the_start_and_while_switched_off():
    space = space_of(TEXT)

    def moved(**params):
        return np.count_nonzero(np.abs(encoding.features(space, space.encode(params))) > 1e-6)

    assert [moved(), moved(radius=5), moved(radius=5, smooth=True), moved(mode="best")] == [0, 0, 2, 2]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "# my ISP\n\n---\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("kind: offline", "Kind: Offline").replace("scale: log", "Scale: LOG"),
        lambda text: text.replace("max: 8", 'max: "8"').replace("default: false", "default: no"),
    ],
)
def test_a_description_reads_the_same_however_it_was_saved(saved):
    assert space_of(saved(TEXT)) == space_of(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("parameters", "paramters", "did you mean 'parameters'"),
        ("scale:", "scael:", "sigma: unknown key 'scael'; did you mean 'scale'"),
        ("offline", "ofline", "did you mean 'offline'"),
        ("max: sigma", "max: sgima", "did you mean 'sigma'"),
        ("inner:", "sigma:", "line 4: 'sigma' is given twice"),
        ("default: 2, min: 1e-3", "default: 2,5, min: 1e-3", "unknown key '5'"),
        ("default: 2, min: 1e-3", "default: 20, min: 1e-3", "outside"),
        ("default: 2, min: 1,", "default: 2.5, min: 1,", "whole number"),
        ("  smooth", "\tsmooth", "line 6"),
        ("default: fast", "default: fats", "did you mean 'fast'"),
    ],
)
def test_a_slip_gets_one_line_that_names_the_file(old, new, cause):
    with pytest.raises(InputError, match=f"^isp.yaml.*{cause}[^\n]*$"):
        space_of(TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: TEXT + "#" * 10_000_000, "limit of 10 MB"),
        (lambda: TEXT + "".join(f"  p{i}: {{default: true}}\n" for i in range(1000)), "limit of 1000"),
        (
            lambda: "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)),
            "too deep",
        ),
        (lambda: "a: " + "[" * 100_000, "nesting"),
    ],
)
def test_input_past_a_limit_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        space_of(content())


def test_settings_may_be_flat_nested_or_a_result():
    target, frame = isp.load(), support.random_frame()
    forms = ("sharpen.sharpen_strength: 1e-3", "sharpen:\n  sharpen_strength: '.001'")
    for text in (*forms, '{"params": {"sharpen.sharpen_strength": 1e-3}, "start_params": {}}'):
        Path("s.yaml").write_text(text)
        assert inputs.settings("s.yaml", target, frame) == {"sharpen.sharpen_strength": 0.001}
    Path("s.yaml").write_text("sharpen.strength: 1")
    with pytest.raises(InputError, match=r"s.yaml: .*did you mean 'sharpen.sharpen_strength'"):
        inputs.settings("s.yaml", target, frame)


def test_editing_a_shared_value_changes_only_the_one_that_was_meant():
    Path("a.yml").write_bytes(yamlfile.edit(b"a: &x 1\nb: *x\n", {"a": 2, "b": 1}))
    assert yamlfile.read(Path("a.yml")) == {"a": 2, "b": 1}
