"""The model monitor's tuned constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MonitorConfig:
    time_constant_s: float = 1.0  # of the running means
    min_response_px: float = 1.5  # well over the drift of the measured orientation in a second
    cross_axis_fraction: float = 0.15  # of one joint's move, that may appear on the other
    response_timeout_s: float = 0.4  # for which a response may be overdue
    on_target_px: float = 12.0  # with a smaller error, tracking works and no fault is reported

    # The response test, from the camera's motion. A response is due once the commanded rotation
    # exceeds a multiple of `min_response_px`, plus the lost motion and its margin.
    due_response_ratio: float = 3.0
    lost_motion_margin_deg: float = 0.5
    duplicate_frame_sensitivity: float = 3.0  # divides that lost motion if the frame is a duplicate
    # Caps on the rotations that `cross_axis_fraction` scales: the other joint's, and this one's.
    max_cross_axis_deg: float = 20.0
    max_expected_rotation_deg: float = 5.0

    # The response test at low texture, from the target's error.
    small_error_ratio: float = 6.0  # an error under this × `min_response_px` is a response
    error_decay_fraction: float = 0.85  # so is an error under this fraction of its peak
    # A response is due once the commanded rotation exceeds ratio × the error + margin.
    due_error_ratio: float = 2.0
    due_error_margin_deg: float = 5.0

    difference_interval_s: float = 0.15  # of the second differences in the gain test
    max_gain_error: float = 0.55  # of measured over predicted motion, from 1
    # The power of that error over that of the noise, in a static scene and in a dynamic one.
    min_static_snr: float = 0.7
    min_dynamic_snr: float = 1.5
    dynamic_scene_px: float = 30.0  # the second differences that a dynamic scene causes
    settling_margin_s: float = 0.15  # for frames that come later than the model predicts

    base_time_constant_s: float = 2.0  # of the high-pass filter in the test for base motion
    drift_margin_px: float = 3.0  # beyond the lost motion, for a change of offset to count
    base_history_s: float = 15.0  # the time constant of `moving_duration_s`
    base_motion_fraction: float = 0.25  # of the joints' moves: more than any error of a valid model
