"""Pretrained weights, from the Hugging Face hub by name or from a folder."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from reen_jax.errors import InputError

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def fetch(source: str, name: str) -> Path:
    """The file `name` of the folder or hub repository `source`."""
    remedy = f"download {name} from huggingface.co on another machine, and give its folder instead"
    if Path(source).is_dir() or source.startswith((".", "/", "~")):
        path = Path(source).expanduser() / name
        if not path.is_file():
            raise InputError(f"{path}: no such file; {remedy}.")
        return path
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{source}: its weights cannot be downloaded ({type(error).__name__}); {remedy}.") from None


def tensors(source: str, prefix: str = "") -> dict[str, np.ndarray]:
    """The tensors of `model.safetensors` whose names start with `prefix`."""
    path = fetch(source, "model.safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise InputError(f"{path}: truncated, or not a safetensors file; download it again.") from None
