"""Trains the proxy's stages on generated pairs, and measures how well it stands in for the ISP."""

import functools
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from reen_jax import images, metrics
from reen_jax.data import views
from reen_jax.data.pairs import Example, Pairs
from reen_jax.models import generators, vgg
from reen_jax.models.generators import ProxyNetwork, Weights
from reen_jax.train import fit, loop, recipes
from reen_jax.train.recipes import Recipe

_HELD_OUT_PIXELS = 600_000
_PICTURED = 8
_LARGEST_SCORED_SIDE = 1024

# A whole frame's planes, its render at the start settings, a point, and its render there.
Case = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _last_output(network: ProxyNetwork, stage: str, weights: Weights, batch: Example) -> jax.Array:
    return list(recipes.predict(network, stage, weights, batch).values())[-1].clip(0, 1)


def train(
    network: ProxyNetwork,
    recipe: Recipe,
    pairs: Pairs,
    folder: Path,
    *,
    batch_size: int,
    patch: int,
    interval: int,
    seed: int,
    start: Weights | None = None,
    vgg_weights: vgg.VggWeights | None = None,
) -> tuple[Weights, dict[str, dict[str, float]]]:
    """Trains, or resumes, one recipe from the generator weights `start`, or from fresh ones.

    Returns:
        The generator weights, and the held-out scores at the "start" and once "trained".
    """
    patch = min(patch, pairs.smallest_side)
    rng = np.random.default_rng(0)
    examples = [
        pairs.sample(pairs.held_out or pairs.training, patch, rng) for _ in range(max(1, _HELD_OUT_PIXELS // patch**2))
    ]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *examples).in_unit()
    real = np.asarray(recipes.wanted(recipe.stage, batch))

    def evaluate(weights: loop.Tree) -> tuple[dict[str, float], np.ndarray]:
        predicted = np.asarray(_last_output(network, recipe.stage, weights["generator"], batch))
        scores = {"l1": float(metrics.l1(predicted, real)), "psnr": float(metrics.psnr(predicted, real))}  # type: ignore[arg-type]
        return scores, np.vstack([np.hstack(list(shown[:_PICTURED])) for shown in (predicted, real)])

    def loss(weights: loop.Tree, codes: Example, frozen: loop.Tree) -> tuple[jax.Array, loop.Terms]:
        return recipes.loss(network, recipe, weights, codes.in_unit(), frozen)

    weights = recipes.initial_weights(network, recipe, jax.tree.map(lambda leaf: leaf[:1], batch), seed)
    weights["generator"] = weights["generator"] | (start or {})
    trainer = loop.Trainer(loss, recipes.optimiser(recipe), batch_size)
    sample = functools.partial(pairs.sample, pairs.training, patch)
    trained = fit.fit(
        trainer, weights, sample, evaluate, folder, steps=recipe.steps, interval=interval, seed=seed, frozen=vgg_weights
    )
    return trained["generator"], {"start": evaluate(weights)[0], "trained": evaluate(trained)[0]}


def fidelity(network: ProxyNetwork, weights: Weights, cases: Iterable[Case]) -> dict[str, dict[str, float]]:
    """Mean scores against the real renders: of the "proxy", and of just returning the "start_render"."""
    rows: dict[str, list[list[float]]] = {"proxy": [], "start_render": []}
    for planes, start, point, render in cases:
        height, width = (min(side // 2 * 2, _LARGEST_SCORED_SIDE) for side in start.shape[:2])
        view = views.make(planes, start, None, count=1, size=(height, width))
        predicted = generators.predict(network, weights, view.capture, np.asarray(point, np.float32))
        real = view.cut(render)[0]
        for name, image in (
            ("proxy", images.from_unit(np.asarray(predicted)[0])),
            ("start_render", view.cut(start)[0]),
        ):
            scores = [metrics.over_frame(metric, image, real) for metric in (metrics.psnr, metrics.weighted_ssim)]
            rows[name].append([min(scores[0], 50), scores[1], metrics.histogram_correlation(image, real)])
    names = ("psnr", "weighted_ssim", "histogram_correlation")
    return {name: dict(zip(names, np.mean(values, axis=0).tolist(), strict=True)) for name, values in rows.items()}
