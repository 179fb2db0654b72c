"""Deviations of real PTZ cameras from their protocols. See docs/quirks.md."""

from datetime import timedelta
from typing import Any, NamedTuple


class Quirk(NamedTuple):
    kind: str  # one of `PTZ_KINDS`
    options: dict[str, Any]  # keyword arguments of `serve_ptz`


_SONY_20_BIT_OPTIONS = {"units_per_deg": 235.9, "pan_nibbles": 5}
_TAPO_PROFILES = (
    ("main", "H264", 2560, 1440),
    ("minor", "H264", 1280, 720),
    ("jpeg", "JPEG", 640, 360),
)

QUIRKS = {
    "dead-time": Quirk("visca:sony", {"dead_time_s": 0.003}),
    "slow-inquiry": Quirk("visca:sony", {"inquiry_delay_s": 0.13}),
    "units-51": Quirk("visca:sony", {"model_id": 0x0511, "units_per_deg": 51.2}),
    "units-236": Quirk("visca:sony", {"model_id": 0x0519, **_SONY_20_BIT_OPTIONS}),
    "13-byte-position": Quirk(
        "visca:sony", {"model_id": 0x051E, "tilt_nibbles": 5, **_SONY_20_BIT_OPTIONS}
    ),
    "fixed-sequence": Quirk("visca:sony", {"fixed_sequence": 1}),
    "fixed-reply-port": Quirk("visca:sony", {"has_fixed_reply_port": True}),
    "stop-ignored": Quirk("onvif", {"stop_handling": "ignored", "has_zoom": False}),
    "stop-missing": Quirk("onvif", {"stop_handling": "refused"}),
    "zero-ignored": Quirk("onvif", {"ignores_zero_velocity": True}),
    "degree-positions": Quirk("onvif", {"has_degree_positions": True}),
    "local-time": Quirk("onvif", {"local_offset": timedelta(hours=8), "time_zone": "CST-8"}),
    "stills-profile": Quirk("onvif", {"profiles": _TAPO_PROFILES}),
    "status-fault": Quirk("onvif", {"status_fault_count": 1}),
}
QUIRKS["every-sony"] = Quirk(
    "visca:sony",
    {
        name: value
        for quirk in QUIRKS.values()
        if quirk.kind == "visca:sony"
        for name, value in quirk.options.items()
    },
)
