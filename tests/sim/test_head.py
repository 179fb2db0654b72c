from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headctl.vision.detectors.registry import parse_target
from sim import scene
from sim.head import SimHead, Target
from sim.live import Viewport
from sim.mechanics import Servo, ServoSpec
from sim.motions import MOTIONS, make_sway_motion
from sim.render import Renderer
from sim.specs import ALL_HEAD_CLASSES, draw_any_head, draw_head
from sim.sts3215 import Sts3215, make_equivalent_spec

IDEAL_SERVO_SPEC = ServoSpec(
    frequency_rad_s=80, damping_ratio=1.0, max_speed_deg_s=1e6, max_acceleration_deg_s2=1e12
)


def simulate_servo(spec, *commands, time_s=10.0):
    """Return the camera's angle at `time_s`. Each command is (arrival_s, nominal_deg)."""
    servo = Servo(spec)
    for arrival_s, nominal_deg in commands:
        servo.queue_command(arrival_s, nominal_deg)
    return servo.advance_to(time_s)


def test_underdamped_servo_overshoots():
    spec = replace(IDEAL_SERVO_SPEC, frequency_rad_s=25, damping_ratio=0.45)
    assert simulate_servo(spec, (0, 10), time_s=0.14) == pytest.approx(12.05, abs=0.1)


def test_first_order_servo_decays_exponentially_from_first_instant():
    spec = ServoSpec(time_constant_s=0.04)
    for time_s in (0.002, 0.04, 0.2):
        expected_deg = 10 * (1 - np.exp(-time_s / 0.04))
        assert simulate_servo(spec, (0, 10), time_s=time_s) == pytest.approx(expected_deg, rel=1e-3)


def test_first_order_servo_reaches_max_speed_without_ramp():
    spec = ServoSpec(time_constant_s=0.04, max_speed_deg_s=100)
    assert simulate_servo(spec, (0, 40), time_s=0.01) == pytest.approx(1)


@pytest.mark.parametrize("head_class", ALL_HEAD_CLASSES)
def test_batch_of_servos_matches_single_servos(head_class):
    spec = draw_head(head_class, 0).pan
    setpoints_deg = np.linspace(-30, 30, 18).reshape(9, 2)
    batch = Servo(spec, setpoints_deg.shape)
    batch.queue_command(0.01, setpoints_deg)
    expected_deg = [simulate_servo(spec, (0.01, angle), time_s=0.2) for angle in setpoints_deg.flat]
    assert batch.advance_to(0.2).ravel() == pytest.approx(expected_deg)


def test_servo_saturates_at_max_speed():
    spec = replace(IDEAL_SERVO_SPEC, max_speed_deg_s=100)
    assert simulate_servo(spec, (0, 40), time_s=0.1) == pytest.approx(10)


def test_servo_saturates_at_max_acceleration():
    spec = replace(IDEAL_SERVO_SPEC, max_acceleration_deg_s2=1000)
    assert simulate_servo(spec, (0, 40), time_s=0.1) == pytest.approx(5, rel=0.05)


def test_servo_follows_velocity_profile():
    spec = replace(IDEAL_SERVO_SPEC, profile_acceleration_deg_s2=200)
    assert simulate_servo(spec, (0, 18), time_s=0.325) == pytest.approx(9, abs=0.4)


def test_servo_quantises_setpoint():
    spec = replace(IDEAL_SERVO_SPEC, resolution_deg=0.4)
    assert simulate_servo(spec, (0, 1.1)) == pytest.approx(1.2)


def test_servo_defers_command_to_next_period():
    spec = replace(IDEAL_SERVO_SPEC, command_period_s=0.02)
    assert simulate_servo(spec, (0.001, 5), time_s=0.019) == 0


def test_resonant_bracket_overshoots():
    spec = replace(IDEAL_SERVO_SPEC, resonance_hz=10)
    assert simulate_servo(spec, (0, 10), time_s=0.075) > 12


def test_servo_ignores_error_within_dead_band():
    spec = replace(IDEAL_SERVO_SPEC, dead_band_deg=0.8)
    assert simulate_servo(spec, (0, 0.39)) == 0


def test_backlash_absorbs_small_reversal():
    spec = replace(IDEAL_SERVO_SPEC, backlash_deg=1)
    assert simulate_servo(spec, (0, 10), (2, 9.1)) == pytest.approx(9.5)


def test_servo_scales_nominal_angle():
    spec = replace(IDEAL_SERVO_SPEC, scale=-2)
    assert simulate_servo(spec, (0, 10)) == pytest.approx(-20)


