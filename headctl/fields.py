"""Pydantic field types shared by the settings, the HTTP requests and the stored files."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from headctl.types import Pair


def _validate_ascending(limits: Pair) -> Pair:
    if limits[0] >= limits[1]:
        raise ValueError("the lower limit must come first and be less than the upper limit")
    return limits


def _normalise_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not a boolean")
    return value


CASE_INSENSITIVE = BeforeValidator(_normalise_case)

Number = Annotated[float, BeforeValidator(_reject_boolean)]
UnitFraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_reject_boolean)]
SignedFraction = Annotated[float, Field(ge=-1, le=1), BeforeValidator(_reject_boolean)]
Limits = Annotated[Pair, AfterValidator(_validate_ascending)]
Angle = Annotated[Number, Field(ge=-720, le=720)]
Zone = Annotated[tuple[tuple[Angle, Angle], ...], Field(min_length=2, max_length=8)]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
