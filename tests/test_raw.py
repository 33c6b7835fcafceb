import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
import tifffile

from reen_jax import images, raw
from reen_jax.data import synthesis
from reen_jax.errors import InputError
from reen_jax.raw import camera

SENSOR = {"width": 48, "height": 32, "bit_depth": 12, "pattern": "RGGB"}


def random_sensor(rng):
    packing = str(rng.choice(["none", "none", "mipi10", "mipi12"]))
    width = 2 * int(rng.integers(2, 30))
    return {
        "width": width,
        "height": 2 * int(rng.integers(2, 20)),
        "bit_depth": int(packing[4:] or rng.integers(8, 17)),
        "pattern": str(rng.choice(raw.PATTERNS)),
        "packing": packing,
        "stride": 2 * width + int(rng.integers(0, 9)) if rng.random() < 0.5 else None,
        "byte_order": str(rng.choice(["little", "big"])),
        "offset": int(rng.integers(0, 2) * 17),
        "frame": int(rng.integers(0, 3)) if rng.random() < 0.3 else None,
    } | ({"alignment": "msb", "sample_bytes": 2} if rng.random() < 0.3 else {})


def write_random(rng, name):
    sensor = random_sensor(rng)
    size, seed = (sensor["height"], sensor["width"]), int(rng.integers(1000))
    frame = support.random_frame(seed, size, sensor["bit_depth"], sensor["pattern"], sensor=raw.Sensor(**sensor))
    raw.save(name, frame)
    return frame, sensor


@pytest.mark.parametrize("suffix", [".raw", ".NPY", ".png", ".tiff", ".pgm"])
def test_what_is_saved_loads_back(suffix):
    rng = np.random.default_rng(0)
    for _ in range(60):
        frame, sensor = write_random(rng, f"frame{suffix}")
        np.testing.assert_array_equal(raw.load(f"frame{suffix}", **sensor).mosaic, frame.mosaic)


@pytest.mark.parametrize("suffix", [".raw", ".npy", ".png", ".tiff", ".pgm"])
def test_a_corrupt_file_is_refused_or_gives_valid_codes(suffix):
    rng, path, refused = np.random.default_rng(1), Path(f"frame{suffix}"), 0
    for _ in range(120):
        _, sensor = write_random(rng, path)
        content = np.fromfile(path, np.uint8)
        content[rng.integers(0, min(len(content), 150), 3)] = rng.integers(0, 256, 3)
        content[: rng.integers(len(content)) if rng.random() < 0.5 else None].tofile(path)
        try:
            assert raw.load(path, **sensor).mosaic.max() < 2 ** sensor["bit_depth"]
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error)
            refused += 1
    assert refused > 30


@pytest.mark.parametrize(
    ("packing", "row", "expected"),
    [
        ("mipi10", [0x12, 0x34, 0x56, 0x78, 0b11_10_01_00], [0x48, 0xD1, 0x15A, 0x1E3]),
        ("mipi12", [0x12, 0x34, 0xBA, 0x56, 0x78, 0xDC], [0x12A, 0x34B, 0x56C, 0x78D]),
    ],
)
def test_mipi_puts_the_first_pixel_in_the_lowest_bits(packing, row, expected):
    Path("a.raw").write_bytes(bytes(row * 2))
    assert raw.load("a.raw", width=4, height=2, pattern="rggb", packing=packing).mosaic.tolist() == [expected] * 2


def test_a_frame_is_picked_from_many_after_a_header():
    mosaics = [support.random_frame(seed).mosaic for seed in range(3)]
    Path("a.raw").write_bytes(b"header" + np.array(mosaics).tobytes())
    np.testing.assert_array_equal(raw.load("a.raw", **SENSOR, offset=6, frame=1).mosaic, mosaics[1])
    with pytest.raises(InputError, match="holds 3 frames"):
        raw.load("a.raw", **SENSOR, offset=6)


@pytest.mark.parametrize(
    ("content", "changes", "cause"),
    [
        (lambda m: m.tobytes()[:-101], {}, "truncated"),
        (lambda m: m.tobytes(), {"width": 64}, "the width is 48"),
        (lambda m: np.pad(m, ((0, 0), (0, 8))).tobytes(), {}, "stride: 112"),
        (lambda m: m.byteswap().tobytes(), {}, "byte_order: big"),
        (lambda m: (m << 4).tobytes(), {}, "alignment: msb"),
        (lambda m: m.tobytes(), {"alignment": "msb"}, "remove `alignment: msb`"),
        (lambda m: m.tobytes(), {"bit_depth": 10}, "`bit_depth` is 12"),
        (lambda m: m.tobytes(), {"black_level": 5000}, "must be below white_level"),
        (lambda m: m.tobytes(), {"patern": "RGGB"}, "did you mean 'pattern'"),
        (lambda m: b"", {"width": 20000, "height": 20000}, "256 megapixels"),
    ],
)
def test_a_wrong_layout_names_its_likely_cause(content, changes, cause):
    Path("a.raw").write_bytes(content(support.random_frame().mosaic))
    with pytest.raises(InputError, match=cause):
        raw.load("a.raw", **SENSOR | changes)


