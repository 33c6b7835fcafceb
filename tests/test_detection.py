import dataclasses
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
import toy_isp

from reen_jax import average_precision, images, isp, raw, tune
from reen_jax.average_precision import Objects
from reen_jax.data import detection, labels, synthesis
from reen_jax.errors import InputError
from reen_jax.jobs import detect
from reen_jax.models import detr
from reen_jax.tune import detector, frame_losses, probes
from reen_jax.tune.standings import Standings

LIGHT = detection.Light(0.5, synthesis.Noise())


@support.needs_shared
def test_detr_matches_pytorch_down_to_the_pixels():
    recorded, (module, weights, names) = np.load(support.SHARED / "pretrained/detr.npz"), detr.load()

    def likelihood(image, weights):
        outputs = module.apply({"params": weights}, image)
        return jax.nn.log_softmax(outputs.logits)[:, 1].mean(), outputs

    gradient, outputs = jax.jit(jax.grad(likelihood, has_aux=True))(images.to_unit(recorded["image"]), weights)
    for name, ours in (outputs._asdict() | {"gradient": gradient}).items():
        assert np.linalg.norm(ours - recorded[name]) <= 1e-3 * np.linalg.norm(recorded[name]), name
    assert names[1] == "person"


def objects(*rows):
    """Rows of (class, box, score, is_crowd)."""
    kinds, boxes, scores, crowds = zip(*rows, strict=True) if rows else [()] * 4
    return Objects(np.int32(kinds), np.float32(boxes).reshape(-1, 4), np.float32(scores), np.array(crowds, bool))


A, B, C = (0.1, 0.1, 0.3, 0.3), (0.5, 0.1, 0.7, 0.3), (0.5, 0.6, 0.9, 0.9)
INSIDE_C = (0.6, 0.7, 0.7, 0.8)


def test_scores_of_a_planted_case():
    truths = [objects((0, A, 1, 0), (0, B, 1, 0), (-1, C, 1, 0)), objects()]
    found = [objects((0, A, 0.9, 0), (0, INSIDE_C, 0.95, 0), (0, B, 0.3, 0)), objects((0, A, 0.8, 0))]
    scores = average_precision.score(truths, found, ["car", "person"])
    # Precision is 1 up to a recall of a half, and two thirds from there on.
    assert scores["map50"] == scores["ap50_car"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)
    assert [scores[name] for name in ("true_positives", "false_positives", "false_negatives", "f1")] == [1, 1, 1, 50]
    assert "ap50_person" not in scores and scores["map50_low"] <= scores["map50"] <= scores["map50_high"]


def test_no_detections_score_zero_and_no_objects_score_nothing():
    assert average_precision.score([objects((0, A, 1, 0))], [objects()], ["car"])["map50"] == 0
    assert "map50" not in average_precision.score([objects((0, C, 1, 1))], [objects((0, INSIDE_C, 1, 0))], ["car"])


def test_the_matching_loss_rewards_the_right_box_in_any_query_and_spares_ignored_regions():
    def loss(*queries):
        logits = 20 * np.eye(4, dtype=np.float32)[[kind for kind, _ in queries]]
        outputs = detr.Outputs(logits, detector._centres(np.float32([box for _, box in queries])))
        return float(detector.matching_loss(outputs, np.int32([2]), objects((0, A, 1, 0), (-1, C, 1, 0))))

    assert max(loss((2, A), (3, B)), loss((3, B), (2, A)), loss((2, A), (1, B)), loss((2, A), (2, INSIDE_C))) < 1e-4
    assert min(loss((2, A), (2, B)), loss((3, A), (3, B)), loss((2, B), (3, B))) > 1


def write_kitti(lines, size=(33, 49), name="000000"):
    images.write(f"k/training/image_2/{name}.png", np.full((*size, 3), 90, np.uint8))
    Path("k/training/label_2").mkdir(exist_ok=True)
    Path(f"k/training/label_2/{name}.txt").write_bytes(lines.encode())


