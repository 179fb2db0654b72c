"""Camera motion estimation on rendered scenes, and the global shift fallback."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from headctl.observation import FramePrediction
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.motion.estimator import CameraMotionEstimator
from headctl.vision.motion.global_shift import estimate_global_shift_px
from headctl.vision.pipeline import VisionPipeline
from sim.head import SimFrame, SimHead
from sim.render import Renderer
from sim.scene import SCENES
from sim.specs import draw_head

FPS = 30
FRAME_COUNT = 20
WARM_UP_FRAME_COUNT = 5


def measure_motion_errors_px(scene, velocity_deg_s):
    """Return each frame's camera motion error during a pan, or NaN where there is no estimate."""
    head = SimHead(replace(draw_head("hobby", 0), readout_s=0), [], scene=SCENES[scene])
    pipeline = VisionPipeline(lambda image: [])
    render_frame = Renderer(head, [])
    expected_px = head.spec.optics.project_direction((velocity_deg_s / FPS, 0), (0, 0))
    errors_px = np.full(FRAME_COUNT, np.nan)
    for index in range(FRAME_COUNT):
        pose_deg = (velocity_deg_s * index / FPS, 0)
        sim_frame = SimFrame(index / FPS, pose_deg, (velocity_deg_s, 0), 0.01)
        frame = Frame(render_frame(sim_frame), sim_frame.time_s, index)
        observation = pipeline.process_frame(frame, FramePrediction(is_head_moving=True))
        pipeline.run_deferred_work({}, None)
        if observation.camera_motion:
            measured_px = observation.camera_motion.compute_previous_points_px(np.zeros(2))
            errors_px[index] = np.hypot(*(measured_px - expected_px))
    return errors_px[WARM_UP_FRAME_COUNT:]


@pytest.mark.parametrize("scene", ["room", "clock", "robot"])
@pytest.mark.parametrize("velocity_deg_s", [0, 20, 45])
def test_camera_motion_ignores_camera_fixed_features(scene, velocity_deg_s):
    errors_px = measure_motion_errors_px(scene, velocity_deg_s)
    assert np.isnan(errors_px).mean() < 0.15
    assert np.nanmax(errors_px) < 0.5


@pytest.mark.parametrize("outlier_count", [0, 20, 35])
def test_fit_rejects_points_on_a_moving_object(outlier_count):
    rng = np.random.default_rng(outlier_count)
    for _ in range(20):
        points_px = rng.uniform((-320, -240), (320, 240), (80, 2))
        x_px, y_px = points_px.T
        shifts_px = 12 * np.column_stack([1 + (x_px / 550) ** 2, x_px * y_px / 550**2])
        shifts_px[np.argsort(x_px)[:outlier_count]] += (-15, 18)
        previous_points_px = points_px - shifts_px + rng.normal(0, 0.1, (80, 2))
        motion = CameraMotionEstimator().estimate_motion(previous_points_px, points_px, True)
        assert motion.coefficients_px[0] == pytest.approx((12, 0), abs=0.3)


def test_textureless_scene_gives_no_camera_motion():
    assert np.isnan(measure_motion_errors_px("blank", 20)).all()


def test_global_shift_is_measured_without_corners_and_rejected_in_noise():
    rng = np.random.default_rng(0)
    texture = cv2.GaussianBlur(rng.uniform(0, 255, (300, 400)), (0, 0), 4).astype(np.uint8)
    shift_px = estimate_global_shift_px(texture[20:260, 40:360], texture[26:266, 25:345])
    assert shift_px == pytest.approx((30, -12), abs=2)
    for _ in range(20):
        noise_images = rng.normal(120, 2, (2, 240, 320)).astype(np.uint8)
        assert estimate_global_shift_px(*noise_images) is None