def test_an_oversized_image_is_refused_from_its_header():
    Path("a.pgm").write_bytes(b"P5\n20000 20000\n65535\n")
    with pytest.raises(InputError, match="256 megapixels"):
        raw.load("a.pgm", **SENSOR)


def test_swapped_sides_are_noticed():
    raw.save("a.raw", support.captures((96, 160))[0].frame())
    with pytest.raises(InputError, match="swap width and height"):
        raw.load("a.raw", **SENSOR | {"width": 96, "height": 160})


def test_infinite_isp_file_names_and_npy_planes():
    frame = support.random_frame(pattern="GRBG")
    raw.save("Lab_48x32_12bits_GRBG.raw", frame)
    np.save("planes.npy", raw.frame.split(frame.mosaic, "GRBG"))
    for loaded in (raw.load("Lab_48x32_12bits_GRBG.raw"), raw.load("planes.npy", bit_depth=12, pattern="grbg")):
        assert loaded.pattern == "GRBG"
        np.testing.assert_array_equal(loaded.mosaic, frame.mosaic)


@pytest.mark.parametrize("pattern", raw.PATTERNS)
def test_dng_keeps_layout_levels_colour_and_orientation(pattern):
    colour = {"white_balance": (1.9, 1.6), "color_matrix": synthesis.Camera().color_matrix, "quarter_turns": 1}
    frame = support.random_frame(pattern=pattern, black_level=(60, 61, 62, 63), white_level=4000, **colour)
    raw.save("a.dng", frame)
    loaded = raw.load("a.dng")
    np.testing.assert_array_equal(loaded.mosaic, frame.mosaic)
    assert (loaded.pattern, loaded.black_level, loaded.white_level) == (pattern, (60, 61, 62, 63), 4000)
    assert loaded.quarter_turns == 1
    np.testing.assert_allclose(loaded.white_balance, frame.white_balance, atol=1e-3)
    np.testing.assert_allclose(loaded.color_matrix, frame.color_matrix, atol=2e-3)
    assert raw.load("a.dng", black_level=10).black_level == 10


def write_dng(array, *tags, **options):
    tags = [(50706, "B", 4, (1, 4, 0, 0), True), (50717, "I", 1, 4095, True), *((*tag, True) for tag in tags)]
    tifffile.imwrite("a.dng", array, extratags=tags, metadata=None, **options)


@pytest.mark.parametrize("margin", [4, 5])
def test_only_the_visible_area_is_read_with_its_phase(margin):
    stored = np.zeros((60, 80), np.uint16)
    stored[margin:, margin:] = np.tile([[3000, 2000], [2000, 1000]], (30, 40))[: 60 - margin, : 80 - margin]
    cfa = (33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))
    write_dng(stored, *cfa, (50829, "H", 4, (margin, margin, 60, 80)), photometric="cfa")
    frame = raw.load("a.dng")
    assert np.all(raw.frame.split(frame.mosaic, frame.pattern) == (3000, 2000, 2000, 1000))


def test_what_is_not_bayer_is_refused_by_name():
    x_trans = ["RGB".index(c) for c in "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"]
    write_dng(np.ones((60, 60), np.uint16), (33421, "H", 2, (6, 6)), (33422, "B", 36, x_trans), photometric="cfa")
    with pytest.raises(InputError, match="X-Trans"):
        raw.load("a.dng")
    write_dng(np.ones((60, 60, 3), np.uint16), photometric=34892, planarconfig="contig")
    with pytest.raises(InputError, match="linear"):
        raw.load("a.dng")
    for name, cause in (("a.jpg", "JPEG"), ("a.png", "colour image")):
        images.write(name, np.zeros((32, 48, 3), np.uint8))
        with pytest.raises(InputError, match=cause):
            raw.load(name, **SENSOR)
    Path("a.dng").write_bytes(camera.encode_dng(support.random_frame())[:900])
    with pytest.raises(InputError, match="truncated"):
        raw.load("a.dng")


def test_planes_and_their_inverse_use_each_channels_levels():
    frame = dataclasses.replace(support.random_frame(pattern="GBRG"), black_level=(10, 20, 30, 40))
    np.testing.assert_array_equal(frame.with_planes(frame.planes()).mosaic, frame.mosaic)
    black = frame.with_planes(np.zeros((1, 1, 4)))
    assert black.mosaic.tolist() == [[30, 40], [10, 20]]


def test_the_numerical_core_imports_without_the_heavy_libraries():
    code = (
        "import sys; sys.modules.update(rawpy=None, tensorflow_datasets=None, ml_collections=None);"
        f"sys.path.insert(0, {str(support.ROOT)!r}); import reen_jax.tune, reen_jax.isp.builtin, reen_jax.losses"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
