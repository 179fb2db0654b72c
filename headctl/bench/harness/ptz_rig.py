"""The simulated-time rig for a PTZ camera, which is commanded in speed steps."""

from typing import Any

from headctl.bench.baselines.velocity import VelocityBaselineController
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, ControllerT, Rig
from headctl.bench.harness.trials import Plant
from headctl.control.controller import Controller
from headctl.control.messages import Action, PositionReport
from headctl.control.settings import FollowSettings
from headctl.learning.model import HeadModel
from sim.head import Target
from sim.motions import Motion
from sim.ptz import SPEED_STEP_COUNTS, PtzHead, PtzSpec
from sim.scene import Scene

POSITION_REPORT_INTERVAL_S = 0.1
POSITION_UNITS_PER_DEG = 14.4


class PtzRig(Rig[ControllerT]):
    head: PtzHead

    def __init__(self, head: PtzHead, controller: ControllerT, seed: int = 0) -> None:
        super().__init__(head, controller, seed)
        self.position_report_scale = 1.0  # reported degrees per true degree; 0 disables reports
        self.external_zoom_step = 0  # held by another client; if not 0, it overrides the action's
        self._last_report_time_s = 0.0
        self._last_sent_steps = (0, 0, 0)

    def send_action(self, action: Action) -> None:
        pan_step, tilt_step, zoom_step = action.speed_steps
        steps = pan_step, tilt_step, self.external_zoom_step or zoom_step
        if steps != self._last_sent_steps:
            self._last_sent_steps = steps
            self.head.command_speed_steps(self.now_s, steps)
            self.commands.append((self.now_s, pan_step, tilt_step))
        is_report_due = self.now_s > self._last_report_time_s + POSITION_REPORT_INTERVAL_S
        if self.position_report_scale and is_report_due:
            self._report_position()

    def compute_travel_rate_deg_s(self, start_s: float) -> float:
        """Return the path length of the pose per second, since the commands are velocities."""
        return self.compute_pose_travel_rate_deg_s(start_s, self.now_s)

    def _report_position(self) -> None:
        self._last_report_time_s = self.now_s
        deg_per_unit = self.position_report_scale / POSITION_UNITS_PER_DEG
        pan_units, tilt_units = (
            round(angle_deg * POSITION_UNITS_PER_DEG)
            for angle_deg in self.head.get_position_deg(self.now_s)
        )
        self.requests.append(PositionReport((pan_units * deg_per_unit, tilt_units * deg_per_unit)))


class PtzPlant(Plant):
    spec: PtzSpec
    baseline_class = VelocityBaselineController

    def make_controller(self, head_model: HeadModel | None = None, **settings: Any) -> Controller:
        return Controller(
            FollowSettings(**settings),
            SERVO_LIMITS_DEG,
            head_model=head_model,
            seed=self.seed,
            step_counts=SPEED_STEP_COUNTS,
        )

    def make_rig(
        self, controller: ControllerT, motion: Motion, scene: Scene | None = None
    ) -> PtzRig[ControllerT]:
        head = PtzHead(self.spec, [Target(motion)], self.seed, scene)
        return PtzRig(head, controller, self.seed)


def make_ptz_rig(
    spec: PtzSpec,
    motion: Motion,
    seed: int = 0,
    position_report_scale: float = 1.0,
    head_model: HeadModel | None = None,
    scene: Scene | None = None,
    **settings: Any,
) -> PtzRig[Controller]:
    """Return a rig with headctl's controller. `settings` are fields of `FollowSettings`."""
    plant = PtzPlant(spec, seed)
    rig = plant.make_rig(plant.make_controller(head_model, **settings), motion, scene)
    rig.position_report_scale = position_report_scale
    return rig
