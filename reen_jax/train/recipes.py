"""What each of ReEn-GAN's three trainings minimises, and how."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from reen_jax import losses, metrics
from reen_jax.data.pairs import Example
from reen_jax.models import generators
from reen_jax.models.discriminators import Discriminator
from reen_jax.models.generators import ProxyNetwork
from reen_jax.train.loop import Terms, Tree

STAGES = ("reconstruction", "enhancement")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One training.

    Attributes:
        stage: "reconstruction" or "enhancement", each against its discriminator, or "joint" with neither.
        l1, vgg, colour, adversarial: The weights of the terms; VGG is the first stage's, colour the second's.
        reconstruction_share: The weight of the first stage's loss in joint training. At 0 the final image
            alone is learnt from.
        decay: Whether the learning rates warm up and fall along a cosine, or stay constant.
    """

    stage: str
    steps: int
    learning_rate: float
    discriminator_rate: float = 0.0
    discriminator_widths: tuple[int, ...] = ()
    l1: float = 1.0
    vgg: float = 0.0
    colour: float = 0.0
    adversarial: float = 0.0
    reconstruction_share: float = 1.0
    decay: bool = False
    betas: tuple[float, float] = (0.9, 0.99)


def _discriminator(network: ProxyNetwork, recipe: Recipe) -> Discriminator:
    return Discriminator(recipe.discriminator_widths, is_global=recipe.stage == "enhancement", dtype=network.dtype)


def _shown(network: ProxyNetwork, stage: str, batch: Example) -> tuple[jax.Array, jax.Array]:
    """What a discriminator is conditioned on: the stage's input and its parameters."""
    source = jnp.sqrt(jnp.clip(batch.capture.planes, 0, 1)) if stage == "reconstruction" else batch.reconstructed
    return source, network.stage_features(batch.point, stage)


def predict(network: ProxyNetwork, stage: str, weights: Tree, batch: Example) -> dict[str, jax.Array]:
    """The output of each generator that `stage` trains. Alone, the second gets the real first stage's image."""
    bound, outputs = network.bind({"params": weights}), {}
    if stage != "enhancement":
        outputs["reconstruction"] = bound.reconstruct(batch.capture, batch.point)
    if stage != "reconstruction":
        source = outputs["reconstruction"] if outputs else batch.reconstructed
        outputs["enhancement"] = bound.enhance(batch.capture, batch.point, source)
    return outputs


def wanted(stage: str, batch: Example) -> jax.Array:
    return batch.reconstructed if stage == "reconstruction" else batch.final


def loss(
    network: ProxyNetwork, recipe: Recipe, weights: Tree, batch: Example, vgg_weights: Tree
) -> tuple[jax.Array, Terms]:
    """The sum of every player's loss; each player's gradient comes from its own terms alone.

    In joint training the first generator feeds the second, so it gets the gradient of both stages' losses,
    and the second only that of its own.
    """
    outputs = predict(network, recipe.stage, weights["generator"], batch)
    terms: Terms = {}
    for stage, image in outputs.items():
        share = recipe.reconstruction_share if stage == "reconstruction" else 1.0
        if not share:
            continue
        terms[f"{stage}_l1"] = share * recipe.l1 * metrics.l1(image, wanted(stage, batch))
        if stage == "reconstruction" and recipe.vgg:
            cast = optax.tree.cast(vgg_weights, network.dtype)
            terms["vgg"] = share * recipe.vgg * losses.perceptual(cast, image, batch.reconstructed)
        if stage == "enhancement" and recipe.colour:
            terms["colour"] = recipe.colour * losses.colour(image, batch.final)
    if recipe.adversarial:
        judge, shown = _discriminator(network, recipe), _shown(network, recipe.stage, batch)

        def logits(its_weights: Tree, image: jax.Array) -> jax.Array:
            return jnp.asarray(judge.apply({"params": its_weights}, image, *shown))

        fake, own, fixed = outputs[recipe.stage], weights["discriminator"], jax.lax.stop_gradient
        terms["adversarial"] = recipe.adversarial * losses.generator(logits(fixed(own), fake))
        terms["discriminator"] = losses.discriminator(
            logits(own, wanted(recipe.stage, batch)), logits(own, fixed(fake))
        )
    return jnp.asarray(sum(terms.values())), terms


def initial_weights(network: ProxyNetwork, recipe: Recipe, batch: Example, seed: int) -> Tree:
    fresh = generators.initial_weights(network, seed)
    weights = {"generator": fresh if recipe.stage == "joint" else {recipe.stage: fresh[recipe.stage]}}
    if recipe.adversarial:
        key, inputs = (jax.random.key(seed + 1, impl="rbg"), (batch.final, *_shown(network, recipe.stage, batch)))
        weights["discriminator"] = jax.device_get(jax.jit(_discriminator(network, recipe).init)(key, *inputs)["params"])
    return weights


def optimiser(recipe: Recipe) -> optax.GradientTransformation:
    def adam(rate: float) -> optax.GradientTransformation:
        falling = optax.warmup_cosine_decay_schedule(0, rate, min(100, recipe.steps // 10), recipe.steps, rate / 100)
        # One flat vector compiles and runs several times as fast as hundreds of small arrays.
        return optax.flatten(optax.adam(falling if recipe.decay else rate, *recipe.betas))

    players = {"generator": adam(recipe.learning_rate)}
    if recipe.adversarial:
        players["discriminator"] = adam(recipe.discriminator_rate)
    return optax.partition(players, {name: name for name in players})
