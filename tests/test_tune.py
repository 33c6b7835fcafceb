import collections
import dataclasses
import errno
import json
import shutil
import time
from pathlib import Path

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
import support
import toy_isp

from reen_jax import data, images, isp, metrics, raw, tune
from reen_jax.data import marks, synthesis
from reen_jax.errors import InputError
from reen_jax.isp.offline import AwaitingImages
from reen_jax.report import words
from reen_jax.tune import charts, hazards, methods, rivals
from reen_jax.tune.proxy import likely_error
from reen_jax.tune.session import Observation


def run(target=None, scenes=None, objective=None, **options):
    options = {"budget": 80, "method": "measured", "progress": False} | options
    return tune.tune(target or support.toy(), scenes or support.planted(), objective, **options)


def counting(calls, render=toy_isp.render):
    def counted(frame, params):
        calls.append((frame.digest(), json.dumps(params)))
        return render(frame, params)

    return support.toy(counted)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    calls = []
    return run(counting(calls), method="auto", workdir=tmp_path_factory.mktemp("run")), calls


def test_it_recovers_planted_settings_within_the_budget(finished):
    result, calls = finished
    for name, value in support.HIDDEN.items():
        assert result.params[name] == pytest.approx(value, rel=0.03)
    stored = json.loads((result.workdir / "result.json").read_text())
    assert stored["renders"] == len(calls) == len(set(calls)) <= 80
    assert stored["improved"] and stored["held_out"]["tuned"]["psnr"] > 45 > 25 > stored["held_out"]["start"]["psnr"]
    assert stored["no_effect"] == ["unused"]


def test_held_out_scenes_are_rendered_only_to_be_scored(finished):
    result, calls = finished
    (held,) = result.plan.held_out
    assert [json.loads(params) for frame, params in calls if frame == held.digest] == [
        result.plan.space.start,
        result.params,
    ]


def test_a_saved_proxy_is_exact_at_its_renders(finished):
    proxy, scene = tune.load_proxy(finished[0].workdir), finished[0].plan.tuning[0]
    memory = proxy.memory(scene)
    for point, windows in zip(memory.points[::7], memory.windows[::7], strict=True):
        assert metrics.psnr(proxy.predict(scene, proxy.space.decode(point)), images.to_unit(windows)) > 50


def test_a_proxy_expects_errors_only_away_from_its_renders(finished):
    proxy = finished[0].proxy
    memory = proxy.memory(finished[0].plan.tuning[0])
    correction = proxy.correction(memory, len(memory.points) - 1)

    def size(point):
        return float(jnp.abs(likely_error(proxy.network, proxy.variogram, correction, jnp.float32(point))).mean())

    assert max(map(size, memory.points[::7])) < 0.1 * size(np.round(1 - memory.points[0]))


def test_a_new_objective_on_a_saved_proxy_gains_on_the_real_isp(finished):
    def less_red(image, reference):
        return jnp.abs(image - reference * jnp.array([0.85, 1, 1])).mean()

    result, calls = finished
    before, scenes = len(calls), support.planted()
    optimum = tune.optimize_params(tune.load_proxy(result.workdir), scenes, {less_red: 1, "ssim": 0.01})
    assert len(calls) == before and optimum.loss < optimum.start_loss
    assert isinstance(optimum.params["blur"], int)

    def real(params):
        return np.mean(
            [less_red(toy_isp.develop(s.frame().mosaic, params), images.to_unit(s.reference())) for s in scenes]
        )

    assert real(optimum.params) < 0.7 * min(real(result.params), real(result.plan.space.start))


def test_a_proxy_loads_in_another_process(finished):
    load = f"tune.load_proxy({str(finished[0].workdir)!r})"
    code = f"import support; from reen_jax import tune; print({load}.predict(support.planted()[0]).mean())"
    printed = support.finish(support.start("-c", code)).splitlines()[-1]
    assert float(printed) == pytest.approx(finished[0].proxy.predict(support.planted()[0]).mean(), abs=1e-6)


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith("proxy"))
        for name in sorted(set(methods.METHODS) - {"auto", "measured"})
    ],
)
def test_every_rival_gains_within_the_budget(method):
    calls = []
    summary = run(counting(calls), method=method).summary
    assert len(calls) == summary["renders"] <= 80
    assert summary["tuning"]["tuned"]["psnr"] > summary["tuning"]["start"]["psnr"] + 1


