import csv
import dataclasses
import json
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import support
import toy_isp
from playwright import sync_api

from reen_jax import data, isp, report, tune
from reen_jax.errors import InputError
from reen_jax.jobs import inputs
from reen_jax.raw import camera
from reen_jax.report import export
from reen_jax.tune import importance, iso

HOSTILE = "<img src=x onerror=alert(1)>"
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def printed_by_c(header, *calls):
    Path("settings.h").write_bytes(header)
    body = "".join(f"printf({call});" for call in calls)
    Path("main.c").write_text(
        f'#include <stdio.h>\n#include "settings.h"\n#include "settings.h"\nint main(void) {{{body}}}\n'
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], check=True)
    return subprocess.run(["./a.out"], capture_output=True, check=True).stdout.decode()


@needs_compiler
def test_the_header_compiles_whatever_the_names_and_holds_the_exact_values():
    names = [
        "a.b",
        "a_b",
        "A-B",
        "a.b.code",
        "2d nr",
        "int",
        "*/ x /*",
        "??/",
        "größe",
        "降噪",
        "",
        "new\nline\\",
        "node.count",
    ]
    specs = {name: {"default": 0.1 - index, "min": -20, "max": 1} for index, name in enumerate(names)}
    specs["a.b"] = {"default": 1.25, "min": 0, "max": 4, "step": 1 / 256}
    specs |= {"mode": {"default": 'x"*/??!\n€1', "choices": ['x"*/??!\n€1', "y"]}, "on": {"default": True}}
    space = isp.from_function(toy_isp.render, specs).space(support.random_frame())
    header = export.to_header(space, [space.start])
    macros = [line.split()[1] for line in header.decode().splitlines() if line.startswith("#define")]
    assert len(set(macros)) == len(specs) + 1
    calls = [f'"%.17g ", 1-{macro}' for macro in macros[2:-2]] + ['"%d %d %s", ISP_A_B_CODE, ISP_ON, ISP_MODE']
    *numbers, code, switch, text = printed_by_c(header, *calls).split(" ")
    assert [float(number) for number in numbers] == [1 - space.start[name] for name in names[1:]]
    assert (code, switch, text) == ("320", "1", space.start["mode"])


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    text = export.to_csv({"tuned": {"=cmd()": -1.5, 'a,"b': "@x"}}).decode("utf-8-sig")
    assert list(csv.reader(text.splitlines())) == [["parameter", "tuned"], ["'=cmd()", "-1.5"], ['a,"b', "'@x"]]


@pytest.mark.skipif(not shutil.which("patch"), reason="there is no patch program")
@pytest.mark.parametrize("before", [b"a: 1\nb: 2\n", b"# caf\xe9\r\na: 1\r\nb: 2", b"a: 1\x0c\nb: 2"])
def test_patch_applies_the_diff(before):
    Path("mine.yml").write_bytes(before)
    after = before.replace(b"b: 2", b"b: 3")
    subprocess.run(["patch", "--binary", "mine.yml"], input=export.diff(before, after, "config.yml"), check=True)
    assert Path("mine.yml").read_bytes() == after


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    calls = []

    def render(frame, params):
        calls.append(params)
        if len(calls) == 9:
            raise RuntimeError(f"broken {HOSTILE}")
        return toy_isp.render(frame, params)

    stepped = support.PARAMETERS | {"gain": support.PARAMETERS["gain"] | {"step": 1 / 64}}
    target = isp.from_function(render, stepped, workers=1)
    scenes = [
        dataclasses.replace(scene, name=HOSTILE if not i else scene.name) for i, scene in enumerate(support.planted())
    ]
    result = tune.tune(
        target, scenes, budget=75, method="measured", workdir=tmp_path_factory.mktemp("run"), progress=False
    )
    report.write(result, target, f"echo '{HOSTILE}'")
    return result, calls


def test_what_is_exported_was_rendered_and_lies_on_its_grid(finished):
    result, calls = finished
    exported = json.loads((result.workdir / "params.json").read_text())
    assert exported in calls and all((params["gain"] * 64).is_integer() for params in calls)
    assert f"#define ISP_GAIN_CODE {round(exported['gain'] * 64)} " in (result.workdir / "params.h").read_text()
    rows = list(csv.DictReader((result.workdir / "params.csv").read_text("utf-8-sig").splitlines()))
    assert {row["parameter"]: float(row["tuned"]) for row in rows} == exported


def test_a_parameter_matters_as_much_as_it_changes_the_picture(finished):
    result = finished[0]
    effects = dict(zip(result.plan.space.names, importance.of_moves(result.session, result.params), strict=True))
    frames = [scene.frame() for scene in result.plan.tuning]
    tuned, undone = (
        np.array([support.toy().render(f, result.params | change) for f in frames], float)
        for change in ({}, {"gain": 1.0})
    )
    assert effects["gain"].codes == pytest.approx(np.sqrt(np.mean((tuned - undone) ** 2)) / 257, rel=0.4)
    assert effects["gain"].loss > 5 and effects["unused"].codes < effects["gain"].codes / 10


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_works_offline_in_a_browser_and_names_stay_text(finished):
    shutil.copy(finished[0].workdir / "report.html", "alone.html")
    complaints, requests = [], []
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: complaints.append(happening))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("alone.html").resolve().as_uri())
        assert page.inner_text("body").startswith("Tuned. The gain holds")
        assert page.locator("h3", has_text=HOSTILE).count() == 1 and not page.locator("img[src=x]").count()
        assert f"broken {HOSTILE}" in page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("svg").count() == 2

        scores = {scene["name"]: scene["tuned"]["psnr"] for scene in finished[0].summary["scenes"]}
        assert page.locator("h3").first.inner_text().startswith(min(scores, key=scores.get))

        slider = page.locator(".compare").first
        slider.click(position={"x": 20, "y": 20})
        near_left = slider.locator(".over").evaluate("image => getComputedStyle(image).clipPath")
        assert near_left.startswith("inset(0px 0px 0px ") and float(near_left.split()[-1].rstrip("%)")) < 10
    assert not complaints and [url for url in requests if not url.startswith("data:")] == [
        Path("alone.html").resolve().as_uri()
    ]


