"""The form in which the monitor's tests read a pose."""

from typing import NamedTuple, Self

from headctl.estimation.pose import Pose
from headctl.types import Pair


class PoseSample(NamedTuple):
    """A `Pose` in plain floats. Each complex number is pan + i·tilt, scaled to pixels."""

    time_s: float
    has_camera_motion: bool
    modelled_deg: Pair
    measured_deg: Pair
    modelled_px: complex
    measured_px: complex

    @classmethod
    def from_pose(cls, pose: Pose, px_per_deg: Pair) -> Self:
        pan_scale, tilt_scale = px_per_deg
        modelled_pan_deg, modelled_tilt_deg = pose.joints_deg.tolist()
        measured_pan_deg, measured_tilt_deg = pose.measured_orientation_deg.tolist()
        return cls(
            time_s=pose.time_s,
            has_camera_motion=pose.has_camera_motion,
            modelled_deg=(modelled_pan_deg, modelled_tilt_deg),
            measured_deg=(measured_pan_deg, measured_tilt_deg),
            modelled_px=complex(modelled_pan_deg * pan_scale, modelled_tilt_deg * tilt_scale),
            measured_px=complex(measured_pan_deg * pan_scale, measured_tilt_deg * tilt_scale),
        )