def test_the_start_is_kept_if_nothing_beats_it_and_one_scene_is_not_called_held_out():
    scene = support.captures()[0]
    result = run(scenes=[scene.with_reference(support.toy().render(scene.frame()))], budget=30)
    assert result.params == result.summary["start_params"]
    assert not result.summary["improved"] and not result.summary["is_held_out"]
    assert "Nothing beat the start" in words.describe(result)


def test_another_objective_drives_the_search():
    assert run(objective={"l1": 1, "ssim": 0.1}).summary["held_out"]["tuned"]["psnr"] > 38


def test_an_isp_may_crop_and_scale():
    def shrinking(frame, params):
        return cv2.resize(toy_isp.render(frame, params)[4:, :-8], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    target = support.toy(shrinking, output={"crop": [0, 4, 8, 0], "scale": 0.5})
    assert run(target).summary["held_out"]["tuned"]["psnr"] > 40


def test_a_clean_capture_is_the_reference_with_colour_locked():
    photo, rng = cv2.GaussianBlur(support.captures()[1].reference(), (0, 0), 3), np.random.default_rng(0)
    noisy, clean = (
        synthesis.capture(photo, synthesis.Camera(), 1, synthesis.Noise(0, read), rng) for read in (0.02, 0)
    )
    result = run(scenes=[dataclasses.replace(data.Scene.from_arrays("a", noisy), clean=lambda: clean)], budget=25)
    assert result.params["blur"] >= 2 and result.plan.space.names == ("blur", "unused")


def test_a_chart_needs_no_reference():
    chart = charts.COLORCHECKER_SRGB.reshape(4, 6, 3).repeat(8, 0).repeat(8, 1)
    camera = synthesis.Camera(color_matrix=tuple(map(tuple, np.eye(3))))
    frame = synthesis.capture(chart, camera, 0.5, synthesis.Noise(), np.random.default_rng(0))
    scene = data.Scene.from_arrays("chart", frame, marks=marks.Marks(colorchecker=[(4, 4), (44, 4), (44, 28), (4, 28)]))
    scores = run(scenes=[scene], budget=50).summary["held_out"]
    assert scores["tuned"]["colour_error"] < 1.5 < 8 < scores["start"]["colour_error"]


def test_random_crashes_are_counted_logged_and_survived():
    rng, calls = np.random.default_rng(0), []

    def flaky(frame, params):
        if rng.random() < 0.1:
            raise OSError("licence lost")
        return toy_isp.render(frame, params)

    result = run(counting(calls, flaky), budget=100)
    assert len(calls) == result.summary["renders"] <= 100 and result.summary["held_out"]["tuned"]["psnr"] > 42
    assert "licence lost" in (result.workdir / result.summary["failures"][0]["log"]).read_text()


def test_a_corner_that_hangs_is_learnt_and_left():
    points = np.random.default_rng(0).random((200, 6))
    hangs = (points[:, 1] > 0.7) & (points[:, 4] < 0.3)
    found = hazards.corners([Observation(0, p, None if h else p, 0, h) for p, h in zip(points, hangs, strict=True)])
    inside, outside = np.array([[0.5, 0.95, 0.5, 0.5, 0.05, 0.5], [0.5, 0.95, 0.5, 0.5, 0.6, 0.5]])
    assert hazards.is_safe(found, np.array([inside, outside])).tolist() == [False, True]
    assert hazards.is_safe(found, hazards.steer(found, inside, outside)[None])


def test_an_isp_that_fails_at_the_start_ends_the_run_and_can_be_mended():
    def broken(frame, params):
        raise OSError("no licence seat")

    calls = []
    with pytest.raises(InputError, match=r"fails at the start settings.*no licence seat"):
        run(counting(calls, broken), workdir="w")
    assert len(calls) == 4
    assert run(workdir="w", method="random").summary["improved"]


def test_bad_input_is_refused_before_any_render(monkeypatch):
    calls, scenes = [], support.planted()
    for cause, options in {
        "has no reference": {"scenes": [*scenes[:3], dataclasses.replace(scenes[3], reference=None)]},
        "differ in size": {"scenes": [*scenes[:3], scenes[3].with_reference(np.zeros((8, 8, 3)))]},
        "give 8 or more": {"budget": 5},
        "did you mean 'ssim'": {"objective": "sim"},
    }.items():
        with pytest.raises(InputError, match=cause):
            run(counting(calls), **options)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("usage", "free")(10_000))
    with pytest.raises(InputError, match="GB is free"):
        run(counting(calls))
    assert not calls