def test_kitti_with_crlf_empty_frames_other_sizes_and_drives():
    write_kitti(
        "car 0 0 1.5 12 8 24 16 1 1 1 1 1 1 1\r\n\r\nDontCare -1 -1 -10 0 0 6 4 -1 -1 -1 -1000 -1000 -1000 -10\r\n"
    )
    write_kitti("", (40, 60), "000001")
    with pytest.raises(InputError, match="no mapping/ folder"):
        detection.load("k", LIGHT)
    Path("k/mapping").mkdir()
    Path("k/mapping/train_rand.txt").write_text("2,1\n")
    Path("k/mapping/train_mapping.txt").write_text("day drive_a 1\nday drive_b 2\n")
    first, second = detection.load("k", LIGHT)
    assert (first.group, second.group, second.labels) == ("drive_b", "drive_a", ())
    assert first.labels[0].name == "Car" and first.labels[0].box == pytest.approx((0.25, 0.25, 0.5, 0.5))
    assert first.frame().mosaic.shape == first.reference().shape[:2] == (32, 48)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Pedestrain 0 0 0 1 1 5 5", "did you mean 'Pedestrian'"),
        ("Car,0,0,0,1,1,5,5", "with spaces"),
        ("Car 0 0 0 9 1 5 5", "empty or outside"),
    ],
)
def test_a_bad_label_names_its_line(line, cause):
    write_kitti("\n" + line)
    with pytest.raises(InputError, match=f"000000.txt, line 2.*{cause}"):
        detection.load("k", LIGHT, by_drive=False)


def test_coco_boxes_and_crowds():
    images.write("c/val2017/a.jpg", np.zeros((32, 48, 3), np.uint8))
    index = {"images": [{"id": 7, "file_name": "a.jpg"}], "categories": [{"id": 3, "name": "car"}]}
    index["annotations"] = [{"image_id": 7, "category_id": 3, "bbox": [12, 8, 12, 8], "iscrowd": 1}]
    Path("c/annotations").mkdir()
    Path("c/annotations/instances_val2017.json").write_text(json.dumps(index))
    assert detection.load("c", LIGHT)[0].labels == (labels.Label("car", (0.25, 0.25, 0.5, 0.5), True),)


