"""A PTZ camera. Its motors take velocity commands, and hold each until the next."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sim import ptz_speeds
from sim.head import SimFrame, SimHead, Target
from sim.mechanics import CAMERA_ANGLE, MOTOR_ANGLE, SETPOINT, SHAFT_ANGLE, Servo, ServoSpec
from sim.optics import Pair
from sim.scene import Scene
from sim.specs import HeadSpec, draw_head

SpeedSteps = tuple[int, int, int]  # pan, tilt and zoom; negative is left, down and out

# Pan and tilt speeds in degrees per second, for each speed step from 1, at 1× zoom.
SPEED_TABLES: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    "telycam": (ptz_speeds.TELYCAM_PAN_DEG_S, ptz_speeds.TELYCAM_TILT_DEG_S),
    "evi-d100": (ptz_speeds.EVI_D100_PAN_DEG_S, ptz_speeds.EVI_D100_TILT_DEG_S),
    "evi-d30": (ptz_speeds.EVI_D30_PAN_DEG_S, ptz_speeds.EVI_D30_TILT_DEG_S),
    "one-speed": ((25.0,), (15.0,)),
    "aw-he40": (ptz_speeds.AW_HE40_PAN_DEG_S, ptz_speeds.AW_HE40_TILT_DEG_S),
}
SPEED_STEP_COUNTS = (24, 20, 8)  # VISCA's, for pan, tilt and zoom
LOG_ZOOM_PER_STEP_PER_S = 0.11
LOG_ZOOM_ACCELERATION_PER_S2 = 5.0
MAX_ZOOM = 20.0
END_STOPS_DEG = (170.0, 90.0)  # pan and tilt, in either direction
MAX_COMMAND_DELAY_S = 0.1


@dataclass(frozen=True)
class ZoomSlowdown:
    """Compresses a speed table as the lens zooms from `start_zoom` to `end_zoom`.

    From `end_zoom` on, `wide_deg_s` becomes `tele_deg_s`, and `fixed_deg_s` is unchanged. Other
    speeds, and the transition, are linear in the logarithms of speed and zoom.
    """

    fixed_deg_s: float
    wide_deg_s: float
    tele_deg_s: float
    start_zoom: float
    end_zoom: float

    def scale_velocity_deg_s(self, velocity_deg_s: float, zoom: float) -> float:
        """Return the velocity at `zoom` of the step that gives `velocity_deg_s` at 1×."""
        if abs(velocity_deg_s) <= self.fixed_deg_s or zoom <= self.start_zoom:
            return velocity_deg_s
        zoom_fraction = min(math.log(zoom / self.start_zoom, self.end_zoom / self.start_zoom), 1)
        speed_fraction = math.log(
            abs(velocity_deg_s) / self.fixed_deg_s, self.wide_deg_s / self.fixed_deg_s
        )
        speed_ratio = self.tele_deg_s / self.wide_deg_s
        return velocity_deg_s * math.pow(speed_ratio, zoom_fraction * speed_fraction)


# The three speeds are reported for a Panasonic AW-HE40. The zoom range, and the other speeds in its
# entry of `SPEED_TABLES`, are assumptions.
ZOOM_SLOWDOWNS = {
    "aw-he40": ZoomSlowdown(
        fixed_deg_s=0.3, wide_deg_s=22.0, tele_deg_s=5.0, start_zoom=8.0, end_zoom=18.0
    ),
}


class VelocityMotor(Servo):
    """A motor whose setpoint is a velocity, with an acceleration limit and backlash."""

    has_velocity_setpoint = True
    # Maps the time and the commanded velocity to the actual velocity.
    scale_velocity: Callable[[float, float], float] | None = None

    def integrate_steps(self, step_count: int, dt_s: float) -> None:
        commanded_deg_s = self.state.item(SETPOINT, 0)
        if not self.scale_velocity or not commanded_deg_s:
            super().integrate_steps(step_count, dt_s)
            return
        for index in range(step_count):
            time_s = self.time_s - (step_count - index) * dt_s
            self.state[SETPOINT] = self.scale_velocity(time_s, commanded_deg_s)
            super().integrate_steps(1, dt_s)
        self.state[SETPOINT] = commanded_deg_s


@dataclass(frozen=True)
class PtzSpec(HeadSpec):
    speed_table_name: str = "telycam"
    initial_zoom: float = 1.0


def draw_ptz(speed_table_name: str, seed: int, delay_s: float = 0.2) -> PtzSpec:
    """Sample a PTZ camera, upright or inverted, that accepts one command per video period.

    `delay_s` is the mean time from a command to the first frame that could show it.
    """
    geared_spec = draw_head("geared", seed)
    rng = np.random.default_rng([seed, 9])
    command_period_s = 1 / float(rng.choice([25, 30, 50, 60]))
    command_delay_s = min(rng.uniform(0.1, 0.5) * delay_s, MAX_COMMAND_DELAY_S)

    def draw_motor_spec() -> ServoSpec:
        return ServoSpec(
            max_acceleration_deg_s2=rng.uniform(200, 600),
            backlash_deg=rng.uniform(0, 0.1),
            command_period_s=command_period_s,
        )

    spec = replace(
        geared_spec,
        pan=draw_motor_spec(),
        tilt=draw_motor_spec(),
        has_swapped_channels=False,
        fps=float(rng.choice([25, 30])),
        optics=replace(geared_spec.optics, roll_deg=float(rng.choice([0, 180]))),
        command_delay_s=command_delay_s,
        camera_delay_s=delay_s - command_delay_s - command_period_s / 2,
    )
    return PtzSpec(**vars(spec), speed_table_name=speed_table_name)


def get_step_velocity_deg_s(speeds_deg_s: Sequence[float], step: int) -> float:
    """Return the velocity of a signed speed `step`. Steps beyond the table use its last entry."""
    if not step:
        return 0.0
    return math.copysign(speeds_deg_s[min(abs(step), len(speeds_deg_s)) - 1], step)


class ZoomMotor(VelocityMotor):
    """A motor whose position is the natural logarithm of the zoom."""

    def __init__(self, initial_zoom: float) -> None:
        super().__init__(ServoSpec(max_acceleration_deg_s2=LOG_ZOOM_ACCELERATION_PER_S2))
        self.stops_deg = 0.0, math.log(MAX_ZOOM)
        self.state[[MOTOR_ANGLE, SHAFT_ANGLE, CAMERA_ANGLE]] = math.log(initial_zoom)

    def get_zoom(self, time_s: float) -> float:
        """Return the zoom at `time_s`, which must not decrease from one call to the next."""
        return math.exp(self.advance_to(time_s))


def _scale_velocity(
    slowdown: ZoomSlowdown, zoom_motor: ZoomMotor, time_s: float, velocity_deg_s: float
) -> float:
    return slowdown.scale_velocity_deg_s(velocity_deg_s, zoom_motor.get_zoom(time_s))


class PtzHead(SimHead):
    def __init__(
        self, spec: PtzSpec, targets: Sequence[Target], seed: int = 0, scene: Scene | None = None
    ) -> None:
        super().__init__(spec, targets, seed, scene, VelocityMotor)
        self.speed_tables = SPEED_TABLES[spec.speed_table_name]
        self.speed_steps = (0, 0, 0)
        for motor, end_stop_deg in zip(self.channels, END_STOPS_DEG, strict=True):
            motor.stops_deg = -end_stop_deg, end_stop_deg
        # `channels` lag by the camera delay. These copies give the position at the current time.
        self._encoder_motors = copy.deepcopy(self.channels)
        self._last_command_arrival_s = 0.0
        self._zoom_motor = ZoomMotor(spec.initial_zoom)
        self._zoom_motors = [self._zoom_motor]
        slowdown = ZOOM_SLOWDOWNS.get(spec.speed_table_name)
        if slowdown:
            # The motors are advanced to different times, so each needs its own zoom motor.
            for motor in (*self.channels, *self._encoder_motors):
                assert isinstance(motor, VelocityMotor)
                zoom_motor = ZoomMotor(spec.initial_zoom)
                self._zoom_motors.append(zoom_motor)
                motor.scale_velocity = partial(_scale_velocity, slowdown, zoom_motor)

    def command_speed_steps(self, time_s: float, steps: SpeedSteps) -> None:
        """Send `steps` at `time_s`. Commands arrive in order, despite the jitter."""
        arrival_s = max(self.sample_command_arrival_s(time_s), self._last_command_arrival_s)
        self._last_command_arrival_s = arrival_s
        self.speed_steps = steps
        for axis, speeds_deg_s in enumerate(self.speed_tables):
            velocity_deg_s = get_step_velocity_deg_s(speeds_deg_s, steps[axis])
            self.channels[axis].queue_command(arrival_s, velocity_deg_s)
            self._encoder_motors[axis].queue_command(arrival_s, velocity_deg_s)
        for zoom_motor in self._zoom_motors:
            zoom_motor.queue_command(arrival_s, LOG_ZOOM_PER_STEP_PER_S * steps[2])

    def get_position_deg(self, time_s: float) -> Pair:
        pan_deg, tilt_deg = (motor.advance_to(time_s) for motor in self._encoder_motors)
        return pan_deg, tilt_deg

    def expose_frame(self, time_s: float) -> SimFrame:
        return replace(super().expose_frame(time_s), zoom=self._zoom_motor.get_zoom(time_s))
