"""A summary of a head model for the user, as numbers and as sentences."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.learning.model import HeadModel
from headctl.learning.speed_table import MAX_MEASURED_STEP_STD
from headctl.types import JOINT_NAMES, Array, Pair

# Clockwise in the image, 45° apart.
DIRECTION_NAMES = ("right", "down-right", "down", "down-left", "left", "up-left", "up", "up-right")


@dataclass(frozen=True)
class ModelSummary:
    # The field names are keys of the status's `learned` object.
    rotation_deg: (
        float  # clockwise, relative to a head whose pan turns right and whose tilt turns up
    )
    mirrored: bool
    px_per_deg: Pair
    delay_s: float
    lag_s: Pair
    backlash_deg: Pair
    top_speed_deg_s: Pair
    words: list[str]

    @classmethod
    def from_model(cls, model: HeadModel, reference_scale: float) -> "ModelSummary":
        """Summarise `model` at zero error and pose.

        `reference_scale` is in reference pixels per camera pixel.
        """
        inverse_jacobian = model.gas.compute_inverse_jacobian(np.zeros(2), np.zeros(2))
        image_jacobian = np.linalg.inv(inverse_jacobian) / reference_scale
        directions_deg = np.degrees(np.arctan2(image_jacobian[1], image_jacobian[0]))
        rotation_deg = math.remainder(directions_deg[1] + 90, 360)
        is_mirrored = bool(np.linalg.det(image_jacobian) > 0)
        px_per_deg = np.where(model.active_joint_mask, np.hypot(*image_jacobian), 0.0)

        sentences = _describe_joints(model, directions_deg, px_per_deg)
        if model.dead_joint is None:
            sentences.append(_describe_mounting(rotation_deg, is_mirrored))
        sentences += _describe_speed_tables(model)
        delay_ms = model.plant_model.delay_s * 1000
        sentences.append(f"The delay from a command to the picture is {delay_ms:.0f} ms.")

        pan, tilt = model.plant_model.joints
        return cls(
            rotation_deg=rotation_deg,
            mirrored=is_mirrored,
            px_per_deg=(float(px_per_deg[0]), float(px_per_deg[1])),
            delay_s=model.plant_model.delay_s,
            lag_s=(pan.lag_s, tilt.lag_s),
            backlash_deg=(pan.backlash_deg, tilt.backlash_deg),
            top_speed_deg_s=(pan.max_speed_deg_s, tilt.max_speed_deg_s),
            words=sentences,
        )


def _describe_joints(model: HeadModel, directions_deg: Array, px_per_deg: Array) -> list[str]:
    return [
        f"{JOINT_NAMES[axis].title()} turns the view {_get_direction_name(directions_deg[axis])}, "
        f"by {px_per_deg[axis]:.1f} pixels per degree. Its servo lags {servo.lag_s * 1000:.0f} ms, "
        f"with {servo.backlash_deg:.1f}° of backlash."
        for axis, servo in enumerate(model.plant_model.joints)
        if axis != model.dead_joint
    ]


def _describe_mounting(rotation_deg: float, is_mirrored: bool) -> str:
    direction = "clockwise" if rotation_deg > 0 else "anticlockwise"
    mirroring = "not mirrored"
    if is_mirrored:
        mirroring = "mirrored (or a servo is reversed, or the two are swapped)"
    return f"The picture is rotated {abs(rotation_deg):.0f}° {direction}, and is {mirroring}."


def _describe_speed_tables(model: HeadModel) -> list[str]:
    sentences = []
    for axis, table in enumerate(model.speed_tables or ()):
        is_measured = table.covariance.diagonal() < MAX_MEASURED_STEP_STD**2
        rates_deg_s = np.exp(table.log_rates[is_measured])
        if len(rates_deg_s) and axis != model.dead_joint:
            sentences.append(
                f"{JOINT_NAMES[axis].title()} has tried {len(rates_deg_s)} of its "
                f"{len(table.log_rates)} speeds, "
                f"from {rates_deg_s.min():.1f} to {rates_deg_s.max():.1f}°/s."
            )
    return sentences


def _get_direction_name(direction_deg: float) -> str:
    return DIRECTION_NAMES[round(direction_deg / 45) % len(DIRECTION_NAMES)]
