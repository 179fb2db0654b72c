"""Helpers that the closed-loop tests share."""

import numpy as np
import pytest

from headctl.bench.suites.scenarios import REST_DIRECTION_DEG
from headctl.storage.model_schema import HeadData
from sim.specs import HEAD_CLASSES

parametrize_head_classes = pytest.mark.parametrize("head_class", HEAD_CLASSES)


def get_rest_direction_deg(time_s):
    """Return the direction of a stationary target. This is a `Motion`."""
    return REST_DIRECTION_DEG


def get_modes(status_changes):
    return [change.mode for change in status_changes]


def get_last_command_time_s(rig):
    return rig.commands[-1][0]


def get_max_setpoint_deg(rig):
    """Return the largest absolute setpoint that either joint has been sent."""
    return np.abs(np.array(rig.commands)[:, 1:]).max()


def get_true_pose_deg(rig):
    """Return the true (pan, tilt) in the latest frame."""
    return rig.ground_truth[-1][3:]


def order_by_channel(spec, pan, tilt):
    return [tilt, pan] if spec.has_swapped_channels else [pan, tilt]


def set_servo_power(rig, is_powered):
    for servo in rig.head.channels:
        servo.is_powered = is_powered


def round_trip_model(model):
    """Return `model` as it is after being saved and loaded."""
    serialised = HeadData.from_head_model(model).model_dump_json()
    return HeadData.model_validate_json(serialised).to_head_model()
