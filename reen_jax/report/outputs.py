"""The files and the closing words of a tuning run."""

from collections.abc import Mapping
from typing import Any

from reen_jax import files, images
from reen_jax.isp import Isp
from reen_jax.report import pictures
from reen_jax.tune import Result

_PICTURED_SCENES = 6
_UNITS = {"psnr": " dB", "noise": "%", "overshoot": "%", "edge_width": " px"}


def _score_text(scores: Mapping[str, float]) -> str:
    name = "psnr" if "psnr" in scores else "loss"
    return f"{name} {scores[name]:.2f}{_UNITS.get(name, '')}"


def _picture(result: Result) -> Any:
    tiles = []
    for shown in result.comparisons[:_PICTURED_SCENES]:
        turns, reference = shown.scene.frame().quarter_turns, result.session.reference(shown.scene)
        role = "held out" if shown.is_held_out else "tuned on"
        tiles += [
            pictures.tile(shown.start, f"before: {_score_text(shown.start_scores)}", turns),
            pictures.tile(shown.tuned, f"after: {_score_text(shown.tuned_scores)}", turns),
            pictures.tile(reference, f"{'no ' * (reference is None)}reference: {shown.scene.name} ({role})", turns),
        ]
    return pictures.sheet(tiles, 3)


def write(result: Result, isp: Isp) -> None:
    """Adds the tuned settings, the ISP's own config if it has one, and the picture to the run's workdir."""
    files.write_json(result.workdir / "params.json", result.params)
    if exported := isp.export(result.plan.first.frame(), result.params):
        suffix, _, tuned = exported
        files.write_bytes(result.workdir / f"tuned{suffix}", tuned)
    images.write(result.workdir / "comparison.png", _picture(result))


def _verdict(summary: Mapping[str, Any]) -> str:
    scores = summary["held_out"]
    if not summary["improved"]:
        return "Nothing beat the start settings, so they are kept."
    if not summary["is_held_out"]:
        return "Tuned. With no scene to hold out, the scores are NOT held out and may flatter the result."
    if any(scene["tuned"] is None for scene in summary["scenes"]):
        return "Tuned, but the ISP FAILED with these settings on a held-out scene; the scores leave it out."
    if scores["tuned"]["loss"] >= scores["start"]["loss"]:
        return "Tuned, but the gain did NOT carry over to the held-out scenes; add scenes before using these settings."
    return "Tuned. The gain holds on scenes that tuning never saw."


def describe(result: Result) -> str:
    """The closing summary, for a terminal."""
    summary = result.summary
    start, tuned = summary["held_out"]["start"], summary["held_out"]["tuned"]
    scored = len(result.plan.held_out or result.plan.tuning)
    lines = [_verdict(summary), "", f"Scores on {scored} {'held-out' if summary['is_held_out'] else 'tuning'} scenes:"]
    lines += [
        f"  {name:<14}{start[name]:9.3f} -> {tuned[name]:.3f}{_UNITS.get(name, '')}" for name in start if name != "loss"
    ]
    changed = {name: value for name, value in result.params.items() if value != summary["start_params"][name]}
    if changed:
        lines += ["", "Changed settings:"]
        width = max(map(len, changed))
        lines += [f"  {name:<{width}}  {summary['start_params'][name]} -> {value}" for name, value in changed.items()]
    lines.append("")
    if summary["no_effect"]:
        lines.append(f"Changed no pixel where tried: {', '.join(summary['no_effect'])}.")
    if summary["unused_scenes"]:
        lines.append(f"{len(summary['unused_scenes'])} scenes were not used; see `unused_scenes` in result.json.")
    if summary["failures"]:
        lines.append(f"{len(summary['failures'])} renders failed; `failures` in result.json names their logs.")
    lines.append(
        f"{summary['renders']} of {summary['budget']} renders, {summary['seconds']:.0f} s. Files: {result.workdir}"
    )
    return "\n".join(lines)


def describe_detection(summary: Mapping[str, Any]) -> str:
    start, tuned = summary["held_out"]["start"], summary["held_out"]["tuned"]
    labelled = "model-labelled " * summary["model_labelled"]
    lines = [] if summary["improved"] else ["Nothing beat the start settings, so they are kept."]
    lines.append(f"Scores on {summary['held_out_frames']} {labelled}held-out frames, through the real ISP:")
    lines += [f"  {name:<22}{start[name]:6.3g} -> {tuned[name]:.3g}" for name in start if not name.startswith("map50_")]
    if "map50" in start:
        intervals = (f"{scores['map50_low']:.0f} to {scores['map50_high']:.0f}" for scores in (start, tuned))
        lines.append("The 90% interval of map50 is {} before and {} after.".format(*intervals))
        if summary["improved"] and tuned["map50"] <= start["map50_high"]:
            lines.append("That is NO clear gain; do not take these settings on this evidence.")
    else:
        lines.append("The held-out frames show no object of the wanted classes, so there is no map50.")
    return "\n".join([*lines, f"{summary['renders']} renders a fold, {summary['seconds']:.0f} s in all."])
