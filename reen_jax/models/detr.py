"""DETR with a ResNet-50 (Carion et al., 2020), for inference and for gradients down to the pixels."""

import json
import re
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from reen_jax.errors import InputError
from reen_jax.models import pretrained
from reen_jax.models.unet import space_to_depth

HUB_NAME = "facebook/detr-resnet-50"

_BLOCKS = (3, 4, 6, 3)
_WIDTH, _HEADS, _LAYERS, _QUERIES = 256, 8, 6, 100
_BACKBONE = "model.backbone.conv_encoder.model."


class Outputs(NamedTuple):
    logits: Any  # queries x (classes + 1); the last is "no object"
    boxes: Any  # queries x 4: centre x, centre y, width, height, in 0..1


class _Conv(nn.Module):
    """A convolution as PyTorch pads it, with its batch norm folded in."""

    width: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        shape = (self.size, self.size, features.shape[-1], self.width)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias, margin = self.param("bias", nn.initializers.zeros, (self.width,)), self.size // 2
        if self.size == 1:
            return features[:, :: self.stride, :: self.stride] @ kernel[0, 0] + bias
        padding = [(margin, margin)] * 2
        if self.stride == 2:
            # The same sums on 2 x 2 cells with stride 1: XLA's CPU gradient of a strided convolution is slow.
            margins = [(margin + 1, margin - 1 + side % 2) for side in features.shape[1:3]]
            features, padding = space_to_depth(jnp.pad(features, [(0, 0), *margins, (0, 0)])), [(0, 0)] * 2
            by_output = jnp.pad(kernel, [(1, 0), (1, 0), (0, 0), (0, 0)]).transpose(3, 0, 1, 2)
            kernel = space_to_depth(by_output).transpose(1, 2, 3, 0)
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(features, kernel, (1, 1), padding, dimension_numbers=layout) + bias


def _max_pool(features: jax.Array) -> jax.Array:
    """3 x 3 with stride 2, of values that are not negative. Of equal values the first gets the gradient."""
    for axis in (2, 1):
        side = features.shape[axis]
        padded = jnp.pad(features, [(1, 1 + side % 2) if a == axis else (0, 0) for a in range(4)], constant_values=-1)
        pairs = padded.reshape(*padded.shape[:axis], -1, 2, *padded.shape[axis + 1 :])
        even, odd = (jax.lax.index_in_dim(pairs, index, axis + 1, keepdims=False) for index in (0, 1))
        features = jax.lax.slice_in_dim(even, 0, -1, axis=axis)
        for other in (jax.lax.slice_in_dim(odd, 0, -1, axis=axis), jax.lax.slice_in_dim(even, 1, None, axis=axis)):
            features = jnp.where(features >= other, features, other)
    return features


class _ResNet(nn.Module):
    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        features = _max_pool(nn.relu(_Conv(64, 7, 2, name="conv1")(image)))
        for stage, blocks in enumerate(_BLOCKS):
            for block in range(blocks):
                name, width, stride = f"layer{stage + 1}_{block}_", 64 << stage, 2 if stage and not block else 1
                hidden = nn.relu(_Conv(width, 1, name=name + "conv1")(features))
                hidden = nn.relu(_Conv(width, 3, stride, name=name + "conv2")(hidden))
                shortcut = features if block else _Conv(4 * width, 1, stride, name=name + "downsample_0")(features)
                features = nn.relu(shortcut + _Conv(4 * width, 1, name=name + "conv3")(hidden))
        return features


