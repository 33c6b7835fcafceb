"""Our networks against the same ones in PyTorch, in turns in one run. DETR's twin needs `transformers`.

python -m benchmarks.against_pytorch [--only lowlight steps detr]

On a GPU both sides train in bfloat16, may use TF32 elsewhere, and copy inputs and results across the bus.
"""

import argparse
import functools
import importlib
import statistics
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
import torch
from torch import nn

from reen_jax import isp, metrics, presets, raw
from reen_jax.data.views import Capture
from reen_jax.models import detr, generators, lowlight, pretrained
from reen_jax.models.architecture import Architecture, LowLightArchitecture
from reen_jax.train import loop

_ON_GPU = jax.default_backend() == "gpu"
_DEVICE, _STEPS, _TURNS = ("cuda", 200, 21) if _ON_GPU else ("cpu", 8, 5)
_LAYOUTS = {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}


def _race(title: str, runners: Mapping[str, Callable[..., Any]], turns: int = _TURNS) -> None:
    times = [{name: timeit.timeit(run, number=1) for name, run in runners.items()} for _ in range(turns + 1)][1:]
    print(
        title + ":",
        "; ".join(f"{name} {statistics.median(t[name] for t in times):.4f} s" for name in runners),
        flush=True,
    )


class _TorchUNet(nn.Module):
    """`UNet` with two 3 x 3 convolutions a level, then a pixel shuffle."""

    def __init__(self, widths: tuple[int, ...], modulation: int = 0, planes: int = 0) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, size: int = 3) -> nn.ModuleList:
            filters = [nn.Conv2d(outputs, outputs, modulation, padding="same", groups=outputs)] if modulation else []
            return nn.ModuleList([nn.Conv2d(inputs, outputs, size, padding=size // 2), *filters])

        pairs = list(zip((4, *widths), widths, strict=False))
        self.down = nn.ModuleList(nn.ModuleList([layer(a + planes, b), layer(b + planes, b)]) for a, b in pairs)
        self.spread = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairs[:0:-1])
        self.up = nn.ModuleList(nn.ModuleList([layer(2 * a, a), layer(a, a)]) for a, _ in pairs[:0:-1])
        self.head = layer(widths[0], 12, 1)

    def forward(self, features: torch.Tensor, condition: torch.Tensor | None = None) -> torch.Tensor:
        def apply(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
            outputs = layer[0](inputs)
            return torch.add(outputs, layer[1](outputs), alpha=0.5) if len(layer) > 1 else outputs

        def block(layers: Any, inputs: torch.Tensor, values: torch.Tensor | None = None) -> torch.Tensor:
            for layer in layers:
                if values is not None:
                    inputs = torch.cat([inputs, values[:, :, None, None].expand(-1, -1, *inputs.shape[2:])], 1)
                inputs = nn.functional.leaky_relu(apply(layer, inputs), 0.2, inplace=True)
            return inputs

        skips: list[torch.Tensor] = []
        for layers in self.down:
            skips.append(block(layers, nn.functional.max_pool2d(skips[-1], 2) if skips else features, condition))
        features = skips.pop()
        for spread, layers in zip(self.spread, self.up, strict=True):
            features = block(layers, torch.cat([spread(features), skips.pop()], 1))
        return nn.functional.pixel_shuffle(apply(self.head, features), 2)


def _exposure(count: int, side: int) -> lowlight.Exposure:
    planes = np.random.default_rng(0).random((count, side // 2, side // 2, 4), np.float32) / 50
    return lowlight.Exposure(planes, *(np.ones((count, *shape), np.float32) for shape in ((), (2,), (3, 3))))


def _paper_shape(**changes: Any) -> LowLightArchitecture:
    return LowLightArchitecture.from_json(presets.lowlight_job("lowlight", "paper").model.to_dict() | changes)


def enhancement() -> None:
    exposure, runners = _exposure(1, 1024), {}
    for name, shape in (("ours", _paper_shape()), ("ours, compact", LowLightArchitecture())):
        base, modulation = jax.device_put(lowlight.initial_weights(shape, 0))
        apply = functools.partial(lowlight.compiled_apply, lowlight.LowLightNetwork(shape), base | modulation)
        runners[name] = lambda apply=apply: np.asarray(apply(exposure, 0.5))
    for name, layout in _LAYOUTS.items():
        twin = _TorchUNet(_paper_shape().widths, 3).to(_DEVICE, memory_format=layout)  # type: ignore[call-overload]
        assert sum(weight.numel() for weight in twin.parameters()) == 7_760_748 + 29_560
        planes = torch.tensor(exposure.planes).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        runners[name] = torch.inference_mode()(lambda twin=twin, planes=planes: twin(planes.to(_DEVICE)).cpu())
    _race("The low-light paper's network on 1024 x 1024", runners)


def _race_steps(title: str, loss: loop.Loss, weights: Any, example: Any, count: int, twin: _TorchUNet) -> None:
    """`example` ends with the wanted image. Each turn is `_STEPS` steps of Adam on L1."""
    assert sum(weight.numel() for weight in twin.parameters()) == generators.count_weights(weights)
    trainer, side = loop.Trainer(loss, optax.flatten(optax.adam(1e-4)), count), len(example[-1])
    state = trainer.start(weights)
    runners: dict[str, Callable[[], Any]] = {"ours": lambda: trainer.run(state, lambda _: example, _STEPS, 0)}
    extra = twin.down[0][0][0].in_channels - 4  # type: ignore[index]

    def steps(layout: torch.memory_format) -> None:
        twin.to(_DEVICE, memory_format=layout)  # type: ignore[call-overload]
        adam = torch.optim.Adam(twin.parameters(), 1e-4, fused=_ON_GPU)
        planes = torch.rand(count, 4, side // 2, side // 2).contiguous(memory_format=layout)
        batch = planes, torch.ones(count, extra), torch.rand(count, 3, side, side).contiguous(memory_format=layout)
        for _ in range(_STEPS):
            adam.zero_grad()
            planes, condition, wanted = (part.to(_DEVICE, non_blocking=True) for part in batch)
            with torch.autocast(_DEVICE, torch.bfloat16, enabled=_ON_GPU):
                image = twin(planes, condition.to(torch.bfloat16 if _ON_GPU else torch.float32) if extra else None)
            loss = (image - wanted).abs().mean()
            loss.backward()
            adam.step()
        loss.item()

    _race(
        f"{title}, {_STEPS} steps",
        runners | {name: functools.partial(steps, layout) for name, layout in _LAYOUTS.items()},
        2,
    )


def training() -> None:
    shape = _paper_shape(modulation=0)
    network = lowlight.LowLightNetwork(shape, loop.compute_dtype())
    example = jax.tree.map(lambda leaf: leaf[0], _exposure(1, 512))

    def base_loss(layers: Any, batch: Any, _: None) -> tuple[jax.Array, loop.Terms]:
        return metrics.l1(lowlight.apply(network, layers, batch[0], 0.0), batch[1]), {}

    weights, wanted = lowlight.initial_weights(shape, 0)[0], np.full((512, 512, 3), 0.5, np.float32)
    _race_steps(
        "The low-light paper's base network", base_loss, weights, (example, wanted), 1, _TorchUNet(shape.widths)
    )

    config, frame = presets.proxy_job("re_stage", "paper"), raw.Frame(np.zeros((2, 2), np.uint16), "RGGB", 12, 0, 4095)
    space = isp.from_mapping({"kind": "builtin", "space": "paper"}).space(frame)
    proxy = generators.ProxyNetwork(Architecture.from_json(config.model.to_dict()), space, loop.compute_dtype())

    def stage_loss(layers: Any, batch: Any, _: None) -> tuple[jax.Array, loop.Terms]:
        return metrics.l1(
            proxy.bind({"params": layers}).reconstruct(Capture(batch[0], None, None), batch[1]), batch[2]
        ), {}

    weights = {"reconstruction": generators.initial_weights(proxy, 0)["reconstruction"]}
    given = example.planes[:128, :128], space.start_point.astype(np.float32), wanted[:256, :256]
    twin = _TorchUNet(config.model.reconstruction, planes=sum(p.stage == "reconstruction" for p in space.parameters))
    _race_steps("ReEn-GAN's first generator", stage_loss, weights, given, config.re_stage.batch_size, twin)


def detection() -> None:
    transformers = importlib.import_module("transformers")
    module, weights, _ = detr.load()
    image = np.random.default_rng(0).random((384, 1280, 3), np.float32)
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    twin = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone, num_labels=91))
    twin.eval().requires_grad_(False).to(_DEVICE)
    forward = jax.jit(lambda pixels, params: module.bind({"params": params})(pixels).logits.mean())
    backward = jax.jit(jax.grad(forward))
    mean, deviation = (torch.tensor(v).to(_DEVICE) for v in (pretrained.IMAGENET_MEAN, pretrained.IMAGENET_DEVIATION))

    def in_torch(layout: torch.memory_format, with_gradient: bool) -> None:
        pixels = ((torch.from_numpy(image).to(_DEVICE) - mean) / deviation)[None].permute(0, 3, 1, 2)
        pixels = pixels.contiguous(memory_format=layout).requires_grad_(with_gradient)
        value = twin(pixel_values=pixels).logits.mean()
        (torch.autograd.grad(value, pixels)[0] if with_gradient else value).cpu()

    for title, ours in (("forward", forward), ("forward and backward", backward)):
        theirs: dict[str, Callable] = {
            name: functools.partial(in_torch, layout, ours is backward) for name, layout in _LAYOUTS.items()
        }
        _race(f"DETR on 1280 x 384, {title}", {"ours": lambda ours=ours: np.asarray(ours(image, weights))} | theirs)  # type: ignore[misc]


def main() -> None:
    races = {"lowlight": enhancement, "steps": training, "detr": detection}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=races, default=list(races))
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    for name in parser.parse_args().only:
        races[name]()


if __name__ == "__main__":
    main()
