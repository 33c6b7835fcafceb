import dataclasses
import unicodedata

import cv2
import h5py
import numpy as np
import pytest
import scipy.io
import support

from reen_jax import data, images, raw
from reen_jax.data import alignment, sidd, synthesis
from reen_jax.data import scenes as scene_sets
from reen_jax.errors import InputError
from reen_jax.isp.description import Geometry


def test_a_folder_as_people_keep_it(tmp_path):
    scene = support.captures()[0]
    folder = support.write_scenes(tmp_path / "s", [dataclasses.replace(scene, name=name) for name in ("Café 1", "007")])
    (folder / "raw" / "Café 1.raw").rename(folder / "raw" / "Café 1.RAW")
    (folder / "reference" / "Café 1.png").unlink()
    with_alpha = cv2.cvtColor(scene.reference().astype(np.uint16) * 257, cv2.COLOR_RGB2BGRA)
    cv2.imwrite(str(folder / "reference" / unicodedata.normalize("NFD", "café 1.TIF")), with_alpha)
    for stray in (".DS_Store", "._007.raw", "Thumbs.db", "notes.txt"):
        (folder / "raw" / stray).write_text("x")
    (folder / "raw").rename(folder / "RAW")
    with (folder / "sensor.yaml").open("a") as stream:
        stream.write("scenes:\n  007: {Black Level: [1, 2, 3, 4]}\n")

    first, second = data.load_scenes(folder)
    assert (first.name, first.frame().black_level) == ("007", (1, 2, 3, 4))
    assert (second.name, second.frame().black_level) == ("Café 1", 200)
    assert first.digest != second.digest
    np.testing.assert_allclose(images.to_unit(second.reference()), images.to_unit(scene.reference()), atol=1e-6)


def aligned(reference, geometry=Geometry(), **fields):  # noqa: B008
    frame = dataclasses.replace(support.captures((96, 160))[0].frame(), **fields)
    return alignment.aligned_reference(data.Scene.from_arrays("kitchen", frame, reference), frame, geometry)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda image: image[:-4], "differ in size"),
        (lambda image: np.roll(image, 4, axis=1), r"\+4 pixels right"),
        (lambda image: image[::-1, ::-1], "turned or mirrored"),
    ],
)
def test_a_pair_that_does_not_line_up_is_named(spoil, cause):
    with pytest.raises(InputError, match=f"kitchen.*{cause}"):
        aligned(spoil(support.captures((96, 160))[0].reference()))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_reference_may_be_upright_or_lie_as_the_sensor_does(turns):
    photo = support.captures((96, 160))[0].reference()
    for reference in (photo, np.rot90(photo, turns)):
        np.testing.assert_array_equal(aligned(reference, quarter_turns=turns), photo)


def test_a_full_size_reference_is_cropped_as_the_isp_crops():
    photo = support.captures((96, 160))[0].reference()
    np.testing.assert_array_equal(aligned(photo, Geometry((8, 4, 2, 0))), photo[4:, 8:-2])


@pytest.mark.parametrize("clean_exposures", [[0.1] * 16, [0.8]])
def test_a_burst_or_a_long_exposure_gives_a_clean_frame_of_the_same_brightness(tmp_path, clean_exposures):
    photo, rng = support.captures()[1].reference(), np.random.default_rng(0)

    def shoot(exposure):
        return synthesis.capture(photo, synthesis.Camera(), exposure, synthesis.Noise(2e-4, 4e-3), rng)

    support.write_scenes(tmp_path, [data.Scene.from_arrays("a", shoot(0.1))])
    for index, exposure in enumerate(clean_exposures):
        raw.save(tmp_path / "clean" / "a" / f"{index}.raw", shoot(exposure))
    (scene,) = data.load_scenes(tmp_path)
    truth = 0.1 * synthesis.unprocess(photo, synthesis.Camera())
    assert np.abs(scene.clean().planes() - truth).mean() < 0.35 * np.abs(scene.frame().planes() - truth).mean()


def test_synthetic_noise_has_the_stated_variance():
    noisy = synthesis.add_noise(
        np.full(200_000, 0.25, np.float32), synthesis.Noise(1e-3, 0.01), np.random.default_rng(0)
    )
    assert noisy.var() == pytest.approx(1e-3 * 0.25 + 0.01**2, rel=0.02)


def test_a_split_keeps_groups_and_copies_together():
    scenes = [dataclasses.replace(scene, group=str(index // 2)) for index, scene in enumerate(support.captures())]
    copies = [*support.captures(), *(dataclasses.replace(scene, name="copy") for scene in support.captures())]
    for seed in range(10):
        tuning, held = scene_sets.split(scenes, 0.3, seed)
        assert len(held) == 2 and not {s.group for s in held} & {s.group for s in tuning}
        tuning, held = scene_sets.split(copies, 0.3, seed)
        assert not {s.digest for s in held} & {s.digest for s in tuning}


def write_sidd(folder, instance, prefix):
    photo, rng = support.captures()[1].reference(), np.random.default_rng(0)
    planes = synthesis.unprocess(photo, synthesis.Camera("GRBG"))
    (path := folder / "Data" / instance).mkdir(parents=True)
    for kind, values in (("GT", planes), ("NOISY", planes + rng.normal(0, 0.01, planes.shape))):
        with h5py.File(path / f"{prefix}{kind}_RAW_010.MAT", "w") as file:
            file["x"] = raw.frame.merge(values, "GRBG").T
    tags = {
        "AsShotNeutral": [0.5, 1, 0.8],
        "CalibrationIlluminant1": 17,
        "ColorMatrix1": np.ones(9),
        "ColorMatrix2": np.eye(3).ravel(),
    }
    scipy.io.savemat(path / f"{prefix}METADATA_RAW_010.MAT", {"metadata": tags}, appendmat=False)
    return planes


def test_sidd_as_scenes_and_as_a_tfds_source(tmp_path):
    from reen_jax.data.sidd_tfds import SiddRaw

    planes = write_sidd(tmp_path, "0001_001_S6_00100_00060_3200_L", "0001_")
    write_sidd(tmp_path, "0052_003_S6_00100_00060_3200_N", "")
    scenes = data.load_scenes(tmp_path)
    assert [scene.group for scene in scenes] == ["001", "003"]
    np.testing.assert_allclose(scenes[0].clean().planes(), planes, atol=2e-4)
    assert scenes[0].frame().white_balance == (2, 1.25)

    builder = SiddRaw(source=tmp_path, data_dir=tmp_path / "tfds")
    builder.download_and_prepare()
    (example,) = builder.as_data_source(split="test")
    assert example["scene"] == b"003"
    np.testing.assert_array_equal(example["noisy"], scenes[1].frame().mosaic)


@support.needs_shared
def test_real_sidd_metadata_of_both_layouts():
    paths = sorted((support.SHARED / "data/sidd/metadata").glob("*/*.MAT"))
    assert len(paths) == 3
    for colour in map(sidd.read_colour, paths):
        assert all(1 < gain < 4 for gain in colour["white_balance"])
        assert all(1 < value < 2.6 for value in np.diag(colour["color_matrix"]))