def _positions(height: int, width: int) -> np.ndarray:
    """The sine encoding of each cell's row, then of its column."""
    periods = 10_000 ** (np.arange(_WIDTH // 4) / (_WIDTH // 4))
    angles = (np.moveaxis(np.indices((height, width)), 0, -1) + 1) / (height, width) * 2 * np.pi
    waves = angles[..., None] / periods
    return np.stack([np.sin(waves), np.cos(waves)], axis=-1).reshape(height * width, _WIDTH).astype(np.float32)


class _Attention(nn.Module):
    @nn.compact
    def __call__(self, queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        query, key, value = (
            nn.Dense(_WIDTH, name=f"{letter}_proj")(tokens).reshape(len(tokens), _HEADS, -1).swapaxes(0, 1)
            for letter, tokens in zip("qkv", (queries, keys, values), strict=True)
        )
        attended = jax.nn.softmax(query / np.sqrt(_WIDTH // _HEADS) @ key.swapaxes(1, 2)) @ value
        return nn.Dense(_WIDTH, name="out_proj")(attended.swapaxes(0, 1).reshape(len(queries), _WIDTH))


def _norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=name)


class _Layer(nn.Module):
    """An encoder layer; or a decoder layer, when given the encoder's `memory` and its positions."""

    @nn.compact
    def __call__(self, tokens: jax.Array, positions: Any, memory: tuple[jax.Array, Any] | None = None) -> jax.Array:
        placed = tokens + positions
        tokens = _norm("self_attn_layer_norm")(tokens + _Attention(name="self_attn")(placed, placed, tokens))
        if memory is not None:
            attended = _Attention(name="encoder_attn")(tokens + positions, memory[0] + memory[1], memory[0])
            tokens = _norm("encoder_attn_layer_norm")(tokens + attended)
        hidden = nn.relu(nn.Dense(8 * _WIDTH, name="fc1")(tokens))
        return _norm("final_layer_norm")(tokens + nn.Dense(_WIDTH, name="fc2")(hidden))


class Detr(nn.Module):
    """Detects in one H x W x 3 sRGB image in 0..1, at the size that it has."""

    classes: int

    @nn.compact
    def __call__(self, image: jax.Array) -> Outputs:
        normalised = (image[None] - pretrained.IMAGENET_MEAN) / pretrained.IMAGENET_DEVIATION
        cells = _Conv(_WIDTH, 1, name="input_projection")(_ResNet(name="backbone")(normalised))[0]
        memory, positions = cells.reshape(-1, _WIDTH), _positions(*cells.shape[:2])
        for layer in range(_LAYERS):
            memory = _Layer(name=f"encoder_layers_{layer}")(memory, positions)
        queries = self.param("queries", nn.initializers.normal(), (_QUERIES, _WIDTH))
        tokens = jnp.zeros_like(queries)
        for layer in range(_LAYERS):
            tokens = _Layer(name=f"decoder_layers_{layer}")(tokens, queries, (memory, positions))
        hidden = tokens = _norm("decoder_layernorm")(tokens)
        for layer in range(2):
            hidden = nn.relu(nn.Dense(_WIDTH, name=f"bbox_predictor_layers_{layer}")(hidden))
        boxes = nn.sigmoid(nn.Dense(4, name="bbox_predictor_layers_2")(hidden))
        return Outputs(nn.Dense(self.classes + 1, name="class_labels_classifier")(tokens), boxes)


def _convert(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """PyTorch's names and layouts to ours."""
    flat = {"queries": tensors.pop("model.query_position_embeddings.weight")}
    for name, weight in tensors.items():
        module, _, kind = name.rpartition(".")
        if kind != "weight" or (module.startswith(_BACKBONE) and weight.ndim != 4):
            continue
        if module.startswith(_BACKBONE):
            norm = re.sub(r"conv(\d)$", r"bn\1", module).replace("downsample.0", "downsample.1")
            scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            weight, bias = (
                weight * scale[:, None, None, None],
                tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"],
            )
            path = "backbone/" + module.removeprefix(_BACKBONE).replace(".", "_")
        else:
            bias = tensors[f"{module}.bias"]
            path = re.sub(r"\.(?=layers|layernorm|\d)", "_", module.removeprefix("model.")).replace(".", "/")
        kernel = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        flat |= {f"{path}/{'scale' if weight.ndim == 1 else 'kernel'}": kernel, f"{path}/bias": bias}
    return traverse_util.unflatten_dict(flat, sep="/")


def load(source: str = HUB_NAME) -> tuple[Detr, dict[str, Any], list[str]]:
    """The module, its weights, and the name of each class."""
    try:
        config = json.loads(pretrained.fetch(source, "config.json").read_bytes())
        weights = _convert(pretrained.tensors(source))
        is_ours = config["backbone"] == "resnet50" and not config["dilation"]
    except (KeyError, json.JSONDecodeError):
        is_ours = False
    if not is_ours:
        raise InputError(f"{source}: not a DETR with a plain ResNet-50; use {HUB_NAME} or a fine-tuning of it.")
    count = len(weights["class_labels_classifier"]["bias"]) - 1
    return Detr(count), jax.device_put(weights), [config["id2label"].get(str(index), "N/A") for index in range(count)]
