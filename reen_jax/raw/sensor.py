"""What a file does not say about itself: the keys of `sensor.yaml` and the keywords of `raw.load`."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from reen_jax.yamlfile import ANY_CASE, Positive, Schema

_Level = NonNegativeFloat | Annotated[tuple[NonNegativeFloat, ...], Field(min_length=4, max_length=4)]
_Row = tuple[float, float, float]

_INFINITE_NAME = re.compile(r"_(\d+)x(\d+)(?:x4)?_(\d+)bits?_(rggb|grbg|gbrg|bggr)$", re.IGNORECASE)


def _from_fraction(seconds: Any) -> Any:
    match = re.fullmatch(r"\s*1\s*/\s*([1-9]\d*)\s*s?\s*", str(seconds))
    return 1 / int(match[1]) if match else seconds


class Sensor(Schema):
    """See docs/files.md for each key."""

    width: PositiveInt | None = None
    height: PositiveInt | None = None
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None
    pattern: Annotated[Literal["rggb", "grbg", "gbrg", "bggr"], ANY_CASE] | None = None
    black_level: _Level | None = None
    white_level: _Level | None = None
    packing: Annotated[Literal["none", "mipi10", "mipi12"], ANY_CASE] = "none"
    stride: PositiveInt | None = None
    byte_order: Annotated[Literal["little", "big"], ANY_CASE] = "little"
    alignment: Annotated[Literal["lsb", "msb"], ANY_CASE] = "lsb"
    sample_bytes: Literal[1, 2] | None = None
    offset: NonNegativeInt = 0
    frame: NonNegativeInt | None = None
    white_balance: tuple[Positive, Positive] | None = None
    color_matrix: tuple[_Row, _Row, _Row] | None = None
    iso: Positive | None = None
    exposure_time: Annotated[Positive, BeforeValidator(_from_fraction)] | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The keys that were set."""
        return self.model_dump(exclude_unset=True)


def from_file_name(stem: str) -> dict[str, Any]:
    """What Infinite-ISP's naming, `<scene>_<width>x<height>_<depth>bit_<pattern>`, says; often nothing."""
    match = _INFINITE_NAME.search(stem)
    return dict(zip(("width", "height", "bit_depth", "pattern"), match.groups(), strict=True)) if match else {}
