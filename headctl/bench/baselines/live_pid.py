"""A tuned PID on a copy of the running simulated head. The web page plots its error."""

import math
import threading
from functools import partial
from typing import Any

from headctl.bench.baselines.position import ControlLaw, Pid
from headctl.bench.baselines.velocity import VelocityPid
from headctl.bench.harness.ptz_rig import PtzPlant
from headctl.bench.harness.rig import Rig
from headctl.bench.harness.trials import Plant, compute_ramped_direction_deg
from headctl.types import Array, Pair
from sim.live import SimServos
from sim.motions import MOTIONS
from sim.ptz import PtzSpec

PLOT_WINDOW_S = 30.0
PLOT_DECIMATION = 3  # frames per plotted point
WARM_UP_S = 3.0  # simulated, but not plotted
TUNING_TRIAL_DURATION_S = 25.0
MAX_POLL_GAP_S = 3.0  # after a longer gap, the simulation restarts instead of catching up


class LivePid:
    """Tunes a PID for this head and motion in a thread, and then simulates it on demand."""

    def __init__(self, servos: SimServos, motion_name: str, seed: int) -> None:
        self._servos = servos
        self._lock = threading.Lock()
        spec = servos.head.spec
        is_ptz = isinstance(spec, PtzSpec)
        self._plant = PtzPlant(spec, seed) if is_ptz else Plant(spec, seed)
        self._law_class: type[ControlLaw] = VelocityPid if is_ptz else Pid
        self._gains: Array | None = None
        self._rig: Rig[Any] | None = None
        self._start_time_s = 0.0  # the rig's time 0, on the running head's clock
        threading.Thread(
            target=self._tune_gains, args=(motion_name,), name="pid-tuner", daemon=True
        ).start()

    def _tune_gains(self, motion_name: str) -> None:
        plant = self._plant
        trajectories = [MOTIONS.get(motion_name, MOTIONS["sway"])(plant.seed)]
        gain_sets = plant.tune_gains(self._law_class, trajectories, end_s=TUNING_TRIAL_DURATION_S)
        self._gains = gain_sets[0]

    def compute_error_history(self) -> list[Pair]:
        """Simulate up to the present, and return (age_s, error_px) pairs; none until tuned."""
        now_s = self._servos.get_time_s()
        if self._gains is None:
            return []
        with self._lock:
            if not self._rig or now_s - self._start_time_s - self._rig.now_s > MAX_POLL_GAP_S:
                self._rig = self._make_rig(self._gains)
                self._start_time_s = now_s - WARM_UP_S
            rig_time_s = now_s - self._start_time_s
            rig = self._rig.run_until(rig_time_s)
            window_start_s = max(rig_time_s - PLOT_WINDOW_S, WARM_UP_S)
            rig.ground_truth = [row for row in rig.ground_truth if row[0] > window_start_s]
            rig.commands.clear()
            return [
                (round(rig_time_s - time_s, 2), round(math.hypot(x_px, y_px), 1))
                for time_s, x_px, y_px, *_ in rig.ground_truth[::PLOT_DECIMATION]
            ]

    def _make_rig(self, gains: Array) -> Rig[Any]:
        plant = self._plant
        pid = plant.baseline_class(plant.spec, self._law_class, gains)
        motion = partial(compute_ramped_direction_deg, self._get_target_direction_deg, 1)
        return plant.make_rig(pid, motion)

    def _get_target_direction_deg(self, rig_time_s: float) -> Pair:
        return self._servos.head.targets[0].motion(self._start_time_s + rig_time_s)
