"""Score controllers on one simulated plant, over a set of target motions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from headctl.bench.baselines.position import BaselineController, ControlLaw
from headctl.bench.baselines.tuning import (
    CostFunction,
    ServoFactory,
    compute_error_cost,
    optimise_gains,
)
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig, RigController
from headctl.control.controller import Controller
from headctl.control.settings import FollowSettings
from headctl.learning.model import HeadModel
from headctl.types import Array, Pair
from sim.head import SimHead, Target
from sim.mechanics import Servo
from sim.motions import MOTIONS, Motion, delay_motion
from sim.recordings import Recording
from sim.scene import Scene
from sim.specs import HeadSpec, draw_head

MotionFactories = Mapping[str, Callable[[int], Motion]]  # by name; each takes a seed
STANDARD_MOTIONS: MotionFactories = {
    name: make_motion for name, make_motion in MOTIONS.items() if name != "swing"
}
MUJOCO = "mujoco"
INITIAL_REST_S = 6.0
SCORING_START_S = 10.0
TRIAL_DURATION_S = 40.0
TUNING_REST_S = 1.0  # replaces INITIAL_REST_S in tuning, since a baseline has nothing to learn
RAMP_DURATION_S = 2.0


def make_motion_groups(recordings: Sequence[Recording]) -> dict[str, MotionFactories]:
    """Group the motions for reporting. `swing` is separate: it is almost exactly predictable."""
    groups: dict[str, MotionFactories] = {
        "usual": STANDARD_MOTIONS,
        "swing": {"swing": MOTIONS["swing"]},
    }
    if recordings:
        groups["people"] = {recording.name: recording for recording in recordings}
    return groups


def make_trajectories(motions: MotionFactories, seed: int) -> list[Motion]:
    return [make_motion(seed + 7 * index) for index, make_motion in enumerate(motions.values())]


def make_standard_trajectory(seed: int) -> Motion:
    """Return one of the standard motions. Consecutive seeds cycle through them."""
    return make_trajectories(STANDARD_MOTIONS, seed)[seed % len(STANDARD_MOTIONS)]


def compute_ramped_direction_deg(motion: Motion, amplitude_scale: float, time_s: float) -> Pair:
    """Return `motion(time_s)`, scaled by a ramp from 0 to `amplitude_scale`.

    A baseline thus starts on target: the gains that track best may be unstable after a step.
    """
    azimuth_deg, elevation_deg = motion(time_s)
    scale = amplitude_scale * min(time_s / RAMP_DURATION_S, 1)
    return scale * azimuth_deg, scale * elevation_deg


@dataclass(frozen=True, order=True)
class Score:
    """Ordered by `error_px` first. The field names are --json keys."""

    error_px: float
    travel_deg_s: float
    jerk_deg_s3: float

    @classmethod
    def from_rig(cls, rig: Rig[Any], start_s: float = SCORING_START_S) -> "Score":
        return cls(
            error_px=rig.compute_rms_error_px(start_s),
            travel_deg_s=rig.compute_travel_rate_deg_s(start_s),
            jerk_deg_s3=rig.compute_rms_jerk_deg_s3(start_s),
        )


@dataclass(frozen=True)
class Plant:
    """A head specification and a seed, from which identical rigs are made for each controller."""

    spec: HeadSpec
    seed: int
    make_servo: ServoFactory | None = None  # replaces the built-in servo model
    baseline_class: ClassVar[type[BaselineController]] = BaselineController

    @classmethod
    def draw_random(cls, head_class: str, seed: int) -> "Plant":
        """Return a random plant. `head_class` is in `ALL_HEAD_CLASSES`, or is `MUJOCO`."""
        if head_class != MUJOCO:
            return cls(draw_head(head_class, seed), seed)
        from sim.sts3215 import Sts3215, make_equivalent_spec  # needs a development dependency

        spec = draw_head("smart", seed)
        spec = replace(
            spec, pan=make_equivalent_spec(spec.pan), tilt=make_equivalent_spec(spec.tilt)
        )
        return cls(spec, seed, Sts3215)

    def make_controller(self, head_model: HeadModel | None = None, **settings: Any) -> Controller:
        return Controller(
            FollowSettings(**settings), SERVO_LIMITS_DEG, head_model=head_model, seed=self.seed
        )

    def make_rig(
        self, controller: RigController, motion: Motion, scene: Scene | None = None
    ) -> Rig[Any]:
        head = SimHead(self.spec, [Target(motion)], self.seed, scene, self.make_servo or Servo)
        return Rig(head, controller, self.seed)

    def score_controller(
        self,
        controller: RigController,
        trajectory: Motion,
        scene: Scene | None = None,
        end_s: float = TRIAL_DURATION_S,
    ) -> Score:
        """Run one trial, in which the target follows `trajectory` after `INITIAL_REST_S`."""
        motion = delay_motion(trajectory, INITIAL_REST_S)
        if isinstance(controller, BaselineController):
            motion = partial(compute_ramped_direction_deg, motion, 1)
        return Score.from_rig(self.make_rig(controller, motion, scene).run_until(end_s))

    def tune_gains(
        self,
        law_class: type[ControlLaw],
        trajectories: Sequence[Motion],
        compute_cost: CostFunction = compute_error_cost,
        end_s: float = TRIAL_DURATION_S,
        amplitude_scales: Sequence[float] = (1, 1.25),
    ) -> list[Array]:
        """Return the result of `optimise_gains` on `trajectories`.

        Copies at a larger amplitude give the gains a stability margin.
        """
        motions = [
            partial(compute_ramped_direction_deg, delay_motion(trajectory, TUNING_REST_S), scale)
            for scale in amplitude_scales
            for trajectory in trajectories
        ]
        duration_s = end_s - INITIAL_REST_S + TUNING_REST_S
        return optimise_gains(
            self.spec, law_class, motions, duration_s, compute_cost, self.seed, self.make_servo
        )

    def score_baseline(
        self,
        law_class: type[ControlLaw],
        trajectories: Sequence[Motion],
        end_s: float = TRIAL_DURATION_S,
    ) -> list[Score]:
        """Tune a baseline, and return for each trajectory the best score of its gain sets."""
        gain_sets = self.tune_gains(law_class, trajectories, end_s=end_s)

        def score_gains(gains: Array, trajectory: Motion) -> Score:
            controller = self.baseline_class(self.spec, law_class, gains)
            return self.score_controller(controller, trajectory, end_s=end_s)

        return [
            min(score_gains(gains, trajectory) for gains in gain_sets)
            for trajectory in trajectories
        ]
