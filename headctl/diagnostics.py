"""The status's reasons and warnings: a code, its parameters, and its English template."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any


class Code(StrEnum):
    """A reason or warning code. The values are part of the REST API."""

    # Reasons
    STARTING = auto()
    WAITING = auto()
    LOW_TEXTURE = auto()
    SCANNING = auto()
    IDENTIFYING = auto()
    PRACTISING = auto()
    PRACTISING_ON_TARGET = auto()
    LEARNING_ON_TARGET = auto()
    FOLLOWING = auto()
    TARGET_OUT_OF_REACH = auto()
    TARGET_LOST = auto()
    CHECKING_MOUNTING = auto()
    CHECKING_OBSTRUCTION = auto()
    MANUAL = auto()
    MANUAL_AT_LIMIT = auto()
    OVERRIDDEN = auto()
    STOPPED = auto()
    NO_RESPONSE = auto()
    FROZEN_OR_NO_RESPONSE = auto()
    LIMITS_TOO_NARROW = auto()
    SPEED_TOO_LOW = auto()
    FRAME_RATE_TOO_LOW = auto()
    TARGET_TOO_MOBILE = auto()
    INCONSISTENT_MOTION = auto()
    SERVO_FAULT = auto()
    CAMERA_FAULT = auto()
    DETECTOR_FAULT = auto()
    INTERNAL_ERROR = auto()
    # Warnings
    BASE_MOVING = auto()
    MODEL_RELEARNED = auto()
    MODEL_RESTORED = auto()
    DELAY_CHANGED = auto()
    JOINT_OBSTRUCTED = auto()
    JOINT_DEAD = auto()
    JOINT_RANGE_TOO_NARROW = auto()
    BROWNOUT = auto()
    MOUNTING_UNVERIFIED = auto()
    TARGET_LOOP_FAILED = auto()
    SERVO_WARNING = auto()
    DETECTOR_WARNING = auto()
    MODEL_NOT_SAVED = auto()
    CHANGES_NOT_SAVED = auto()
    RECORDING_ENDED = auto()
    RIG_UNCONFIRMED = auto()
    PTZ_UNITS = auto()
    MQTT_WARNING = auto()


# The reasons that are reported when the image motion contradicts the model's prediction.
MODEL_ALARM_CODES = frozenset(
    {
        Code.CHECKING_MOUNTING,
        Code.CHECKING_OBSTRUCTION,
        Code.NO_RESPONSE,
        Code.FROZEN_OR_NO_RESPONSE,
        Code.INCONSISTENT_MOTION,
    }
)

# A code with no template has a `detail` parameter: the message of the component that raised it.
TEMPLATES = {
    Code.STARTING: "getting ready",
    Code.WAITING: "waiting for a target",
    Code.LOW_TEXTURE: (
        "waiting for a target to learn on: the picture has too little detail of its own"
    ),
    Code.SCANNING: "looking round the room for a target",
    Code.IDENTIFYING: "trying small moves to see how the picture answers",
    Code.PRACTISING: "practising over a wider and wider range",
    Code.PRACTISING_ON_TARGET: "practising on the target, which must hold still",
    Code.LEARNING_ON_TARGET: "learning from the distance of the target, which must hold still",
    Code.FOLLOWING: "following the target",
    Code.TARGET_OUT_OF_REACH: "waiting at a limit: the target is out of reach",
    Code.TARGET_LOST: "the target is out of sight",
    Code.CHECKING_MOUNTING: (
        "its moves no longer shift the picture as they did, so it is checking the mounting"
    ),
    Code.CHECKING_OBSTRUCTION: (
        "{joint} stopped moving the picture, so it is checking for a bracket"
    ),
    Code.MANUAL: "steered by hand until told to track",
    Code.MANUAL_AT_LIMIT: "{joint} is at its limit; steered by hand until told to track",
    Code.OVERRIDDEN: "someone else has moved the camera, so it is left alone until told to track",
    Code.STOPPED: "stopped until told to track",
    Code.NO_RESPONSE: (
        "the picture does not respond to the servos: check that the camera rides on the head, then "
        "servo power and wiring"
    ),
    Code.FROZEN_OR_NO_RESPONSE: (
        "the picture is frozen, or does not respond to the servos: check the camera and the power"
    ),
    Code.LIMITS_TOO_NARROW: (
        "the joints' limits leave only {range_deg:.1f}°, too little to learn in: widen them"
    ),
    Code.SPEED_TOO_LOW: "{speed_deg_s:g}°/s is too slow to learn at: raise follow.top_speed_deg_s",
    Code.FRAME_RATE_TOO_LOW: (
        "{fps:.1f} frames a second are too few to learn from: use a quicker detector or camera, or "
        "a smaller picture"
    ),
    Code.TARGET_TOO_MOBILE: (
        "the target moves too much to learn on, and the background has too little detail: hold the "
        "target still, or add light"
    ),
    Code.INCONSISTENT_MOTION: (
        "the picture moves, but not in step with the servos: steady the base, and check that the "
        "camera rides on the head and is under {max_delay_s:.1g} s late"
    ),
    Code.BASE_MOVING: (
        "the picture slides with no command: the base is moving, or most of the scene is"
    ),
    Code.MODEL_RELEARNED: "the mounting or the lens has changed, so the head was learned again",
    Code.MODEL_RESTORED: (
        "the mounting or the lens has changed, so an earlier head that fits is back in use"
    ),
    Code.DELAY_CHANGED: "the delay has gone from {previous_ms:.0f} to {current_ms:.0f} ms",
    Code.JOINT_OBSTRUCTED: (
        "{joint} is blocked past {angle_deg:.0f}°: check for a bracket or a tight cable"
    ),
    Code.JOINT_DEAD: (
        "{joint} moves nothing, so {other_joint} follows alone: check its servo power and wiring, "
        "or leave it out of wiring.channels"
    ),
    Code.JOINT_RANGE_TOO_NARROW: (
        "{joint} moves nothing, so {other_joint} follows alone: its limits leave only "
        "{range_deg:.1f}°"
    ),
    Code.BROWNOUT: (
        "the camera drops out after quick moves, so they are limited to {speed_deg_s:.0f}°/s: give "
        "the servos their own power supply, or a stronger one"
    ),
    Code.TARGET_LOOP_FAILED: "learning on the target has failed: {cause}",
    Code.MOUNTING_UNVERIFIED: (
        "the picture has not moved as the learned head predicts, so the mounting may have changed: "
        "track to check it"
    ),
}


@dataclass(frozen=True)
class Diagnostic:
    """A code, with the parameters of its entry in `TEMPLATES`."""

    code: Code
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return TEMPLATES.get(self.code, "{detail}").format_map(self.parameters)


def wrap_messages(messages: dict[Code, str | None]) -> tuple[Diagnostic, ...]:
    """Return a diagnostic for each component's message that is set."""
    return tuple(Diagnostic(code, {"detail": text}) for code, text in messages.items() if text)
