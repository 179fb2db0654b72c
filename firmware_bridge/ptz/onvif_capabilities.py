"""Select among the media profiles and position spaces that an ONVIF camera declares."""

from typing import Any, NamedTuple

from firmware_bridge.ptz.driver import PositionScale
from firmware_bridge.transports.base import ServoError, SettingError

GENERIC_SCALE = PositionScale((1 / 180, 1 / 90), units_per_revolution=2.0)  # -1 to 1 on each axis
DEGREE_SCALE = PositionScale((1.0, 1.0), units_per_revolution=360.0)
MAX_PAN_RANGE_DEG = 360
MAX_TILT_RANGE_DEG = 180
MIN_WIDTH_PX = 320
PREFERRED_WIDTH_PX = 640
MAX_WIDTH_PX = 1920
MIN_FPS = 10


class ProfileRank(NamedTuple):
    """The sort key of a media profile. The lowest is the best to stream."""

    has_low_frame_rate: bool
    is_jpeg: bool
    size_rank: int
    width_difference_px: int  # from PREFERRED_WIDTH_PX


NO_VIDEO_RANK = ProfileRank(
    has_low_frame_rate=True, is_jpeg=True, size_rank=4, width_difference_px=0
)


def select_profiles(profiles: list[Any], profile_name: str | None) -> tuple[Any, Any]:
    """Return the profile to stream, and the profile for PTZ commands.

    `profile_name` selects the first by name or token. By default, it is the best-ranked profile
    of any video source that has PTZ.
    """
    ptz_profiles = [profile for profile in profiles if profile.PTZConfiguration]
    if not ptz_profiles:
        raise ServoError("none of the camera's profiles has pan and tilt")
    if profile_name is None:
        ptz_sources = {_get_source_token(profile) for profile in ptz_profiles}
        candidates = [profile for profile in profiles if _get_source_token(profile) in ptz_sources]
    else:
        candidates = [profile for profile in profiles if _has_name(profile, profile_name)]
    if not candidates:
        names = ", ".join(str(profile.Name or profile.token) for profile in profiles)
        raise SettingError(
            f"wiring.profile: the camera has no profile {profile_name!r}; it has {names}"
        )
    stream_profile = min(candidates, key=_rank_profile)
    if stream_profile.PTZConfiguration:
        return stream_profile, stream_profile
    for ptz_profile in ptz_profiles:
        if _get_source_token(ptz_profile) == _get_source_token(stream_profile):
            return stream_profile, ptz_profile
    return stream_profile, ptz_profiles[0]


def _has_name(profile: Any, name: str) -> bool:
    return name.casefold() in (str(profile.Name).casefold(), profile.token.casefold())


def _get_source_token(profile: Any) -> str | None:
    source = profile.VideoSourceConfiguration
    return source.SourceToken if source else None


def _rank_profile(profile: Any) -> ProfileRank:
    """Prefer video to stills, and then the smallest adequate frame, the cheapest to decode."""
    encoder = profile.VideoEncoderConfiguration
    if not (encoder and encoder.Resolution):
        return NO_VIDEO_RANK
    width_px = encoder.Resolution.Width
    fps = encoder.RateControl.FrameRateLimit if encoder.RateControl else None
    if width_px >= PREFERRED_WIDTH_PX:
        size_rank = 0 if width_px <= MAX_WIDTH_PX else 2
    else:
        size_rank = 1 if width_px >= MIN_WIDTH_PX else 3
    return ProfileRank(
        has_low_frame_rate=fps < MIN_FPS if fps else False,
        is_jpeg=encoder.Encoding == "JPEG",
        size_rank=size_rank,
        width_difference_px=abs(width_px - PREFERRED_WIDTH_PX),
    )


def get_position_scale(spaces: list[Any], space_uri: str | None) -> PositionScale:
    """Return the scale of the space `space_uri`, or else of the first valid one in `spaces`.

    Its ranges are assumed to span 360° and 180°. That is the maximum, so limits are conservative.
    """
    valid_spaces = [space for space in spaces if _has_valid_ranges(space)]
    matching_spaces = [space for space in valid_spaces if space_uri == space.URI]
    space = next(iter(matching_spaces or valid_spaces), None)
    if not space_uri and space:
        space_uri = space.URI
    if "degrees" in str(space_uri).lower():
        return DEGREE_SCALE
    if space is None:
        return GENERIC_SCALE
    pan_range_units = float(space.XRange.Max - space.XRange.Min)
    tilt_range_units = float(space.YRange.Max - space.YRange.Min)
    return PositionScale(
        units_per_deg=(pan_range_units / MAX_PAN_RANGE_DEG, tilt_range_units / MAX_TILT_RANGE_DEG),
        units_per_revolution=pan_range_units,
    )


def _has_valid_ranges(space: Any) -> bool:
    if not (space.XRange and space.YRange):
        return False
    return bool(space.XRange.Max > space.XRange.Min and space.YRange.Max > space.YRange.Min)
