import functools
import json
import socket
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
import support

from reen_jax import tune
from reen_jax.data.pairs import Example
from reen_jax.errors import InputError
from reen_jax.jobs import experiment, stages, tables
from reen_jax.models import generators, unet
from reen_jax.models.architecture import Architecture
from reen_jax.train import checkpoints, fit, loop, recipes

SMALL = Architecture((4, 4), (4, 4), (1,), (1,), (2, 16), anchored=False)


def network_and_batch(architecture=SMALL, size=16):
    network = generators.ProxyNetwork(architecture, support.toy().space(support.random_frame()))
    capture, point = generators.blank_inputs(network.space, size)
    rng = np.random.default_rng(0)
    blank = Example(capture, point, capture.start, capture.start)
    return network, jax.tree.map(lambda leaf: rng.random(leaf.shape, np.float32), blank)


def gradients(network, recipe, batch, chosen):
    def part(weights):
        terms = recipes.loss(network, recipe, weights, batch, None)[1]
        return sum(terms[name] for name in chosen)

    return jax.jit(jax.grad(part))(recipes.initial_weights(network, recipe, batch, 0))


def moves(tree):
    return float(optax.tree.norm(tree)) > 0


def test_joint_training_routes_both_losses_to_the_first_stage_and_one_to_the_second():
    network, batch = network_and_batch()
    recipe = recipes.Recipe("joint", 1, 1e-3, colour=1.0)
    first = gradients(network, recipe, batch, ["reconstruction_l1"])["generator"]
    second = gradients(network, recipe, batch, ["enhancement_l1", "colour"])["generator"]
    assert moves(first["reconstruction"]) and not moves(first["enhancement"])
    assert moves(second["reconstruction"]) and moves(second["enhancement"])
    weights = recipes.initial_weights(network, recipe, batch, 0)
    total = jax.jit(jax.grad(lambda w: recipes.loss(network, recipe, w, batch, None)[0]))(weights)["generator"]
    jax.tree.map(lambda a, b, c: np.testing.assert_allclose(a + b, c, atol=1e-6), first, second, total)


@pytest.mark.parametrize("stage", recipes.STAGES)
def test_each_player_learns_from_its_own_loss_alone(stage):
    network, batch = network_and_batch()
    recipe = recipes.Recipe(stage, 1, 1e-3, 1e-3, (4, 4), adversarial=1.0)
    for term, player in (("adversarial", "generator"), ("discriminator", "discriminator")):
        assert [name for name, tree in gradients(network, recipe, batch, [term]).items() if moves(tree)] == [player]


@pytest.mark.parametrize("preset", ["", "paper"])
def test_any_frame_size_works(preset):
    network, batch = network_and_batch(experiment.architecture(support.config("joint", preset)), size=70)
    shape = jax.eval_shape(lambda: network.init_with_output(jax.random.key(0), batch.capture, batch.point)[0]).shape
    assert shape == (1, 70, 70, 3)


@pytest.mark.parametrize("preset", ["", "paper"])
def test_in_bfloat16_the_weights_and_losses_stay_float32(preset):
    network, batch = network_and_batch(experiment.architecture(support.config("joint", preset)))
    network, recipe = (
        network.clone(dtype=jax.numpy.bfloat16),
        recipes.Recipe("enhancement", 1, 0, 0, (4, 4), adversarial=1),
    )

    def loss_and_gradient():
        weights = recipes.initial_weights(network, recipe, batch, 0)
        return jax.value_and_grad(lambda w: recipes.loss(network, recipe, w, batch, None)[0])(weights)

    traced = jax.make_jaxpr(loss_and_gradient)()
    assert "bf16" in str(traced) and {value.dtype for value in traced.out_avals} == {np.dtype(np.float32)}


def test_flops_and_weights_match_a_count_by_hand():
    network, _ = network_and_batch(Architecture((64,), (), (3, 3), (), (), anchored=False))
    # Five parameter planes go into both convolutions, and the head gives 12 channels at half size.
    products = 9 * (4 + 5) * 64 + 9 * (64 + 5) * 64 + 64 * 12
    assert generators.count_weights(generators.initial_weights(network, 0)) == products + 64 + 64 + 12
    assert generators.count_flops(network) == 2 * products * 256**2


def test_pixel_shuffle_is_the_inverse_of_packing():
    image = np.arange(2 * 4 * 6 * 3).reshape(2, 4, 6, 3)
    assert unet.space_to_depth(image)[0, 0, 0].tolist() == image[0, :2, :2].ravel().tolist()
    np.testing.assert_array_equal(unet.depth_to_space(unet.space_to_depth(image)), image)


def fit_line(folder, steps, poisoned_from=np.inf):
    seen = []

    def sample(rng):
        seen.append(None)
        return np.float32(rng.normal(3) if len(seen) <= poisoned_from else np.nan)

    trainer = loop.Trainer(lambda w, batch, _: (((w["mean"] - batch) ** 2).mean(), {}), optax.adam(0.1), 4)
    evaluate = lambda _: ({"score": 0.0}, np.zeros((2, 2, 3)))  # noqa: E731
    return fit.fit(trainer, {"mean": np.float32([0])}, sample, evaluate, Path(folder), steps=steps, interval=4, seed=0)


