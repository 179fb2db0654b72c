"""The ramp that the limiter, the scan, practice and the target loop share."""

import math

import numpy as np
import pytest

from headctl.control.limits import ramp_setpoint_deg

START_DEG = np.array([1.0, 2.0])
END_DEG = (-5.0, 10.0)


@pytest.mark.parametrize(
    ("max_step_deg", "norm", "expected_deg"),
    [(4.0, max, (-2, 6)), (5.0, math.hypot, (-2, 6)), (0.0, max, (1, 2))],
)
def test_ramp_moves_by_max_step_along_line(max_step_deg, norm, expected_deg):
    assert ramp_setpoint_deg(START_DEG, END_DEG, max_step_deg, norm) == pytest.approx(expected_deg)


def test_ramp_returns_exact_end_within_max_step():
    assert tuple(ramp_setpoint_deg(START_DEG, (0.1, 0.3), 2.0)) == (0.1, 0.3)
