"""RGB image files, and the conversion between integer codes and 0..1."""

import contextlib
import tokenize
from pathlib import Path

import cv2
import imagesize
import numpy as np

from reen_jax import files
from reen_jax.errors import InputError

SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg")
MAX_PIXELS = 256_000_000

# A file that does not decode is reported once, by us.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def check_pixels(height: int, width: int, source: object) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"{source}: {width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels; crop it.")


def _check_header(path: Path) -> None:
    """Refuses an oversized image without decoding it. What is wrong with a broken one is the decoder's to say."""
    width = height = 0
    with contextlib.suppress(Exception):
        width, height = imagesize.get(path)
    check_pixels(height, width, path)


def decode(path: Path) -> np.ndarray:
    """The array in an image or NPY file: H x W, or H x W x C with colours in RGB order."""
    _check_header(path)
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, cv2.error):
        image = None
    if image is None:
        raise InputError(f"{path}: truncated, or not a {path.suffix[1:].upper()} file; save it again.")
    return image if image.ndim == 2 else np.ascontiguousarray(image[..., 2::-1])


def as_rgb(image: np.ndarray, source: object) -> np.ndarray:
    """H x W x 3 in uint8 or uint16, from grey, RGB or RGBA codes or floats in 0..1."""
    image = np.asarray(image)
    if image.ndim == 2:
        image = np.stack([image] * 3, axis=-1)
    if image.ndim != 3 or image.shape[2] not in (3, 4) or image.size == 0:
        raise InputError(f"{source}: shape {image.shape}; an image must be height x width x 3.")
    if image.dtype.kind == "f":
        # Filters overshoot a little; anything further is NaN or another scale, such as 0..255.
        if not -1 <= image.min() <= image.max() <= 2:
            raise InputError(f"{source}: values from {image.min()} to {image.max()}; floats must be in 0..1.")
        image = from_unit(image, np.uint16)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{source}: {image.dtype} values; use uint8, uint16 or floats in 0..1.")
    return np.ascontiguousarray(image[..., :3])


def read(path: files.PathLike) -> np.ndarray:
    """Reads a PNG, TIFF, JPEG or NPY image as H x W x 3 in uint8 or uint16. Alpha is dropped."""
    return as_rgb(decode(Path(path)), path)


def write(path: files.PathLike, image: np.ndarray) -> None:
    """Writes H x W or H x W x 3 (RGB) codes in the format that the suffix names."""
    path = Path(path)
    _, encoded = cv2.imencode(path.suffix, image if image.ndim == 2 else image[..., ::-1])
    files.write_bytes(path, encoded.tobytes())


def to_unit(image: np.ndarray) -> np.ndarray:
    """Integer codes of 8 or 16 bits to float32 in 0..1. It works on JAX's arrays too."""
    return image * np.float32(1 / np.iinfo(image.dtype).max)


def from_unit(image: np.ndarray, dtype: type[np.unsignedinteger] = np.uint8) -> np.ndarray:
    """Floats in 0..1 to the nearest integer codes."""
    return np.rint(np.clip(np.asarray(image, np.float32), 0, 1) * np.iinfo(dtype).max).astype(dtype)


def shrink(image: np.ndarray, longest: int) -> np.ndarray:
    """`image` as uint8 with no side above `longest`, for previews."""
    scale = min(1.0, longest / max(image.shape[:2]))
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    return from_unit(to_unit(cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)))
