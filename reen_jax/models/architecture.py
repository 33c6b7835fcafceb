"""The shapes of the networks, as plain data."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self


class _Plain:
    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})


@dataclasses.dataclass(frozen=True)
class Architecture(_Plain):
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


@dataclasses.dataclass(frozen=True)
class LowLightArchitecture(_Plain):
    """The defaults are the compact network.

    Attributes:
        modulation: The size of the modulation layers' filters; 0 leaves them out.
        portable: Whether the file's white balance is applied before the U-Net and its colour matrix after it.
            Otherwise the network is the paper's, and learns the colours of the one camera that it is trained on.
        biases: Whether a portable network's convolutions have them. With them it learns its sensor's noise level,
            and without them it judges that from each picture.
    """

    widths: tuple[int, ...] = (24, 32, 48, 64)
    decoder_kernels: tuple[int, ...] = (1, 3)
    modulation: int = 3
    portable: bool = True
    biases: bool = False
