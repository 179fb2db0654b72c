"""The stored form of a recording's observations and requests.

Every stored name and position is declared here, so that no rename in the code changes the format.
"""

from dataclasses import fields
from typing import Any

from headctl.control import messages as requests
from headctl.control.messages import Request
from headctl.learning.model import HeadModel
from headctl.observation import CameraMotion, Observation, Sighting
from headctl.storage.model_schema import HeadData

FORMAT_VERSION = 3
MODEL_REQUEST, FIT_REQUEST = "Adopt", "Fitted"  # the recorder encodes their fields itself
CONFIGURE_REQUEST = "Configure"

# By stored name: the class, and the stored key of each of its fields, in order.
REQUEST_SCHEMAS: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "Track": (requests.Track, ()),
    "Stop": (requests.Stop, ()),
    "Home": (requests.Home, ()),
    "Learn": (requests.Learn, ("rounds", "source")),
    "Practise": (requests.Practise, ("rounds",)),
    "Move": (requests.Move, ("pan_deg", "tilt_deg", "relative")),
    "Look": (requests.Look, ("x", "y")),
    "Jog": (requests.Jog, ("right", "down")),
    "Pick": (requests.Pick, ("near", "id")),
    "CancelPick": (requests.CancelPick, ()),
    "Ignore": (requests.AddIgnoreZone, ("box",)),
    "RestoreZoneAims": (requests.RestoreZoneAims, ("zone_aims",)),
    CONFIGURE_REQUEST: (requests.Configure, ("changes",)),
    "Trouble": (requests.DeviceFault, ("reason", "is_camera_fault", "code")),
    "Found": (requests.ServosRestarted, ("goal_deg",)),
    "Position": (requests.PositionReport, ("pose_deg",)),
}
_STORED_NAMES = {request_type: name for name, (request_type, _) in REQUEST_SCHEMAS.items()}


def encode_request(request: Request) -> tuple[str, dict[str, Any]]:
    name = _STORED_NAMES[type(request)]
    values = [getattr(request, field.name) for field in fields(request)]
    return name, dict(zip(REQUEST_SCHEMAS[name][1], values, strict=True))


def decode_request(name: str, stored_fields: dict[str, Any]) -> Request:
    """An earlier release may lack the last keys, which then take their defaults."""
    request_type, keys = REQUEST_SCHEMAS[name]
    request: Request = request_type(*(stored_fields[key] for key in keys if key in stored_fields))
    return request


def encode_observation(observation: Observation) -> list[Any]:
    """The positions are those of `decode_observation`'s parameters."""
    return [
        observation.time_s,
        observation.frame_index,
        observation.width,
        observation.height,
        [
            [detection.x_px, detection.y_px, detection.size_px, detection.box_px]
            for detection in observation.detections
        ],
        observation.camera_motion
        and [observation.camera_motion.coefficients_px, observation.camera_motion.std_px],
        observation.is_duplicate_frame,
        observation.global_shift_px,
        observation.similarities,
        observation.is_single_instance,
        observation.tracklet_ids,
    ]


def decode_observation(
    time_s: float,
    index: int,
    width: int,
    height: int,
    detections: list[Any],
    camera_motion: Any = None,
    is_duplicate_frame: bool = False,
    shift_px: Any = None,
    similarities: Any = (),
    is_single_instance: bool = False,
    tracklet_ids: Any = (),
) -> Observation:
    """Format 1 has only the first five."""
    return Observation(
        time_s=time_s,
        frame_index=index,
        width=width,
        height=height,
        detections=tuple(Sighting(*row) for row in detections),
        camera_motion=camera_motion and CameraMotion(*camera_motion),
        is_duplicate_frame=is_duplicate_frame,
        global_shift_px=shift_px,
        similarities=similarities,
        is_single_instance=is_single_instance,
        tracklet_ids=tracklet_ids,
    )


def encode_model(model: HeadModel) -> dict[str, Any]:
    return HeadData.from_head_model(model).model_dump()


def decode_model(fields: dict[str, Any]) -> HeadModel:
    return HeadData.model_validate(fields).to_head_model()
