"""The practical bound on pursuit: a linear predictor fitted with hindsight, on a perfect servo."""

import math

import numpy as np

from headctl.bench.harness.metrics import GroundTruthRecorder
from headctl.bench.harness.trials import INITIAL_REST_S, SCORING_START_S, TRIAL_DURATION_S, Score
from headctl.types import Array
from sim.head import SimFrame, SimHead, Target
from sim.motions import Motion, delay_motion
from sim.specs import HeadSpec

INPUT_LAG_FRAME_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 33)


def compute_horizon_s(spec: HeadSpec) -> float:
    """Return the head's delay, plus half a frame, plus the mean lag of its servos."""
    return spec.delay_s + 0.5 / spec.fps + (spec.pan.lag_s + spec.tilt.lag_s) / 2


def score_hindsight_predictor(spec: HeadSpec, trajectory: Motion, seed: int) -> Score:
    """Score a camera that points exactly at each prediction, over the scored part of a trial.

    The inputs are the changes of both axes over each of `INPUT_LAG_FRAME_COUNTS`, with the
    detector's noise. The weights are the least-squares fit to the very frames that are scored.
    """
    motion = delay_motion(trajectory, INITIAL_REST_S)
    head = SimHead(spec, [Target(motion)], seed)
    capture_times_s = np.arange(math.ceil(TRIAL_DURATION_S * spec.fps)) / spec.fps
    noise_px = np.array([head.sample_detector_errors()[1][0] for _ in capture_times_s])
    measured_deg = _sample_motion_deg(motion, capture_times_s) + noise_px / spec.optics.px_per_deg

    times_s = capture_times_s + compute_horizon_s(spec)
    indices = np.flatnonzero((times_s >= SCORING_START_S) & (times_s < TRIAL_DURATION_S))
    latest_deg = measured_deg[indices]
    inputs_deg = np.hstack(
        [latest_deg - measured_deg[indices - lag] for lag in INPUT_LAG_FRAME_COUNTS]
    )
    future_changes_deg = _sample_motion_deg(motion, times_s[indices]) - latest_deg
    weights = np.linalg.lstsq(inputs_deg, future_changes_deg, rcond=None)[0]
    poses_deg = latest_deg + inputs_deg @ weights

    recorder = GroundTruthRecorder(head)
    for time_s, (pan_deg, tilt_deg) in zip(times_s[indices], poses_deg, strict=True):
        recorder.record_frame(SimFrame(time_s, (pan_deg, tilt_deg), (0.0, 0.0), exposure_s=0.0))
    return Score(
        error_px=recorder.compute_rms_error_px(),
        travel_deg_s=recorder.compute_pose_travel_rate_deg_s(SCORING_START_S, TRIAL_DURATION_S),
        jerk_deg_s3=recorder.compute_rms_jerk_deg_s3(),
    )


def _sample_motion_deg(motion: Motion, times_s: Array) -> Array:
    return np.array([motion(time_s) for time_s in times_s.tolist()])