def test_tfds_kitti_boxes_are_measured_from_the_bottom(tmp_path):
    import tensorflow_datasets as tfds

    images.write("a.png", np.zeros((32, 48, 3), np.uint8))

    class Kitti(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tmp_path

        def _info(self):
            boxes = {"type": tfds.features.ClassLabel(names=labels.KITTI_TYPES), "bbox": tfds.features.BBoxFeature()}
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(
                    {"image": tfds.features.Image(), "objects": tfds.features.Sequence(boxes)}
                ),
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            with open("a.png", "rb") as image:
                yield (
                    0,
                    {
                        "image": image,
                        "objects": [{"type": "Cyclist", "bbox": tfds.features.BBox(0.5, 0.125, 0.75, 0.25)}],
                    },
                )

    Kitti(data_dir=tmp_path / "tfds", file_format="array_record").download_and_prepare()
    (scene,) = detection.load("tfds/kitti/1.0.0", LIGHT)
    assert scene.labels == (labels.Label("Cyclist", (0.125, 0.25, 0.25, 0.5)),) and scene.frame().mosaic.shape == (
        32,
        48,
    )


def test_labels_of_a_portrait_capture_land_on_the_same_pixels():
    frame = support.random_frame(quarter_turns=1)
    raw.save("s/raw/a.dng", frame)
    Path("s/labels").mkdir()
    Path("s/labels/a.txt").write_text("Car 0 0 0 4 6 10 20")
    left, top, right, bottom = np.rint(np.multiply(detection.load("s", LIGHT)[0].labels[0].box, (48, 32) * 2)).astype(
        int
    )
    np.testing.assert_array_equal(np.rot90(frame.mosaic[top:bottom, left:right]), np.rot90(frame.mosaic)[6:20, 4:10])


@support.needs_shared
def test_real_kitti_folds_keep_drives_whole_and_share_out_the_pedestrians():
    scenes = detection.load(support.SHARED / "data/kitti", LIGHT)
    shares = detection.folds(scenes, 3, seed=0)
    assert sum(map(len, shares)) == 41 and sum(len({scene.group for scene in share}) for share in shares) == 29
    assert min(sum(label.name == "Pedestrian" for scene in share for label in scene.labels) for share in shares) >= 8
    assert sum(len(scene.labels) for scene in detection.load(support.SHARED / "data/coco", LIGHT)) == 148


@pytest.mark.parametrize("seed", range(3))
def test_standings_find_a_planted_switch_and_slope_beside_one_wild_scene(seed):
    parameters = support.PARAMETERS | {"filter": {"default": True}}
    space = isp.from_function(toy_isp.render, parameters, version="1").space(support.captures()[0].frame())
    rng, start, scenes = np.random.default_rng(seed), space.start_point, np.arange(300) % 6
    points = probes.drawn(space, start, 0.15, 300, rng)
    losses = 10 * scenes + points[:, -1] - 3 * points[:, 0] + rng.normal(0, np.where(scenes, 0.5, 500))
    losses[7] = np.inf
    moved = [start + step * np.eye(len(start))[index] for index, step in ((0, 0), (-1, -1), (0, 0.2), (4, 0.2))]
    mean, covariance = Standings(space, points, scenes, losses, 320).at(np.array(moved))
    changes = np.eye(4)[1:] - np.eye(4)[0]
    switched_off, more_gain, unused = changes @ mean / np.sqrt(np.diag(changes @ covariance @ changes.T))
    assert max(switched_off, more_gain) < -2 and abs(unused) < 2


def example(heading):
    """Runs the code under a heading of docs/detection.md, with the toy ISP and scenes without references."""
    section = (support.ROOT / "docs/detection.md").read_text().split(f"### {heading}\n")[1]
    names = {
        "my_isp": support.toy(),
        "scenes": [dataclasses.replace(scene, reference=None) for scene in support.planted()],
    }
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
    return names["result"]


def test_the_docs_pytorch_loss_drives_a_run():
    pytest.importorskip("torch")
    result = example("A loss with its gradient")
    # A smooth loss is spared the evaluation of every render.
    assert not all(map(result.session.is_judged, result.session.history))
    scores = result.summary["held_out"]
    assert scores["tuned"]["loss"] < 0.5 * scores["start"]["loss"]


def test_the_docs_plain_score_drives_a_run():
    summary = example("A score with no gradient").summary
    assert summary["held_out"]["tuned"]["loss"] < 1.2 * summary["held_out"]["start"]["loss"] < 0
    assert summary["renders"] <= 60


def test_a_rough_score_is_raised_by_its_standings():
    def jumpy(image, scene):
        return -abs(float(image.mean()) - 0.75) + 0.03 * np.random.default_rng(int(255 * image.sum())).normal()

    scenes = [dataclasses.replace(scene, reference=None) for scene in support.planted()]
    result = tune.tune(support.toy(), scenes, tune.plain_score(jumpy), budget=60, progress=False)
    assert all(map(result.session.is_judged, result.session.history))
    for comparison in result.comparisons:
        before, after = (abs(images.to_unit(image).mean() - 0.75) for image in (comparison.start, comparison.tuned))
        assert after < 0.6 * before


def test_a_limit_holds_back_a_jax_loss_that_wants_white():
    def dark(image, scene):
        return -jnp.mean(image)

    objective = {tune.jax_loss(dark): 1, frame_losses.limit_clipping(5): 1}
    scenes = [dataclasses.replace(scene, reference=None) for scene in support.planted()]
    result = tune.tune(support.toy(), scenes, objective, budget=60, progress=False)
    assert result.summary["improved"]
    for scene in result.plan.tuning:
        assert np.mean(toy_isp.render(scene.frame(), result.params) == 1) < 0.06


@support.needs_shared
def test_the_job_labels_the_sample_with_the_model_and_scores_it():
    result = detect.run(support.config("detect", method="random"), "w")
    assert result["model_labelled"] and result["renders"] <= 40
    assert 0 <= result["held_out"]["start"]["map50"] <= 100 and images.read("w/detections.png").size
