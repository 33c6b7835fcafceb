"""The report: one HTML file that needs nothing else. The template escapes every name."""

import base64
import functools
import json
import math
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from reen_jax import images
from reen_jax.report import plots, words
from reen_jax.tune import Result, importance
from reen_jax.tune.proof import Comparison

_PICTURED_SCENES = 12
_PREVIEW_SIDE, _CROP_SIDE = 960, 200
_LISTED_FAILURES = 50


class Detection(NamedTuple):
    """The summary of a detection job, and for some scenes (name, before, after) with boxes drawn."""

    summary: Mapping[str, Any]
    boxes: Sequence[tuple[str, np.ndarray, np.ndarray]]


def _uri(image: np.ndarray, kind: str = "jpeg") -> str:
    quality = [cv2.IMWRITE_JPEG_QUALITY, 90] if kind == "jpeg" else []
    _, encoded = cv2.imencode(f".{kind}", np.ascontiguousarray(image[..., ::-1]), quality)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"


def _crop_place(first: np.ndarray, second: np.ndarray) -> tuple[slice, slice]:
    """Where two images differ most."""
    height, width = (min(side, _CROP_SIDE) for side in first.shape[:2])
    step = max(1, min(height, width) // 24)
    errors = np.square(images.to_unit(first[::step, ::step]) - images.to_unit(second[::step, ::step])).sum(axis=-1)
    means = cv2.blur(errors, (max(1, width // step), max(1, height // step)), borderType=cv2.BORDER_CONSTANT)
    centre = np.multiply(np.unravel_index(means.argmax(), means.shape), step)
    top, left = np.clip(centre - (height // 2, width // 2), 0, np.subtract(first.shape[:2], (height, width)))
    return slice(top, top + height), slice(left, left + width)


def _pictures(result: Result, shown: Comparison) -> dict[str, Any]:
    reference, turns = result.session.reference(shown.scene), shown.scene.frame().quarter_turns
    sides = {"before": shown.start, "after": shown.tuned, "reference": reference}
    present = {side: image for side, image in sides.items() if image is not None}
    # The crop shows what is still wrong; with no reference, what changed most.
    place = _crop_place(*[shown.start, *present.values()][-2:])
    return {
        "previews": {
            side: _uri(np.rot90(images.shrink(image, _PREVIEW_SIDE), turns)) for side, image in present.items()
        },
        "crops": {
            side: _uri(np.rot90(images.shrink(image[place], _CROP_SIDE), turns), "png")
            for side, image in present.items()
        },
    }


def _scenes(result: Result) -> list[dict[str, Any]]:
    """The worst first: by their loss after tuning."""
    ordered = sorted(result.comparisons, key=lambda comparison: -comparison.tuned_scores["loss"])
    return [
        {"name": c.scene.name, "held_out": c.is_held_out, "start": c.start_scores, "tuned": c.tuned_scores}
        | {"model_made": c.scene.is_model_made, "is_worse": c.tuned_scores["loss"] > c.start_scores["loss"]}
        | (_pictures(result, c) if rank < _PICTURED_SCENES else {})
        for rank, c in enumerate(ordered)
    ]


def _parameters(result: Result) -> list[dict[str, Any]]:
    effects, rows = importance.of_moves(result.session, result.params), []
    for parameter, effect in zip(result.plan.space.parameters, effects, strict=True):
        values = parameter.default, result.params[parameter.name]
        span = (
            ", ".join(map(str, parameter.choices))
            or f"{parameter.low:g} to {parameter.high:g}{', log' * parameter.log}"
        )
        row = {
            "name": parameter.name,
            "settings": values,
            "range": span,
            "places": [100 * parameter.to_unit(v) for v in values],
        }
        rows.append(row | effect._asdict())
    return sorted(rows, key=lambda row: -row["codes"])


def _plots(summary: Mapping[str, Any]) -> dict[str, plots.Plot | None]:
    # PSNR is minimised as its negative, and is shown as people know it.
    is_psnr = summary["objective"] == {"psnr": 1.0}
    sign, unit = (-1, "PSNR (dB)") if is_psnr else (1, "loss")
    gains, pairs = (np.reshape(summary.get(key, []), (-1, 2)) for key in ("progress", "predictions"))
    return {
        "progress": plots.over_time(gains, "renders", f"gain over the start, {unit}") if len(gains) else None,
        "predictions": plots.agreement(sign * pairs, f"predicted {unit}", f"measured {unit}") if len(pairs) else None,
    }


def _number(value: Any) -> str:
    if isinstance(value, jinja2.Undefined) or value is None or not math.isfinite(value):
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.{2 if abs(value) >= 1 else 3}f}"


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "from a checkout")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reen_jax.report", "page"), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = _number
    return environment.get_template("report.html")


def render(result: Result, command: str, detection: Detection | None = None) -> bytes:
    summary = result.summary
    is_good, verdict = words.detection_verdict(detection.summary) if detection else words.verdict(summary)
    scores = (detection.summary if detection else summary)["held_out"]
    inputs = json.loads((result.workdir / "run.json").read_bytes())["inputs"]
    versions = {name: _version(name) for name in ("reen_jax", "jax")} | {"Python": platform.python_version()}
    names = [name for name in dict.fromkeys(n for c in result.comparisons for n in c.start_scores) if name != "loss"]
    page = _template().render(
        summary=summary,
        is_good=is_good,
        verdict=verdict,
        remarks=words.remarks(summary),
        scores=scores,
        units=words.UNITS,
        score_names=names or ["loss"],
        scenes=_scenes(result),
        parameters=_parameters(result),
        plots=_plots(summary),
        failures=summary["failures"][:_LISTED_FAILURES],
        detection=detection and detection.summary,
        boxes=[(name, _uri(before), _uri(after)) for name, before, after in (detection.boxes if detection else ())],
        command=command,
        facts=versions | {key: value for key, value in inputs.items() if key not in ("job", "objective")},
    )
    return page.encode(errors="replace")
