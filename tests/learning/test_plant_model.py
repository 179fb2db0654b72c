"""The servo simulation, and the identification of its parameters on a simulated head."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headctl.bench.harness.rig import make_rig
from headctl.learning.plant_model import (
    SIMULATION_STEP_S,
    ServoParameters,
    create_rest_state,
    simulate_servos,
)
from sim.motions import delay_motion, make_stop_and_go_motion
from sim.specs import draw_head

SERVO_STRATEGY = st.builds(
    ServoParameters,
    natural_frequency_rad_s=st.floats(8, 100),
    damping_ratio=st.floats(0.3, 2),
    max_speed_deg_s=st.floats(30, 900),
    max_acceleration_deg_s2=st.floats(100, 5e4),
    dead_band_deg=st.floats(0, 1),
    backlash_deg=st.floats(0, 1),
)


def simulate_step_response_deg(servo, setpoint_deg, step_count):
    parameter_table = np.array(astuple(servo))[:, None]
    setpoints_deg = np.full((step_count, 1), setpoint_deg, float)
    angles_deg, _ = simulate_servos(parameter_table, create_rest_state(np.zeros(1)), setpoints_deg)
    return angles_deg[:, 0]


@given(SERVO_STRATEGY, st.floats(-40, 40))
def test_servo_settles_within_half_its_lost_motion_of_the_setpoint(servo, setpoint_deg):
    final_deg = simulate_step_response_deg(servo, setpoint_deg, step_count=600)[-1]
    assert abs(final_deg - setpoint_deg) <= servo.lost_motion_deg / 2 + 0.01


def test_overshoot_matches_the_second_order_formula():
    """The overshoot is exp(−πζ / √(1 − ζ²)), which is 20.5% at ζ = 0.45."""
    servo = ServoParameters(
        natural_frequency_rad_s=25,
        damping_ratio=0.45,
        max_speed_deg_s=1e5,
        max_acceleration_deg_s2=1e9,
        dead_band_deg=0,
        backlash_deg=0,
    )
    angles_deg = simulate_step_response_deg(servo, setpoint_deg=10, step_count=80)
    assert angles_deg.max() == pytest.approx(12.05, abs=0.1)


def test_rise_time_matches_the_acceleration_limit():
    """At 200°/s², the profile covers 9° in 0.3 s."""
    servo = ServoParameters(
        natural_frequency_rad_s=75,
        damping_ratio=0.7,
        max_speed_deg_s=500,
        max_acceleration_deg_s2=200,
        dead_band_deg=0,
        backlash_deg=0,
    )
    angles_deg = simulate_step_response_deg(servo, setpoint_deg=18, step_count=80)
    halfway_s = (1 + np.argmax(angles_deg > 9)) * SIMULATION_STEP_S
    assert halfway_s == pytest.approx(0.3 + servo.lag_s, abs=SIMULATION_STEP_S)


@pytest.mark.parametrize("head_class", ["smart", "geared"])
def test_fit_recovers_the_true_acceleration_delay_and_backlash(head_class):
    motion = delay_motion(make_stop_and_go_motion(3), 4)
    rig = make_rig(draw_head(head_class, 3), motion, seed=3).run_until(25)
    plant_model = rig.controller.head_model.plant_model
    assert plant_model.delay_s == pytest.approx(rig.head.spec.delay_s, abs=0.015)

    acceleration_ratios = []
    for fitted, servo in zip(plant_model.joints, rig.head.channels, strict=True):
        assert fitted.backlash_deg == pytest.approx(servo.spec.backlash_deg, abs=0.25)
        acceleration_ratios.append(
            fitted.max_acceleration_deg_s2 / servo.spec.profile_acceleration_deg_s2
        )
    # Slow tracking seldom reaches a high acceleration limit, so each joint's estimate is coarse.
    assert np.mean(acceleration_ratios) == pytest.approx(1, abs=0.3)
    assert acceleration_ratios == pytest.approx([1, 1], abs=0.45)


def test_refit_finds_a_low_max_speed_that_the_excitation_never_reaches():
    def get_square_wave_direction_deg(time_s):
        return (12, 8) if time_s // 2 % 2 and time_s > 5 else (-4, -4)

    spec = draw_head("geared", 3).replace_servo_fields(
        max_speed_deg_s=40, profile_acceleration_deg_s2=300
    )
    rig = make_rig(spec, get_square_wave_direction_deg, seed=3).run_until(20)
    joints = rig.controller.head_model.plant_model.joints
    assert [joint.max_speed_deg_s for joint in joints] == pytest.approx([40, 40], rel=0.15)