def test_the_command_in_the_report_gives_the_same_config():
    config = support.config("tune", scenes="my scenes; $(x)")
    assert "'--config.scenes=my scenes; $(x)'" in inputs.command(config) and "--config.budget=40" in inputs.command(
        config
    )


def hidden_at(level):
    return support.HIDDEN | {"gain": 1.2 + 0.3 * np.log2(level / 100)}


def across_iso(levels=(100, 200, 400, 1600)):
    scenes = []
    for index, scene in enumerate(support.captures()[:4]):
        for level in levels:
            frame = dataclasses.replace(
                scene.frame(), mosaic=np.roll(scene.frame().mosaic, level // 50, axis=1), iso=level
            )
            wanted = toy_isp.develop(frame.mosaic, hidden_at(level))
            scenes.append(data.Scene.from_arrays(f"{index}-{level}", frame, wanted, group=str(index)))
    return scenes


def test_a_table_recovers_settings_that_were_planted_by_iso():
    calls = []
    target = support.toy(lambda *given: calls.append(1) or toy_isp.render(*given))
    options = {"budget": 250, "method": "measured", "nodes": [100, 400, 1600], "workdir": "w", "progress": False}
    result = tune.tune(target, across_iso(), **options)
    for level in (100, 200, 400, 800, 1600):
        found = result.table.at(level)
        assert found["gain"] == pytest.approx(hidden_at(level)["gain"], rel=0.06) and found["blur"] == 1
    assert np.ptp([row["unused"] for row in result.table.rows]) < 0.1
    table = result.summary["table"]
    assert all(
        level["tuned"]["psnr"] > level["single"]["psnr"] + 3 for level in table["by_iso"] if level["iso"] in (100, 1600)
    )
    assert [(gap["iso"], gap["holds"]) for gap in table["between"]] == [(200, True), (800, True)]
    assert len(calls) == result.summary["renders"] <= 250

    again = tune.tune(target, across_iso(), **options)
    report.write(again, target)
    assert again.table == result.table and len(calls) == result.summary["renders"]
    assert json.loads(Path("w/table.json").read_text())["400"] == result.table.rows[1]
    assert "ISO 200, interpolated" in Path("w/report.html").read_text()
    if shutil.which("cc"):
        calls = '"%d %d ", ISP_NODE_COUNT, ((int[])ISP_NODES)[2]', '"%.17g", ((double[])ISP_GAIN)[1]'
        printed = printed_by_c(Path("w/table.h").read_bytes(), *calls).split()
        assert list(map(float, printed)) == [3, 1600, result.table.rows[1]["gain"]]


def test_the_search_interpolates_as_the_table_does():
    space, rng = isp.load().space(support.random_frame()), np.random.default_rng(0)
    nodes, levels = (
        iso.Nodes(space.lock([p.name for p in space.parameters if p.choices]), 3),
        [50, 130, 400, 1000, 9000],
    )
    for point in rng.random((5, len(nodes.wide))):
        point = nodes.wide.snap(point)
        table = nodes.table(point, (100, 400, 1600))
        spread = nodes.spread(point.astype(np.float32), iso.mixing(table.isos, levels).astype(np.float32))
        for level, row in zip(levels, np.asarray(spread), strict=True):
            smooth = [p.step is None and not p.at_most for p in nodes.space.parameters]
            np.testing.assert_allclose(row[smooth], nodes.space.encode(table.at(level))[smooth], atol=2e-3)


def test_a_camera_file_gives_its_iso():
    content = camera.encode_dng(support.random_frame())
    # The orientation tag gives way to one that points at an Exif directory, which holds the ISO.
    pointer, exif = struct.pack("<HHII", 34665, 4, 1, len(content)), struct.pack("<HHHIII", 1, 34855, 3, 1, 800, 0)
    Path("a.dng").write_bytes(content.replace(struct.pack("<HHII", 274, 3, 1, 1), pointer) + exif)
    assert data.load_scenes("a.dng")[0].frame().iso == 800


def test_scenes_take_their_iso_from_the_sensor_file_and_keep_their_stored_renders():
    support.write_scenes("s", support.planted(2))
    before = data.load_scenes("s")
    support.write_yaml("s/sensor.yaml", support.SENSOR | {"iso": 100, "scenes": {"chelsea": {"ISO": 800}}})
    after = data.load_scenes("s")
    assert list(iso.of_scenes(after).values()) == [100, 800]
    assert [scene.digest for scene in after] == [scene.digest for scene in before]


@pytest.mark.parametrize(
    ("scenes", "options", "cause"),
    [
        (support.planted, {"nodes": "auto"}, "does not say its ISO"),
        (lambda: across_iso((100,)), {"nodes": "auto"}, "no table to make"),
        (across_iso, {"nodes": [100]}, "from 2 to 8"),
        (across_iso, {"nodes": [100, 1600, 25600]}, "near the node at ISO 25600"),
        (across_iso, {"nodes": "auto", "method": "cma"}, "needs method auto"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused_before_any_render(scenes, options, cause):
    with pytest.raises(InputError, match=cause):
        tune.tune(support.toy(), scenes(), workdir="w", **options)
    assert not Path("w").exists()
