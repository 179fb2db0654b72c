"""The planner, the limiters, the trainer and the transitions, each with no simulated head."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headctl.control import messages
from headctl.control.actuators.velocity_limiter import VelocityLimiter
from headctl.control.controller import Controller
from headctl.control.limits import MAX_DT_S, Limiter
from headctl.control.messages import Mode
from headctl.control.planner import HORIZON_S, solve_mpc
from headctl.control.settings import FollowSettings
from headctl.control.state_machine import TRANSITIONS
from headctl.control.states.idle import StartupState
from headctl.control.states.tracking import TrackingState
from headctl.control.trainer import Trainer
from headctl.diagnostics import Code
from headctl.errors import Refused
from headctl.estimation.joint_state_predictor import JointStatePredictor
from headctl.learning.model import HeadModel
from headctl.learning.model_events import ZoomChange
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel

LIMITS_DEG = ((-45.0, 45.0), (-45.0, 45.0))
WIDE_BOUNDS_DEG = np.array(LIMITS_DEG).T
RATES_DEG_S = np.array([0.0, 1, 10, 60, -60, -10, -1])


def create_model():
    return HeadModel(HeadGas.from_inverse_jacobian(np.eye(2) / 10, np.zeros(2)), PlantModel())


def solve_from_rest(reference_deg, bounds_deg=WIDE_BOUNDS_DEG):
    predictor = JointStatePredictor(np.zeros(2))
    predictor.advance_time(10.0)
    return solve_mpc(predictor, 10.0, 1 / 30, reference_deg, np.zeros(2), bounds_deg)


def test_planner_holds_the_setpoint_on_a_constant_reference():
    assert solve_from_rest(np.zeros((len(HORIZON_S), 2))) == pytest.approx((0, 0), abs=0.05)


def test_planner_leads_a_ramp_reference():
    pan_deg, tilt_deg = solve_from_rest(np.outer(HORIZON_S, (30, -30)))
    assert pan_deg > 0.5
    assert tilt_deg == pytest.approx(-pan_deg)


@given(st.floats(-90, 90), st.floats(0.1, 10))
def test_planner_setpoint_stays_within_bounds(angle_deg, bound_deg):
    bounds_deg = np.full((2, 2), bound_deg) * [[-1], [1]]
    setpoint_deg = solve_from_rest(np.full((len(HORIZON_S), 2), angle_deg), bounds_deg)
    assert abs(setpoint_deg).max() <= bound_deg + 1e-9


@given(st.lists(st.tuples(st.floats(0, 5), st.floats(), st.floats()), max_size=20))
def test_position_limiter_bounds_every_setpoint_and_its_rate(requests):
    limiter = Limiter(LIMITS_DEG, FollowSettings(top_speed_deg_s=100), (0, 0))
    now_s = 0.0
    for dt_s, *angles_deg in requests:
        previous_deg = limiter.setpoint_deg
        now_s += dt_s
        setpoint_deg = limiter.update_setpoint(now_s, np.array(angles_deg))
        assert abs(setpoint_deg).max() <= 45 + 1e-9
        assert abs(setpoint_deg - previous_deg).max() <= 100 * min(dt_s, MAX_DT_S) + 1e-6


@pytest.mark.parametrize(
    ("overrides", "expected_deg_s"),
    [
        ({}, [0, 1, 10, 60, -60, -10, -1]),
        ({"position_deg": 30.0}, [0, 1, 10, -60, -10, -1]),
        ({"position_deg": 44.0}, [0, 1, -60, -10, -1]),
        ({"position_deg": 44.7}, [0, -60, -10, -1]),
        ({"position_deg": -60.0}, [0, 1, 10, 60]),
        ({"max_speed_deg_s": 0.5}, [0, 1, -1]),
        ({"log_rate_stds": np.full(7, 0.3)}, [0, 1, 10, -10, -1]),
        ({"travel_uncertainty_deg": 10.0}, [0, 1, 10, -10, -1]),
        ({"stalled_direction": -1.0}, [0, 1, 10, 60]),
        ({"is_candidate": np.zeros(7, bool)}, [0]),
    ],
)
def test_velocity_limiter_allows_only_steps_that_can_stop_in_time(overrides, expected_deg_s):
    arguments = {
        "is_candidate": np.ones(7, bool),
        "rates_deg_s": RATES_DEG_S,
        "log_rate_stds": np.zeros(7),
        "max_speed_deg_s": 300.0,
        "position_deg": 0.0,
        "limits_deg": np.array([-45.0, 45.0]),
        "unconfirmed_travel_deg": 0.0,
        "travel_uncertainty_deg": 0.0,
        "stalled_direction": 0.0,
    }
    is_safe = VelocityLimiter().select_safe_steps(**arguments | overrides)
    assert RATES_DEG_S[is_safe].tolist() == expected_deg_s


def test_model_event_publishes_a_new_model_and_leaves_the_original_unchanged():
    original = create_model()
    trainer = Trainer(original)
    updated = trainer.send_event(ZoomChange(2.0))
    assert trainer.model is updated
    assert updated.lineage_id == original.lineage_id
    assert original.gas.rule.base_inverse_jacobian_deg_per_px[0, 0] == 0.1
    assert updated.gas.rule.base_inverse_jacobian_deg_per_px[0, 0] == 0.05
    with pytest.raises(FrozenInstanceError):
        updated.dead_joint = 0


def test_unrequested_fit_result_does_not_change_the_model():
    model = create_model()
    controller = Controller(FollowSettings(), LIMITS_DEG, head_model=model)
    controller.handle_request(
        0.0, messages.FitResult(1, None, model.gas.scale_steps(np.full(2, 2.0)))
    )
    assert controller.head_model is model


def test_every_state_is_reachable_and_can_reach_tracking():
    def find_reachable_states(initial_state):
        reached = {initial_state}
        pending = [initial_state]
        while pending:
            successors = set(TRANSITIONS[pending.pop()].values()) - reached
            reached |= successors
            pending += successors
        return reached

    assert find_reachable_states(StartupState) == set(TRANSITIONS)
    assert all(TrackingState in find_reachable_states(state) for state in TRANSITIONS)


@pytest.mark.parametrize(
    "pending_request",
    [
        messages.Pick(),
        messages.LoadModel(create_model()),
        messages.Configure({"pan_limits_deg": (10, 20)}),
        messages.ServosRestarted(None),
        messages.DeviceFault(None),
    ],
)
def test_only_a_track_request_leaves_the_stopped_state(pending_request):
    controller = Controller(FollowSettings(), LIMITS_DEG)
    assert controller.step(0.0, None, [messages.Stop(), pending_request]).setpoint_deg is None
    assert controller.get_report().reason_code is Code.STOPPED
    with pytest.raises(Refused):
        controller.handle_request(0.1, messages.Home())
    controller.step(0.2, None, [messages.Track()])
    assert controller.get_report().mode is Mode.IDLE
