"""The files that a tuning run leaves for people and for firmware."""

import numpy as np

from reen_jax import files, images
from reen_jax.isp import Isp, Params
from reen_jax.report import export, html, pictures, words
from reen_jax.tune import Result

_PICTURED_SCENES = 6


def _picture(result: Result) -> np.ndarray:
    tiles = []
    for shown in result.comparisons[:_PICTURED_SCENES]:
        turns, reference = shown.scene.frame().quarter_turns, result.session.reference(shown.scene)
        role = "held out" if shown.is_held_out else "tuned on"
        tiles += [
            pictures.tile(shown.start, f"before: {words.score_text(shown.start_scores)}", turns),
            pictures.tile(shown.tuned, f"after: {words.score_text(shown.tuned_scores)}", turns),
            pictures.tile(reference, f"{'no ' * (reference is None)}reference: {shown.scene.name} ({role})", turns),
        ]
    return pictures.sheet(tiles, 3)


def _write_config(result: Result, isp: Isp, params: Params, stem: str) -> None:
    if exported := isp.export(result.plan.first.frame(), params):
        suffix, before, after = exported
        files.write_bytes(result.workdir / f"{stem}{suffix}", after)
        files.write_bytes(result.workdir / f"{stem}.diff", export.diff(before, after, f"config{suffix}"))


def write_settings(result: Result, isp: Isp) -> None:
    """JSON, CSV, a C header, and the ISP's own config with its diff if it has one."""
    folder, space = result.workdir, result.plan.space
    files.write_json(folder / "params.json", result.params)
    files.write_bytes(folder / "params.csv", export.to_csv({"start": space.start, "tuned": result.params}))
    files.write_bytes(folder / "params.h", export.to_header(space, [result.params]))
    _write_config(result, isp, result.params, "tuned")
    if table := result.table:
        by_iso = {f"{iso:g}": row for iso, row in zip(table.isos, table.rows, strict=True)}
        files.write_json(folder / "table.json", by_iso)
        files.write_bytes(folder / "table.csv", export.to_csv({f"ISO {iso}": row for iso, row in by_iso.items()}))
        files.write_bytes(folder / "table.h", export.to_header(space, table.rows, table.isos))
        for iso, row in by_iso.items():
            _write_config(result, isp, row, f"tuned-iso{iso}")
    images.write(folder / "comparison.png", _picture(result))


def write(result: Result, isp: Isp, command: str = "") -> None:
    """Adds the settings in every format, and `report.html`, to the run's workdir. `command` is what repeats it."""
    write_settings(result, isp)
    files.write_bytes(result.workdir / "report.html", html.render(result, command))
