"""The shape of a proxy network, as plain data."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The defaults are the compact proxy.

    Attributes:
        reconstruction, enhancement: The widths of each U-Net. With no enhancement, the first generator
            takes every parameter and gives the final image: the end-to-end baseline.
        pyramid: The enhancement generator's pooling windows.
        anchored: Whether the generators predict a change to the scene's start render, at half size,
            modulated by the parameters and by whole-frame statistics. Otherwise they are the paper's:
            they see only their input and planes of their own stage's parameters.
    """

    reconstruction: tuple[int, ...] = (12, 16)
    enhancement: tuple[int, ...] = (16, 24, 32)
    encoder_kernels: tuple[int, ...] = (3,)
    decoder_kernels: tuple[int, ...] = (1, 1)
    pyramid: tuple[int, ...] = (2,)
    anchored: bool = True

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Architecture":
        plain: dict[str, Any] = {k: tuple(value) if isinstance(value, list) else value for k, value in fields.items()}
        return cls(**plain)
