"""Inspects files and an ISP before a run is spent on them."""

import time
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from reen_jax import colour, files, images, isp, workdirs
from reen_jax.data import Scene, alignment
from reen_jax.errors import InputError, RenderError
from reen_jax.isp import Isp, Space
from reen_jax.isp.parameter import Parameter
from reen_jax.jobs import inputs
from reen_jax.raw import Frame
from reen_jax.report import pictures

_PREVIEWS = 48


def _preview(frame: Frame) -> np.ndarray:
    """Half size, white-balanced and brightened, through no ISP."""
    step = max(1, max(frame.mosaic.shape) // 1600)
    planes = frame.planes()[::step, ::step]
    rgb = np.stack([planes[..., 0], planes[..., 1:3].mean(axis=-1), planes[..., 3]], axis=-1)
    red, blue = frame.gains()
    balanced = np.minimum(rgb * (red, 1, blue), 1) @ frame.matrix().T
    return images.from_unit(colour.linear_to_srgb(balanced / max(np.percentile(balanced, 99), 1e-3)))


def _inspect_frame(frame: Frame) -> dict[str, Any]:
    planes = frame.planes()
    return frame.metadata | {
        "width": frame.mosaic.shape[1],
        "height": frame.mosaic.shape[0],
        "values": [int(frame.mosaic.min()), int(frame.mosaic.max())],
        "clipped_percent": round(100 * float(np.mean(planes >= 1)), 2),
        "black_percent": round(100 * float(np.mean(planes <= 0)), 2),
    }


def _inspect_scenes(scenes: list[Scene], target: Isp) -> tuple[dict[str, Any], list[str], list[np.ndarray]]:
    found, problems = {}, []
    tiles: list[np.ndarray] = []
    for scene in scenes:
        try:
            frame = scene.frame()
            found[scene.name] = facts = _inspect_frame(frame)
            print(
                "{name}: {width}x{height}, {bit_depth}-bit {pattern}, black {black_level}, white {white_level}, values "
                "{values[0]}..{values[1]}, {clipped_percent}% clipped, {black_percent}% black".format(
                    name=scene.name, **facts
                )
            )
            if len(tiles) < _PREVIEWS:
                tiles.append(pictures.tile(_preview(frame), scene.name, frame.quarter_turns))
            target.check(frame)
            if scene.reference:
                alignment.aligned_reference(scene, frame, target.geometry)
            if scene.clean:
                scene.clean()
        except InputError as error:
            problems.append(str(error))
    return found, problems, tiles


def _changes_a_pixel(target: Isp, frame: Frame, space: Space, parameter: Parameter) -> bool:
    """Whether a move to either end of the range does, with the switches that the parameter needs turned on."""
    base = space.encode(dict(parameter.needs))
    before = target.render(frame, space.decode(base))
    index = space.names.index(parameter.name)
    ends = np.linspace(0, 1, max(2, len(parameter.choices)))
    for end in sorted(ends, key=lambda unit: -abs(unit - base[index])):
        if not np.array_equal(
            target.render(frame, space.decode(np.where(np.arange(len(space)) == index, end, base))), before
        ):
            return True
    return False


def _inspect_isp(target: Isp, frame: Frame, budget: int) -> tuple[dict[str, Any], list[str]]:
    space = target.space(frame)
    try:
        first = target.render(frame, space.start)
        began = time.perf_counter()
        second = target.render(frame, space.start)
    except RenderError as error:
        return {}, [f"{target.source}: the ISP fails at the start settings: {error}.\n{error.log}".strip()]
    seconds = time.perf_counter() - began
    idle, failing = [], []
    for parameter in space.parameters:
        try:
            if not _changes_a_pixel(target, frame, space, parameter):
                idle.append(parameter.name)
        except RenderError:
            failing.append(parameter.name)
    facts = {
        "seconds_per_render": round(seconds, 3),
        "repeats": bool(np.array_equal(first, second)),
        "parameters": len(space),
        "no_effect": idle,
        "fails_at_an_end": failing,
        "run_isp_seconds": round(budget * seconds / target.workers),
        "run_gigabytes": round(budget * first.nbytes / 1e9, 2),
    }
    print(
        f"\nISP: {seconds:.3f} s a render; {'repeats exactly' if facts['repeats'] else 'does NOT repeat exactly'}; "
        f"{len(space)} parameters.\nChange no pixel of the first scene: {', '.join(idle) or 'none'}.\n"
        f"Fail at an end of their range: {', '.join(failing) or 'none'}.\nA run of {budget} renders takes about "
        f"{facts['run_isp_seconds']} s of ISP time on {target.workers} workers, and {facts['run_gigabytes']} GB."
    )
    return facts, []


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    target, scenes = isp.load(config.isp), inputs.scenes(config)
    identity = {"job": "check"} if workdir else {"job": "check", "scenes": config.scenes, "ISP": config.isp}
    with workdirs.claim(workdir, identity) as folder:
        found, problems, tiles = _inspect_scenes(scenes, target)
        result = {"version": 1, "scenes": found, "isp": {}}
        if tiles:
            images.write(folder / "preview.png", pictures.sheet(tiles, 4))
            print(f"Preview: {folder / 'preview.png'}")
        if config.call_isp and not problems and not target.round_trips:
            result["isp"], problems = _inspect_isp(target, scenes[0].frame(), config.budget)
        result["problems"] = problems
        files.write_json(folder / "result.json", result)
    if problems:
        raise InputError("\n".join(problems))
    return result
