"""What a release promises: a wheel that works anywhere, imports that run one way, and old files that open."""

import ast
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import support

from reen_jax import data, report, tune
from reen_jax.data.store import RenderStore
from reen_jax.errors import InputError
from reen_jax.train import checkpoints, loop

LAYERS = ["main", "jobs", "report", "lowlight", "tune", "train", "models", "data", "isp", "raw"]


def test_imports_run_one_way():
    seen = 0
    for rank, layer in enumerate(LAYERS):
        for path in (support.ROOT / "reen_jax" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("reen_jax"):
                    parts = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                    assert not set(parts) & set(LAYERS[:rank]), f"{path} imports {parts}"
                    seen += 1
    assert seen > 200


def test_the_wheel_brings_its_configs_weights_and_page():
    shutil.copytree(support.ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "*.egg-info", "build"))
    support.finish(support.start("-m", "build", "--wheel", "--no-isolation", "--outdir=dist", "source"))
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"reen_jax"}
        assert "reen_jax/report/page/report.html" in wheel.namelist()
        wheel.extractall("site")
    script = "from reen_jax import main; assert '/site/' in main.__file__; main.main()"
    flags = "--config=configs/enhance.py:tiny", "--workdir=out"
    support.finish(support.start("-c", script, *flags, PYTHONPATH=str(Path("site").resolve())))
    assert Path("out/astronaut.png").exists()


@pytest.fixture
def released():
    """What version 0.1 stored: scenes, a finished run of the toy ISP on them, a checkpoint, and a prediction."""
    shutil.unpack_archive(support.ROOT / "tests/fixtures/formats-1.tar.xz", ".")
    return data.load_scenes("scenes")


def rerun(scenes, render):
    return tune.tune(support.toy(render), scenes, budget=40, workdir="run", progress=False)


def never(frame, params):
    raise AssertionError("a stored render was made again")


def test_a_released_store_opens(released):
    store, frames = RenderStore(Path("run/renders")), {scene.name: scene.frame() for scene in released}
    keys = store.keys()
    assert len(keys) == json.loads(Path("run/result.json").read_text())["renders"]
    for key in keys:
        record = store.record(key)
        # Processors differ in the last bit of a power, which can move a 16-bit code by one.
        np.testing.assert_allclose(
            store.get(key), support.toy().render(frames[record["scene"]], record["params"]), 0, 1
        )


def test_a_released_proxy_predicts_what_it_did(released):
    proxy = tune.load_proxy("run")
    predicted = np.stack([proxy.predict(scene, support.HIDDEN)[0] for scene in released])
    np.testing.assert_allclose(predicted, np.load("predicted.npy"), atol=2e-3)


def test_a_released_checkpoint_opens(released):
    like = loop.State(np.int32(0), {"kernel": np.zeros((2, 3), np.float32)}, (np.zeros(6, np.float32),))
    state = checkpoints.restore(Path("checkpoints"), like)
    assert state.step == 7 and state.weights["kernel"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_released_result_opens_unchanged_and_gets_a_report(released):
    before = Path("run/result.json").read_bytes()
    result = rerun(released, never)
    report.write(result, support.toy())
    assert Path("run/result.json").read_bytes() == before and result.params == json.loads(before)["params"]
    assert result.proxy and "The gain holds" in Path("run/report.html").read_text()


def test_a_run_that_an_older_search_left_unfinished_keeps_its_renders_and_its_budget(released):
    Path("run/result.json").unlink()
    records = sorted(Path("run/renders").glob("*.json"))
    for path in records[::3]:
        path.unlink()
    calls = []
    result = rerun(released, lambda *given: calls.append(1) or support.toy_isp.render(*given))
    assert len(calls) + len(records) - len(records[::3]) == result.summary["renders"] <= 40
    assert result.summary["improved"] and len(result.session.history) > len(calls) + 10


def test_a_newer_format_is_refused_and_left_alone(released):
    newer = json.dumps(json.loads(Path("run/result.json").read_text()) | {"version": 2})
    Path("run/result.json").write_text(newer)
    with pytest.raises(InputError, match="upgrade reen_jax"):
        rerun(released, never)
    assert Path("run/result.json").read_text() == newer
