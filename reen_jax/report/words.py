"""A run's verdict and closing summary, in words."""

from collections.abc import Mapping
from typing import Any

from reen_jax.tune import Result

UNITS = {"psnr": " dB", "noise": "%", "overshoot": "%", "edge_width": " px"}


def score_text(scores: Mapping[str, float]) -> str:
    name = "psnr" if "psnr" in scores else "loss"
    return f"{name} {scores[name]:.2f}{UNITS.get(name, '')}"


def verdict(summary: Mapping[str, Any]) -> tuple[bool, str]:
    """Whether the evidence supports the tuned settings, and one sentence that says so."""
    scores = summary["held_out"]
    if not summary["improved"]:
        return False, "Nothing beat the start settings, so they are kept."
    if not summary["is_held_out"]:
        return False, "Tuned. With no scene to hold out, the scores are NOT held out and may flatter the result."
    if any(scene["tuned"] is None for scene in summary["scenes"]):
        return False, "Tuned, but the ISP FAILED with these settings on a held-out scene; the scores leave it out."
    if scores["tuned"]["loss"] >= scores["start"]["loss"]:
        return (
            False,
            "Tuned, but the gain did NOT carry over to the held-out scenes; add scenes before using these settings.",
        )
    return True, "Tuned. The gain holds on scenes that tuning never saw."


def detection_verdict(summary: Mapping[str, Any]) -> tuple[bool, str]:
    start, tuned = summary["held_out"]["start"], summary["held_out"]["tuned"]
    if not summary["improved"]:
        return False, "Nothing beat the start settings, so they are kept."
    if "map50" not in start:
        return False, "The held-out frames show no object of the wanted classes, so there is no map50."
    if tuned["map50"] <= start["map50_high"]:
        return False, "There is NO clear gain in map50; do not take these settings on this evidence."
    return True, "Tuned. The detector does better on frames that tuning never saw."


def remarks(summary: Mapping[str, Any]) -> list[str]:
    """What a reader should know besides the verdict."""
    lines = []
    if made := summary.get("model_made_references"):
        lines.append(f"{len(made)} references are model-made: the scores measure likeness to a network's output.")
    if table := summary.get("table"):
        single, tuned = (summary["held_out"][side] for side in ("single", "tuned"))
        advice = (
            "It is in table.json, .csv and .h."
            if tuned["loss"] < single["loss"]
            else "That is NO gain, so take the single setting."
        )
        lines.append(
            f"The ISO table scores {score_text(tuned)} against the best single setting's {score_text(single)}. {advice}"
        )
        lines += [
            f"The interpolated settings at ISO {gap['iso']:g} do WORSE than both nodes'; add a node there."
            for gap in table["between"]
            if not gap["holds"]
        ]
    if summary["no_effect"]:
        lines.append(f"Changed no pixel where tried: {', '.join(summary['no_effect'])}.")
    if unused := summary["unused_scenes"]:
        lines.append(
            f"{len(unused)} scenes were not used; see `unused_scenes` in result.json. More renders use up to 32."
        )
    if summary["failures"]:
        lines.append(f"{len(summary['failures'])} renders failed; `failures` in result.json names their logs.")
    return lines


def describe(result: Result) -> str:
    """The closing summary, for a terminal."""
    summary = result.summary
    start, tuned = summary["held_out"]["start"], summary["held_out"]["tuned"]
    scored = len(result.plan.held_out or result.plan.tuning)
    lines = [
        verdict(summary)[1],
        "",
        f"Scores on {scored} {'held-out' if summary['is_held_out'] else 'tuning'} scenes:",
    ]
    lines += [
        f"  {name:<14}{start[name]:9.3f} -> {tuned[name]:.3f}{UNITS.get(name, '')}" for name in start if name != "loss"
    ]
    changed = {name: value for name, value in result.params.items() if value != summary["start_params"][name]}
    if changed:
        lines += ["", "The best single setting:" if result.table else "Changed settings:"]
        width = max(map(len, changed))
        lines += [f"  {name:<{width}}  {summary['start_params'][name]} -> {value}" for name, value in changed.items()]
    spent = f"{summary['renders']} of {summary['budget']} renders, {summary['seconds']:.0f} s."
    return "\n".join(
        [*lines, "", *remarks(summary), f"{spent} Files: {result.workdir}", f"Report: {result.workdir / 'report.html'}"]
    )


def describe_detection(summary: Mapping[str, Any]) -> str:
    start, tuned = summary["held_out"]["start"], summary["held_out"]["tuned"]
    labelled = "model-labelled " * summary["model_labelled"]
    lines = [detection_verdict(summary)[1]]
    lines.append(f"Scores on {summary['held_out_frames']} {labelled}held-out frames, through the real ISP:")
    lines += [f"  {name:<22}{start[name]:6.3g} -> {tuned[name]:.3g}" for name in start if not name.startswith("map50_")]
    if "map50" in start:
        intervals = (f"{scores['map50_low']:.0f} to {scores['map50_high']:.0f}" for scores in (start, tuned))
        lines.append("The 90% interval of map50 is {} before and {} after.".format(*intervals))
    return "\n".join([*lines, f"{summary['renders']} renders a fold, {summary['seconds']:.0f} s in all."])
