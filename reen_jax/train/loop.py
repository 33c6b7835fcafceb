"""The training loop: a pmapped step over one state, fed by examples that are prepared ahead of it."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reen_jax.errors import InputError

Tree = Any  # of arrays
Terms = dict[str, jax.Array]
# (weights, batch, frozen) -> (the loss to descend, named terms to log)
Loss = Callable[[Tree, Tree, Tree], tuple[jax.Array, Terms]]
Sampler = Callable[[np.random.Generator], Tree]

_MOST_LOADERS = 8


class State(NamedTuple):
    """All that a run needs in order to go on. It has no device axis, so it suits any device count."""

    step: Any
    weights: Tree
    optimiser: Tree


class Diverged(InputError):
    """A loss or gradient was not finite. `state` is the last good one."""

    def __init__(self, state: State) -> None:
        super().__init__(
            f"Training met a NaN or an infinity at step {int(state.step) + 1} and stopped; the state before it "
            "is kept. Check the data, or lower the learning rate."
        )
        self.state = state


def compute_dtype() -> Any:
    """bfloat16 on accelerators; on a CPU it is no faster. Weights and losses are always float32."""
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


class Trainer:
    """Descends one loss. Its step is compiled once, however often `run` is called."""

    def __init__(self, loss: Loss, optimiser: optax.GradientTransformation, batch_size: int) -> None:
        if batch_size % jax.process_count():
            raise InputError(
                f"batch_size {batch_size} cannot be shared among {jax.process_count()} processes; change it."
            )
        self._optimiser, self._share = optimiser, batch_size // jax.process_count()
        self._devices = max(n for n in range(1, jax.local_device_count() + 1) if self._share % n == 0)
        if jax.process_count() > 1 and self._devices < jax.local_device_count():
            raise InputError(f"batch_size {batch_size} cannot be shared among {jax.device_count()} devices; change it.")

        mesh = jax.sharding.Mesh(jax.local_devices()[: self._devices], "devices")
        self._by_device = jax.NamedSharding(mesh, jax.P("devices"))

        def step(state: State, batch: Tree, frozen: Tree, expected_step: jax.Array) -> tuple[State, Terms]:
            (total, terms), gradient = jax.value_and_grad(loss, has_aux=True)(state.weights, batch, frozen)
            gradient, terms = jax.lax.pmean((gradient, terms | {"loss": total}), "devices")
            terms["gradient_norm"] = optax.tree.norm(gradient)
            updates, optimiser_state = optimiser.update(gradient, state.optimiser, state.weights)
            stepped = State(state.step + 1, optax.apply_updates(state.weights, updates), optimiser_state)
            # After a bad step the count lags for good, so the host need not look at every one.
            is_good = jnp.isfinite(terms["loss"] + terms["gradient_norm"]) & (state.step == expected_step)
            return optax.tree.where(is_good, stepped, state), terms

        self._step = jax.pmap(step, "devices", in_axes=(None, 0, None, None), out_axes=None)
        self._place = jax.pmap(lambda tree, _: tree, "devices", in_axes=(None, 0), out_axes=None)

    def start(self, weights: Tree) -> State:
        return State(np.int32(0), weights, jax.device_get(jax.jit(self._optimiser.init)(weights)))

    def _batch(self, sample: Sampler, seed: int, step: int) -> Tree:
        """This process's share of a batch. Each example has its own seed, so the sharing changes nothing."""
        first = jax.process_index() * self._share
        examples = [sample(np.random.default_rng([seed, step, first + index])) for index in range(self._share)]
        batch = jax.tree.map(
            lambda *leaves: np.stack(leaves).reshape(self._devices, -1, *np.shape(leaves[0])), *examples
        )
        return jax.device_put(batch, self._by_device)

    def _batches(self, sample: Sampler, seed: int, steps: range) -> Iterator[Tree]:
        # On a CPU the steps need the cores; an accelerator outruns a single loader.
        loaders = 1 if jax.default_backend() == "cpu" else min(_MOST_LOADERS, os.cpu_count() or 1)
        with futures.ThreadPoolExecutor(loaders) as pool:
            ahead: collections.deque[futures.Future] = collections.deque()
            for step in steps:
                ahead.append(pool.submit(self._batch, sample, seed, step))
                if len(ahead) > loaders + 1:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def run(
        self,
        state: State,
        sample: Sampler,
        until: int,
        seed: int,
        frozen: Tree = None,
        done: Callable[[], Any] = lambda: None,
    ) -> tuple[State, dict[str, float]]:
        """Trains up to step `until`, and returns the state on the host with the mean of each logged term.

        Args:
            sample: Draws one example.
            frozen: Arrays that the loss reads but that are not trained.

        Raises:
            Diverged: A loss or gradient was not finite.
        """
        steps = range(int(state.step), until)
        history = []
        # Placed as the step's outputs are, or the second call would compile it all again.
        state, frozen = self._place((state, frozen), np.zeros(self._devices))
        with contextlib.closing(self._batches(sample, seed, steps)) as batches:  # type: ignore[type-var]
            for step, batch in zip(steps, batches, strict=True):
                state, terms = self._step(state, batch, frozen, np.int32(step))
                history.append(terms)
                # Waiting for the step before keeps the device busy without queueing every batch.
                jax.block_until_ready(history[-2:-1])
                done()
        state, history = jax.device_get((state, history))
        if steps and state.step != until:
            raise Diverged(state)
        return state, {name: float(np.mean([terms[name] for terms in history])) for name in (history or [{}])[0]}
