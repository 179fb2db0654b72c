"""A camera that shares a weak power supply with the servos. In simulated time."""

import math

import numpy as np
import pytest

from headctl.bench.harness.rig import make_rig
from headctl.control.messages import DeviceFault, Mode
from sim.motions import delay_motion, make_sway_motion
from sim.specs import draw_head

DROPOUT_DURATION_S = 1.5
FAULT_TIMEOUT_S = 1.0


def run_with_dropouts(rig, duration_s, is_triggered):
    """Start a dropout at each frame for which `is_triggered(frame)`, and return the start times.

    Like the control loop, send a `DeviceFault` after `FAULT_TIMEOUT_S`, and clear it at the end.
    """
    original_vision = rig.vision
    start_times_s = [-math.inf]
    is_fault_reported = False

    def drop_frames(frame, time_s, *arguments):
        nonlocal is_fault_reported
        if time_s > start_times_s[-1] + DROPOUT_DURATION_S and is_triggered(frame):
            start_times_s.append(time_s)
        elapsed_s = time_s - start_times_s[-1]
        is_fault = FAULT_TIMEOUT_S < elapsed_s < DROPOUT_DURATION_S
        if is_fault != is_fault_reported:
            is_fault_reported = is_fault
            rig.requests.append(DeviceFault("no frames", True) if is_fault else DeviceFault(None))
        if elapsed_s < DROPOUT_DURATION_S:
            return None
        return original_vision(frame, time_s, *arguments)

    rig.vision = drop_frames
    rig.run_until(duration_s)
    return start_times_s[1:]


@pytest.mark.parametrize("brownout_speed_deg_s", [25, 50])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_speed_limit_falls_until_the_dropouts_stop(seed, brownout_speed_deg_s):
    rig = make_rig(draw_head("hobby", seed), lambda time_s: (12, -8), seed)
    dropout_times_s = run_with_dropouts(
        rig, 45, lambda frame: np.abs(frame.velocity_deg_s).max() > brownout_speed_deg_s
    )
    report = rig.controller.get_report()
    assert 2 <= len(dropout_times_s) <= 8
    assert report.mode is Mode.TRACKING
    assert rig.compute_rms_error_px(42) < 15
    assert any("power supply" in warning for warning in report.warnings)


def test_dropouts_unrelated_to_fast_moves_leave_the_speed_limit_unchanged():
    rig = make_rig(draw_head("hobby", 0), delay_motion(make_sway_motion(0), 5), seed=0)
    dropout_times_s = run_with_dropouts(
        rig, 50, lambda frame: frame.time_s > 6 and frame.time_s % 7.3 < 0.1
    )
    assert len(dropout_times_s) == 6
    assert rig.controller.actuator.limiter.max_speed_deg_s == 300
