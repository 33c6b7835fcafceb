"""DETR's forward and backward pass on one frame, against the same in PyTorch (needs torch, timm and transformers).

python -m benchmarks.detr_speed --image 000000.png
"""

import argparse
import statistics
import timeit

import jax
import numpy as np
import torch
import transformers

from reen_jax import images
from reen_jax.models import detr, pretrained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", required=True)
    image = images.to_unit(images.read(parser.parse_args().image))
    module, weights, _ = detr.load()
    ours = jax.jit(jax.grad(lambda x, w: jax.nn.log_softmax(module.bind({"params": w})(x).logits)[:, 1].mean()))
    model = transformers.DetrForObjectDetection.from_pretrained(detr.HUB_NAME).eval().requires_grad_(False)

    def theirs() -> np.ndarray:
        pixels = torch.tensor(image, requires_grad=True)
        normalised = (pixels - torch.tensor(pretrained.IMAGENET_MEAN)) / torch.tensor(pretrained.IMAGENET_DEVIATION)
        logits = model(normalised.permute(2, 0, 1)[None]).logits[0]
        return torch.autograd.grad(logits.log_softmax(-1)[:, 1].mean(), pixels)[0].numpy()

    for name, step in (("JAX", lambda: np.asarray(ours(image, weights))), ("PyTorch", theirs)):
        step()
        print(f"{name}: {statistics.median(timeit.repeat(step, number=1, repeat=5)):.2f} s")


if __name__ == "__main__":
    main()