def test_mujoco_servo_overshoot_matches_equivalent_spec():
    def measure_peak_deg(servo):
        servo.queue_command(0, 5)
        return max(servo.advance_to(time_s) for time_s in np.arange(0, 0.5, 0.01))

    spec = make_equivalent_spec(IDEAL_SERVO_SPEC)
    expected_peak_deg = measure_peak_deg(Servo(spec))
    mujoco_peak_deg = measure_peak_deg(Sts3215(spec))
    assert mujoco_peak_deg > 5.5
    assert mujoco_peak_deg == pytest.approx(expected_peak_deg, abs=0.3)


@given(st.integers(0, 999), st.floats(-320, 320), st.floats(-240, 240), st.floats(-25, 25))
def test_projection_inverts_unprojection(seed, x_px, y_px, tilt_deg):
    optics = draw_any_head(seed).optics
    pose_deg = (12.0, tilt_deg)
    direction_deg = optics.unproject_point((x_px, y_px), pose_deg)
    projected_px = optics.project_direction(direction_deg, pose_deg)
    assert projected_px == pytest.approx((x_px, y_px), abs=1e-3)


def test_projection_of_arrays_matches_projection_of_floats():
    optics = draw_any_head(1).optics
    coordinates = np.array([[0.0, -3.0, 2.0], [0.0, 1.0, 4.0]])
    for transform in (optics.project_direction, optics.unproject_point):
        expected = [transform(pair, (1, -2)) for pair in coordinates.T.tolist()]
        assert np.transpose(transform(coordinates, (1, -2))) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("target", "sprite"), [("color:red", scene.ball()), ("aruco:7", scene.make_marker_sprite(7))]
)
def test_rendered_target_is_detected_at_projected_position(seed, target, sprite):
    spec = replace(draw_head("hobby", seed), detector_noise_px=0)
    spec = replace(spec, optics=replace(spec.optics, is_mirrored=bool(seed % 2)))
    head = SimHead(spec, [Target(lambda time_s: (9, -6), size_deg=8)])
    frame = head.capture_next_frame()
    detector = parse_target(target)(None)
    (detection,) = detector(Renderer(head, [sprite])(frame))
    offset_px = (detection.x_px - 320, detection.y_px - 240)
    assert offset_px == pytest.approx(head.compute_true_offset_px(frame), abs=1.5)


def test_background_shifts_with_head_rotation():
    head = SimHead(replace(draw_head("smart", 0), has_swapped_channels=False), [])
    renderer = Renderer(head, [])
    first_frame = head.expose_frame(0)
    head.command_joints(0, (8, 0))
    second_frame = head.expose_frame(1)
    shift_px = head.spec.optics.project_direction((0, 0), second_frame.pose_deg)
    dx_px, dy_px = np.rint(shift_px).astype(int)

    first_patch = renderer(first_frame).astype(int)[100:380, 100:540]
    second_image = renderer(second_frame).astype(int)
    shifted_patch = second_image[100 + dy_px : 380 + dy_px, 100 + dx_px : 540 + dx_px]
    assert np.abs(first_patch - shifted_patch).mean() < 3.5
    assert np.abs(first_patch - second_image[100:380, 100:540]).mean() > 5


def test_seed_determines_frame_timing_and_detections():
    def simulate_frames(seed):
        head = SimHead(draw_head("netcam", 0), [Target(make_sway_motion(0))], seed)
        return [
            (head.next_arrival_s, head.detect_blobs(head.capture_next_frame())) for _ in range(20)
        ]

    assert simulate_frames(1) == simulate_frames(1) != simulate_frames(2)


def test_motions_have_documented_speeds():
    def compute_speeds_deg_s(motion_name):
        dt_s = 0.02
        motion = MOTIONS[motion_name](0)
        path_deg = [motion(time_s) for time_s in np.arange(0, 300, dt_s)]
        return np.hypot(*np.diff(path_deg, axis=0).T) / dt_s

    assert np.sqrt(np.mean(compute_speeds_deg_s("wander") ** 2)) == pytest.approx(10, rel=0.15)
    assert compute_speeds_deg_s("swing").max() == pytest.approx(50, rel=0.01)


@pytest.mark.parametrize("zoom", [1.2, 1.8, 8])
@pytest.mark.parametrize("shape", [(270, 480, 3), (640, 360, 3), (96, 128, 3)])
def test_viewport_stays_inside_image_and_reaches_edges(zoom, shape):
    viewport = Viewport(zoom)
    image = np.full(shape, 200, np.uint8)
    (_, max_pan_deg), (_, max_tilt_deg) = viewport.compute_limits_deg(image)
    for pose_deg in ((max_pan_deg, -max_tilt_deg), (-90, 90), (90, -90)):
        crop = viewport(image, pose_deg)
        assert crop.shape[1] == round(shape[1] / zoom)
        assert crop.min() > 180
    top_left_origin_px = viewport.compute_origin_px(image, (-max_pan_deg, max_tilt_deg))
    assert top_left_origin_px.max() < 0.03 * max(shape)
