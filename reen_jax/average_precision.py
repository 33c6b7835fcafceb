"""Detection scores at an overlap of 0.5, from pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

# TP, FN and F1 count the detections that are at least this sure.
CONFIDENT = 0.5
_RESAMPLES = 200


class Objects(NamedTuple):
    """The true or the detected objects of one frame.

    Attributes:
        classes: N indices; among true objects, -1 marks a region in which detections are ignored.
        boxes: N x 4: left, top, right, bottom.
        scores: N confidences of detections.
        is_crowd: N; a crowd is a region in which detections of its own class are ignored.
    """

    classes: np.ndarray
    boxes: Any
    scores: np.ndarray
    is_crowd: np.ndarray


def _coco(frames: Sequence[Objects], class_count: int) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image, objects in enumerate(frames):
        for kind, (left, top, right, bottom), score, is_crowd in zip(
            *(field.tolist() for field in objects), strict=True
        ):
            entry = {"image_id": image, "bbox": [left, top, right - left, bottom - top], "area": 1, "score": score}
            for category in range(class_count) if kind < 0 else [kind]:
                annotations.append(
                    entry | {"id": len(annotations) + 1, "category_id": category, "iscrowd": int(is_crowd or kind < 0)}
                )
    coco = COCO()
    coco.dataset = {"images": [{"id": index} for index in range(len(frames))], "annotations": annotations}
    coco.dataset["categories"] = [{"id": index} for index in range(class_count)]
    coco.createIndex()
    return coco


def _average_precisions(evaluation: COCOeval, matches: np.ndarray) -> np.ndarray:
    """Percent by class from classes x frames of `evalImgs`; NaN for a class with no true object."""
    evaluation.evalImgs = matches.ravel().tolist()
    evaluation.accumulate()
    precisions = evaluation.eval["precision"][0, :, :, 0, 0].mean(axis=0)
    return np.where(precisions < 0, np.nan, 100 * precisions)


def score(truths: Sequence[Objects], detections: Sequence[Objects], names: Sequence[str]) -> dict[str, float]:
    """`map50` in percent with a 90% interval from resampling the frames, AP by class, TP, FP, FN and F1.

    A class with no true object has no AP and is left out of the mean. With none at all there is no `map50`.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(truths, len(names)), _coco(detections, len(names)), "bbox")
        settings = evaluation.params
        settings.iouThrs, settings.maxDets, settings.areaRng, settings.areaRngLbl = (
            np.array([0.5]),
            [100],
            [[0, 2]],
            ["all"],
        )
        evaluation.evaluate()
        matches = np.array(evaluation.evalImgs, object).reshape(len(names), len(truths))
        precisions = _average_precisions(evaluation, matches)
        draws = np.random.default_rng(0).integers(len(truths), size=(_RESAMPLES, len(truths)))
        resampled = [_average_precisions(evaluation, matches[:, draw]) for draw in draws]
    found = false = wanted = 0
    for match in filter(None, matches.ravel()):
        counted = (np.array(match["dtScores"]) >= CONFIDENT) & ~match["dtIgnore"][0].astype(bool)
        found += int((counted & (match["dtMatches"][0] > 0)).sum())
        false += int((counted & (match["dtMatches"][0] == 0)).sum())
        wanted += int((np.array(match["gtIgnore"]) == 0).sum())
    scores: dict[str, float] = {}
    if wanted:
        low, high = np.percentile([np.nanmean(row) for row in resampled if not np.isnan(row).all()], [5, 95])
        scores = {"map50": float(np.nanmean(precisions)), "map50_low": float(low), "map50_high": float(high)}
        scores |= {
            f"ap50_{name}": float(value) for name, value in zip(names, precisions, strict=True) if not np.isnan(value)
        }
        scores["f1"] = 200 * found / (found + false + wanted)
    return scores | {"true_positives": found, "false_positives": false, "false_negatives": wanted - found}
