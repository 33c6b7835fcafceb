"""VGG-16's convolutional features (Simonyan and Zisserman, 2015)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.errors import InputError
from reen_jax.models import pretrained
from reen_jax.models.unet import max_pool

HUB_NAME = "timm/vgg16.tv_in1k"
# Where each block's convolutions are in torchvision's `features`.
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_SMALL_MAP = 64

# By block, the (kernel, bias) of each convolution.
VggWeights = list[list[tuple[np.ndarray, np.ndarray]]]


def load(source: str = HUB_NAME) -> VggWeights:
    found = pretrained.tensors(source, "features.")
    try:
        return [
            [(found[f"features.{i}.weight"].transpose(2, 3, 1, 0).copy(), found[f"features.{i}.bias"]) for i in block]
            for block in _BLOCKS
        ]
    except KeyError as missing:
        raise InputError(f"{source}: has no {missing}, so it is not VGG-16; use {HUB_NAME}.") from None


def _convolve(hidden: jax.Array, kernel: Any) -> jax.Array:
    height, width = hidden.shape[1:3]
    if height * width > _SMALL_MAP:
        return jax.lax.conv_general_dilated(hidden, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    # On a small map, rearranging the large kernel for a convolution's gradient costs more than the sums.
    padded = jnp.pad(hidden, [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps = jnp.concatenate([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], axis=-1)
    return taps @ kernel.reshape(-1, kernel.shape[-1])


def features(weights: VggWeights, image: jax.Array) -> list[jax.Array]:
    """The last ReLU of each of the five blocks, for N x H x W x 3 images in 0..1 of 16 pixels or more.

    It computes in the type of `weights`, and returns float32.
    """
    hidden = ((image - pretrained.IMAGENET_MEAN) / pretrained.IMAGENET_DEVIATION).astype(weights[0][0][0].dtype)
    outputs: list[jax.Array] = []
    for block in weights:
        if outputs:
            hidden = max_pool(hidden[:, : hidden.shape[1] // 2 * 2, : hidden.shape[2] // 2 * 2])
        for kernel, bias in block:
            hidden = jax.nn.relu(_convolve(hidden, kernel) + bias)
        outputs.append(hidden.astype(jnp.float32))
    return outputs
