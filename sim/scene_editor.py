"""Edit a running simulation: move or hide the target, or roll the camera by 180°."""

from dataclasses import replace

import numpy as np

from sim.live import SimCamera
from sim.motions import Motion

MAX_TARGET_ANGLE_DEG = 60.0


class SceneEditor:
    """The attributes `hidden`, `moving` and `turned_over` are REST keys, and are set by name."""

    def __init__(self, camera: SimCamera) -> None:
        self._camera = camera
        self._head = camera.servos.head
        self._target = self._head.targets[0]
        self._original_motion: Motion = self._target.motion
        self._original_spec = self._head.spec
        self.hidden = False
        self._target.is_hidden = lambda time_s: self.hidden

    @property
    def moving(self) -> bool:
        return self._target.motion is self._original_motion

    @moving.setter
    def moving(self, is_moving: bool) -> None:
        if is_moving:
            self._target.motion = self._original_motion
        else:
            self.drag_target(0, 0)

    @property
    def turned_over(self) -> bool:
        return self._head.spec is not self._original_spec

    @turned_over.setter
    def turned_over(self, is_turned_over: bool) -> None:
        spec = self._original_spec
        if is_turned_over:
            spec = replace(spec, optics=replace(spec.optics, roll_deg=spec.optics.roll_deg + 180))
        self._head.spec = spec

    def drag_target(self, right_fraction: float, down_fraction: float) -> None:
        """Shift the target by fractions of the image's width and height, and hold it there."""
        optics = self._head.spec.optics
        frame = self._camera.last_frame
        start_deg = self._target.motion(frame.time_s if frame else 0.0)
        shift_px = right_fraction * optics.width, down_fraction * optics.height
        end_deg = optics.unproject_point(shift_px, start_deg)
        azimuth_deg, elevation_deg = np.clip(
            end_deg, -MAX_TARGET_ANGLE_DEG, MAX_TARGET_ANGLE_DEG
        ).tolist()
        self._target.motion = lambda time_s: (azimuth_deg, elevation_deg)
