"""The user's settings for tracking. They include no controller gain."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headctl.fields import CASE_INSENSITIVE, Limits, Number, StrictModel, UnitFraction, Zone
from headctl.types import Pair


class FollowSettings(StrictModel):
    aim: tuple[UnitFraction, UnitFraction] = Field(
        (0.5, 0.5), description="Where the target should sit: x, y"
    )
    dead_zone_px: Number = Field(
        2.5, ge=0, le=200, description="A still target may be this far off (at 640×480)"
    )
    top_speed_deg_s: Number = Field(300.0, ge=1, le=2000)
    pan_limits_deg: Limits | None = Field(None, description="Narrows the servo's own limits")
    tilt_limits_deg: Limits | None = Field(None, description="Narrows the servo's own limits")
    home_deg: Pair | None = Field(None, description="By default, the centre")
    home_after_s: Number = Field(5.0, ge=0, description="How long a target may be lost")
    idle: Annotated[Literal["home", "hold", "scan"], CASE_INSENSITIVE] = Field(
        "home", description="What to do with no target"
    )
    attention: Annotated[Literal["stay", "newest", "glance"], CASE_INSENSITIVE] = Field(
        "stay", description="Which of several to follow"
    )
    ignore_zones_deg: tuple[Zone, ...] = Field(
        (), max_length=16, description="Where nothing is followed: corners as pan, tilt"
    )
    size: Annotated[Number, Field(ge=0.02, le=0.9)] | None = Field(
        None,
        description="A PTZ camera zooms until the target is this fraction of the picture's height",
    )
    policy: Annotated[Literal["predict", "actor-critic"], CASE_INSENSITIVE] = "predict"
    style: Annotated[Literal["tight", "smooth"], CASE_INSENSITIVE] = "tight"

    @model_validator(mode="after")
    def _validate_home_within_limits(self) -> Self:
        joints = (self.pan_limits_deg, self.tilt_limits_deg)
        for home_deg, limits in zip(self.home_deg or (), joints, strict=False):
            if limits and not limits[0] <= home_deg <= limits[1]:
                raise ValueError(f"home_deg {home_deg:g} is outside the joint's limits {limits}")
        return self