def test_a_workdir_that_holds_something_else_is_left_alone():
    run(workdir="w", method="random")
    before = Path("w/result.json").read_bytes()
    with pytest.raises(InputError, match=r"different run \(changed: scenes\)"):
        run(scenes=support.planted(5), workdir="w", method="random")
    with pytest.raises(InputError, match="not a run of ours"):
        run(workdir=".")
    assert Path("w/result.json").read_bytes() == before


def test_an_edited_objective_is_another_run():
    run(objective=lambda image, reference: jnp.abs(image - reference).mean(), workdir="w", method="random")
    with pytest.raises(InputError, match="changed: objective"):
        run(objective=lambda image, reference: jnp.abs(image - 0.5).mean(), workdir="w", method="random")


def test_a_replay_that_strays_still_keeps_the_budget(monkeypatch):
    calls = []

    def interrupted(frame, params):
        if len(calls) == 40:
            raise KeyboardInterrupt
        return toy_isp.render(frame, params)

    with pytest.raises(KeyboardInterrupt):
        run(counting(calls, interrupted), workdir="w", method="random")
    monkeypatch.setattr(rivals, "SPREAD", 0.2)
    assert run(counting(calls), workdir="w", method="random").summary["renders"] == len(calls) - 1 <= 80


def test_a_full_disk_loses_no_finished_render(monkeypatch):
    calls, save = [], np.save

    def save_until_full(stream, array):
        if len(calls) == 30:
            stream.write(b"\x93NUMPY")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(stream, array)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "save", save_until_full)
        run(counting(calls), workdir="w")
    assert run(counting(calls), workdir="w").params == run().params
    assert [call for call, count in collections.Counter(calls).items() if count > 1] == [calls[29]]


def toy_files():
    support.write_scenes("scenes", support.planted())
    description = {
        "kind": "python",
        "function": f"{support.TOY}:render",
        "workers": 1,
        "parameters": support.PARAMETERS,
    }
    return isp.load(support.write_yaml("isp.yaml", description)), data.load_scenes("scenes")


def test_a_killed_run_resumes_to_the_same_settings_and_repeats_no_render():
    target, scenes = toy_files()
    flags = (
        "--config.scenes=scenes",
        "--config.isp=isp.yaml",
        "--config.budget=80",
        "--config.method=measured",
        "--workdir=w",
    )
    calls = Path("calls").resolve()
    process = support.start_job("tune.py", *flags, TOY_CALLS=str(calls))
    while process.poll() is None and len(list(Path("w/renders").glob("*.json"))) < 30:
        time.sleep(0.01)
    process.kill()
    support.finish(process, -9)
    finished_before = len(list(Path("w/renders").glob("*.json")))
    calls.unlink()
    assert "Tuned" in support.finish(support.start_job("tune.py", *flags, TOY_CALLS=str(calls)))
    unbroken = run(target, scenes)
    assert json.loads(Path("w/params.json").read_text()) == unbroken.params
    assert len(calls.read_text().splitlines()) <= unbroken.summary["renders"] - finished_before + 1
    assert images.read("w/comparison.png").shape[1] > 1000


def test_a_dask_cluster_gives_the_same_result_as_local_workers():
    distributed = pytest.importorskip("distributed")
    target, scenes = toy_files()
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        remote = run(target, scenes, workdir="remote", cluster=cluster.scheduler_address)
    assert remote.params == run(target, scenes).params


def test_an_offline_run_finishes_in_three_round_trips():
    _, scenes = toy_files()
    rig, trips = isp.from_mapping({"kind": "offline", "parameters": support.PARAMETERS}), 0
    while True:
        try:
            result = run(rig, scenes, workdir="w")
            break
        except AwaitingImages as waiting:
            trips += 1
            for job in json.loads((waiting.folder / "jobs.json").read_text()):
                mosaic, params = (
                    raw.load(job["raw"], **support.SENSOR).mosaic,
                    json.loads(Path(job["params"]).read_text()),
                )
                images.write(job["output"], images.from_unit(toy_isp.develop(mosaic, params)))
    assert trips == 3 and result.summary["renders"] <= 80
    assert result.summary["held_out"]["tuned"]["psnr"] > 35