def test_a_resumed_run_equals_an_unbroken_one():
    partway = fit_line("broken", 6)
    assert partway["mean"] != fit_line("broken", 10)["mean"] == fit_line("unbroken", 10)["mean"]
    assert b"train/loss" in next(Path("unbroken/logs").iterdir()).read_bytes()


def test_a_nan_stops_the_run_and_keeps_the_last_good_state():
    with pytest.raises(loop.Diverged, match="at step 6"):
        fit_line("poisoned", 10, poisoned_from=5 * 4)
    assert fit_line("poisoned", 5) == fit_line("sound", 5)


def test_a_checkpoint_of_another_shape_is_refused(tmp_path):
    checkpoints.save(tmp_path, loop.State(np.int32(1), {"w": np.zeros(3)}, ()))
    with pytest.raises(InputError, match="does not fit"):
        checkpoints.restore(tmp_path, loop.State(np.int32(0), {"w": np.zeros(4)}, ()))


def test_the_step_compiles_once(caplog):
    trainer = loop.Trainer(lambda weights, batch, _: (((weights * batch) ** 2).sum(), {}), optax.adam(0.1), 2)
    state = trainer.start(np.ones(3, np.float32))
    with jax.log_compiles():
        for until, is_compiled in ((1, True), (4, False)):
            caplog.clear()
            state, _ = trainer.run(state, lambda rng: rng.random(3, np.float32), until, 0)
            assert ("Finished XLA compilation" in caplog.text) == is_compiled


def saved_weights(workdir):
    return {
        k: v for k, v in safetensors.numpy.load_file(f"{workdir}/proxy.safetensors").items() if k.startswith("weights")
    }


@pytest.mark.slow
def test_one_device_two_devices_and_two_processes_train_alike():
    job = functools.partial(support.start_job, "joint.py:tiny", "--config.data.stages=False")
    support.finish(job("--workdir=one"))
    support.finish(job("--workdir=two", JAX_NUM_CPU_DEVICES="2"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--config.distributed.coordinator=127.0.0.1:{probe.getsockname()[1]}"
    flags = "--workdir=pair", address, "--config.distributed.processes=2"
    for process in [job(*flags, f"--config.distributed.process={index}") for index in range(2)]:
        support.finish(process)
    # Without its last checkpoint, the two-device run must go on from the one before, here on one device.
    for last in Path("two").glob("joint-*/checkpoints/8"):
        two = saved_weights("two")
        last.rename("removed")
    support.finish(job("--workdir=two"))
    for other in (two, saved_weights("two"), saved_weights("pair")):
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), saved_weights("one"), other)
    scores = json.loads(Path("pair/result.json").read_text())["held_out"]
    assert scores["trained"]["l1"] != scores["start"]["l1"]


@pytest.mark.slow
def test_joint_makes_what_it_lacks_and_the_tables_build_on_it():
    longer = {f"{stage}.steps": 40 for stage in ("re_stage", "en_stage", "joint")} | {"interval": 40, "data.sets": 6}
    stages.run(support.config("joint", **longer), "w")
    assert len(tune.load_proxy("w").space) == 18
    for job in ("re_stage", "en_stage"):
        (folder,) = Path("w").glob(f"{job}-*")
        assert [path.name for path in (folder / "checkpoints").iterdir()] == ["40"]
    scores = stages.run(support.config("re_stage", **longer), "w")["held_out"]
    assert scores["trained"]["l1"] < scores["start"]["l1"]

    rows = tables.run(support.config("table2", **longer), "w")["rows"]
    assert rows["Two-stage proxy"][0]["million_weights"] > rows["End-to-end proxy"][0]["million_weights"]
    Path("mine.yaml").write_text(
        "\n".join(f"black_level_correction.{site}_sat: 2200" for site in ("r", "gr", "gb", "b"))
    )
    rows = tables.run(support.config("table3", params="mine.yaml", **longer), "w")["rows"]
    assert rows["Your settings"][0]["psnr"] > rows["Default"][0]["psnr"] > rows["Random"][0]["psnr"]
    assert "Two-stage proxy" in Path("w/table3.md").read_text()


def test_table_5_changes_one_part_at_a_time(monkeypatch):
    seen = []

    class Recorder:
        def train(self, config, stage):
            seen.append(
                (
                    bool(config.loss.vgg),
                    bool(config.loss.colour),
                    bool(config.model.pyramid),
                    bool(config.loss.adversarial),
                )
            )
            return [None]

        def fidelity(self, config, weights):
            return {"proxy": {}}

    monkeypatch.setattr(tables, "_tuned", lambda *_: {})
    list(tables._table5(Recorder(), support.config("table5", "paper")))
    assert np.int8(seen).tolist() == [
        [0, 0, 0, 1],
        [1, 0, 0, 1],
        [0, 1, 0, 1],
        [0, 0, 1, 1],
        [1, 1, 1, 1],
        [1, 1, 1, 0],
    ]
