"""The odometry and the step planner of a PTZ camera, with no simulator."""

import numpy as np
import pytest

from headctl.control.actuators.step_planner import select_speed_step
from headctl.control.planner import HORIZON_S
from headctl.estimation.ptz.odometry import HISTORY_SPARE_ROWS, Odometry
from headctl.learning.plant_model import ServoParameters
from headctl.learning.speed_table import SpeedTable

PERIOD_S = 0.04
RATES_DEG_S = np.array([1.0, 3.0, 10.0, 20.0, 40.0])
IDEAL_SERVO = ServoParameters(1e4, 1.0, 1e4, 1e9, 0.0, 0.0)


def create_odometry():
    table = SpeedTable(np.log(RATES_DEG_S), 0.01**2 * np.eye(len(RATES_DEG_S)))
    odometry = Odometry((table, table), np.zeros(2))
    odometry.advance_time(0.0)
    return odometry


def run_random_steps(odometry, period_count):
    """Return the time and the setpoint after each period."""
    rows = []
    for steps in np.random.default_rng(100).integers(-4, 5, (period_count, 2)).tolist():
        odometry.add_command(*steps)
        odometry.advance_time(odometry.time_s + PERIOD_S)
        rows.append((odometry.time_s, *odometry.setpoint_deg))
    return np.array(rows)


def test_odometry_sums_the_travel_and_the_step_durations_of_an_interval():
    odometry = create_odometry()
    for step in (5, -3, 0):
        odometry.add_command(step, 0)
        odometry.advance_time(odometry.time_s + 0.1)
    travel = odometry.compute_travel(0, 0.05, 0.3)
    assert travel.distance_deg == pytest.approx(3.0)
    assert travel.uncertainty_deg == pytest.approx(3.0 * np.expm1(0.02))
    assert travel.timing_std_deg == pytest.approx(np.hypot(50 * 0.04, 10 * 0.019))
    assert dict(odometry.list_step_durations_s(0, 0.05, 0.3)) == pytest.approx({5: 0.05, -3: 0.1})
    assert not odometry.has_travelled(0.21, 0.3)


def test_odometry_reproduces_past_setpoints_after_compaction():
    odometry = create_odometry()
    rows = run_random_steps(odometry, 3 * HISTORY_SPARE_ROWS)[-300:]
    assert odometry.compute_setpoints_deg(rows[:, 0]) == pytest.approx(rows[:, 1:], abs=1e-6)


def run_planner(goal_deg, is_allowed):
    """Return the pan's steps and angles over 2 s."""
    odometry = create_odometry()
    rows = []
    while odometry.time_s < 2:
        errors_deg = np.full(len(HORIZON_S), goal_deg - odometry.setpoint_deg[0])
        table = odometry.speed_tables[0]
        previous_step = odometry.speed_steps[0]
        step = select_speed_step(
            table, is_allowed, previous_step, errors_deg, IDEAL_SERVO, PERIOD_S, 0.05
        )
        odometry.add_command(step, 0)
        odometry.advance_time(odometry.time_s + PERIOD_S)
        rows.append((step, odometry.setpoint_deg[0]))
    return np.array(rows).T


def test_step_planner_reaches_the_goal_and_comes_to_rest():
    steps, angles_deg = run_planner(20.0, np.ones(11, bool))
    assert angles_deg.max() < 21
    assert angles_deg[-1] == pytest.approx(20, abs=0.15)
    assert not steps[-10:].any()


@pytest.mark.parametrize(("goal_deg", "expected_steps"), [(-9.0, {0, -2}), (np.nan, {0})])
def test_step_planner_selects_only_allowed_steps(goal_deg, expected_steps):
    is_allowed = np.zeros(11, bool)
    is_allowed[[0, -2]] = True
    steps, _ = run_planner(goal_deg, is_allowed)
    assert set(steps) <= expected_steps
