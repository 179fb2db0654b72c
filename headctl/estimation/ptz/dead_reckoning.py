"""The joint angles of a camera that takes velocities: the integral of its commands.

That integral replaces a servo's setpoint, so the plant model applies unchanged. It drifts, so
position reports or the image correct its origin.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.joint_state_predictor import HISTORY_STEP_COUNT, JointStatePredictor
from headctl.estimation.ptz.odometry import Odometry
from headctl.learning.model import HeadModel
from headctl.learning.model_events import ModelEvent, ModelOwner
from headctl.learning.plant_model import SIMULATION_STEP_S, PlantModel
from headctl.learning.speed_table import SpeedTable
from headctl.tuning import get_config
from headctl.types import Array

LINK_TIMEOUT_S = 0.37  # the link stops a camera that has had no command for this long


@dataclass(frozen=True)
class DeadReckoningConfig:
    max_report_lag_s: float = 0.25  # by which a position report may lag the image


class DeadReckoning:
    def __init__(
        self,
        owner: ModelOwner,
        camera: CameraPoseEstimator,
        speed_tables: tuple[SpeedTable, SpeedTable],
        start_deg: Array,
    ) -> None:
        self.odometry = Odometry(speed_tables, start_deg)
        self.predictor = JointStatePredictor(start_deg)
        self.origin_deg = np.zeros(2)  # added to the odometry's angles
        self.stall_visible_until_s = -math.inf  # frames and reports may show the last stall
        self.max_report_lag_s = get_config(DeadReckoningConfig).max_report_lag_s
        self._owner = owner
        self._camera = camera

    @property
    def commanded_deg(self) -> Array:
        return self.odometry.setpoint_deg + self.origin_deg

    @property
    def report_signs(self) -> Array:
        """For each joint, 1 or −1 if its position reports are known to be usable; otherwise 0."""
        return np.array([table.position_feedback_sign for table in self.odometry.speed_tables])

    @property
    def reporting_joint_count(self) -> int:
        pan_table, tilt_table = self.odometry.speed_tables
        return abs(pan_table.position_feedback_sign) + abs(tilt_table.position_feedback_sign)

    @property
    def delay_s(self) -> float:
        return self.predictor.plant_model.delay_s

    def get_delayed_angles_deg(self, frame_s: float) -> Array:
        return self.predictor.get_delayed_angles_deg(frame_s) + self.origin_deg

    def send_event(self, event: ModelEvent) -> HeadModel:
        """Update the model, and integrate with its speed tables from now on."""
        model = self._owner.send_event(event)
        assert model.speed_tables
        self.odometry.speed_tables = model.speed_tables
        return model

    def shift_origin(self, shift_deg: Array) -> None:
        self.origin_deg = self.origin_deg + shift_deg
        self._camera.shift_joints(shift_deg)

    def rebuild_predictor(self, plant_model: PlantModel) -> None:
        """Run the plant model again on the recent commands, at the current rates."""
        now_s = self.odometry.time_s
        if not math.isfinite(now_s):
            return
        commands = self.odometry.get_command_history(now_s - HISTORY_STEP_COUNT * SIMULATION_STEP_S)
        self.predictor = JointStatePredictor(commands[0, 1:])
        self.predictor.plant_model = plant_model
        for time_s, pan_deg, tilt_deg in commands[1:].tolist():
            self.predictor.add_command(time_s, (pan_deg, tilt_deg))
        self.predictor.advance_time(now_s)

    def handle_stall(self, now_s: float) -> None:
        """Account for the link's own stop, if the loop has stalled for over `LINK_TIMEOUT_S`."""
        odometry = self.odometry
        if not (math.isfinite(odometry.time_s) and now_s > odometry.time_s + LINK_TIMEOUT_S):
            return
        # That stop was not timed, and frames and reports from the stall arrive late.
        latency_s = self.delay_s + self.max_report_lag_s
        is_moving = any(odometry.speed_steps)
        if is_moving or odometry.has_travelled(odometry.time_s - latency_s, now_s):
            self.stall_visible_until_s = now_s + latency_s + LINK_TIMEOUT_S
        if is_moving:
            odometry.advance_time(odometry.time_s + LINK_TIMEOUT_S)
            odometry.add_command(0, 0)
            odometry.advance_time(now_s)
            self.rebuild_predictor(self.predictor.plant_model)

    def add_command(self, pan_step: int, tilt_step: int, period_s: float) -> None:
        """Record the speed steps, and give the plant model their mean setpoint over `period_s`."""
        odometry = self.odometry
        was_moving = any(odometry.speed_steps)
        odometry.add_command(pan_step, tilt_step)
        if was_moving or pan_step or tilt_step:
            setpoint_deg = odometry.extrapolate_setpoint_deg(period_s / 2)
            self.predictor.add_command(odometry.time_s, setpoint_deg)
