"""`headctl doctor`: check each component of a rig."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from headctl.config.schema import Config
from headctl.config.tuning import apply_tuning
from headctl.control.diagnosis import diagnose_dead_joint
from headctl.control.limits import get_joint_limits_deg
from headctl.control.messages import Mode, Move
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code
from headctl.learning.summary import ModelSummary
from headctl.observation import compute_reference_scale
from headctl.runtime.factory import make_devices
from headctl.runtime.loop import Loop, Snapshot
from headctl.runtime.process import tune_process
from headctl.storage.overrides import RuntimeOverrides
from headctl.storage.rig_registry import claim_rig
from headctl.vision.cameras.frame_grabber import FrameGrabber
from headctl.vision.cameras.frame_validator import FrameValidator
from headctl.vision.detectors.registry import make_detector
from headctl.vision.types import Detector

MIN_FPS = 2.0
SAMPLING_WINDOW_S = 1.5
FRAME_TIMEOUT_S = 0.1
LINK_CHECK_DELAY_S = 0.3  # covers the servo link's first status check
POLL_INTERVAL_S = 0.05
LOW_TEXTURE_TIMEOUT_S = 6.0
IDENTIFICATION_TIMEOUT_S = 45.0
RETURN_MOVE_DURATION_S = 0.5
MAX_EXCURSION_DEG = 10.0  # from the initial pose, during the identification


class RigChecker:
    """Each check returns a description of its result, or raises OSError with a suggested fix.

    A check stores results that later ones read. `_run_checks` lists those prerequisites.
    """

    def __init__(self, config: Config, exit_stack: ExitStack) -> None:
        self._config = config
        self._exit_stack = exit_stack
        devices = make_devices(config)
        self._frame_grabber = FrameGrabber(devices.camera)
        self._servos = devices.servos
        self._detector: Detector = lambda image: []

    def check_camera(self) -> str:
        height_px, width_px = self._frame_grabber.start().image.shape[:2]
        self._exit_stack.callback(self._frame_grabber.close)
        self._reference_scale = compute_reference_scale(width_px, height_px)
        return f"{width_px}×{height_px}"

    def check_frame_rate(self) -> str:
        validator = FrameValidator()
        timestamps = []
        deadline_s = time.perf_counter() + SAMPLING_WINDOW_S
        while time.perf_counter() < deadline_s:
            if frame := self._frame_grabber.wait_for_frame(FRAME_TIMEOUT_S):
                validator.validate_frame(frame.image, frame.time_s)
                timestamps.append((frame.index, frame.time_s))
        if fault := validator.fault or self._frame_grabber.fault:
            raise OSError(fault)
        fps = _estimate_frame_rate(timestamps)
        if fps < MIN_FPS:
            raise OSError(
                f"{fps:.0f} fps is below the minimum of {MIN_FPS:g}: add light, set "
                "capture.exposure, or request a lower resolution or the MJPG pixel format"
            )
        return f"{fps:.0f} fps"

    def check_target(self) -> str:
        target_name = self._config.target_name
        self._detector = make_detector(target_name, self._config.models)
        deadline_s = time.perf_counter() + SAMPLING_WINDOW_S
        while time.perf_counter() < deadline_s:
            frame = self._frame_grabber.wait_for_frame(FRAME_TIMEOUT_S)
            if frame and self._detector(frame.image):
                return f"{target_name} detected"
        raise OSError(
            f"no {target_name} detected within {SAMPLING_WINDOW_S:g} s: hold one near the centre "
            "of the image, add light, or choose another --target"
        )

    def check_port(self) -> str:
        held_setpoint_deg = self._servos.start()
        self._exit_stack.callback(self._servos.close)
        settings = self._config.follow
        self._limits_deg = get_joint_limits_deg(self._servos.limits_deg, settings)
        self._pose_deg = np.clip(held_setpoint_deg or settings.home_deg or 0, *self._limits_deg)
        time.sleep(LINK_CHECK_DELAY_S)
        description = f"{self._config.servos_name} is open"
        if warning := getattr(self._servos, "warning", None):
            return f"{description}, but {warning}"
        return description

    def check_identification(self) -> str:
        """Identify a model as `headctl run` does, within `MAX_EXCURSION_DEG` and without saving."""
        self._exit_stack.close()  # the loop opens the devices again
        devices = make_devices(self._config)
        settings = self._make_restricted_settings()
        with Loop(devices.camera, self._detector, devices.servos, settings) as loop:
            snapshot = _wait_for_model(loop)
            if not (snapshot.camera_fault or snapshot.servo_fault or snapshot.failure):
                loop.post(Move(*self._pose_deg.tolist()))
                time.sleep(RETURN_MOVE_DURATION_S)
        if snapshot.head_model is None:
            raise OSError("; ".join((snapshot.report.reason, *snapshot.warnings)))
        self._head_model = snapshot.head_model
        self._model_summary = ModelSummary.from_model(snapshot.head_model, self._reference_scale)
        return "the image responds to the servos"

    def _make_restricted_settings(self) -> FollowSettings:
        """Return settings whose limits are within `MAX_EXCURSION_DEG` of the initial pose."""
        offsets_deg = np.array([[-MAX_EXCURSION_DEG], [MAX_EXCURSION_DEG]])
        limits_deg = (self._pose_deg + offsets_deg).clip(*self._limits_deg)
        pan_limits_deg, tilt_limits_deg = limits_deg.T.tolist()
        return self._config.follow.model_copy(
            update={
                "pan_limits_deg": pan_limits_deg,
                "tilt_limits_deg": tilt_limits_deg,
                "home_deg": self._pose_deg.tolist(),
            }
        )

    def check_servo(self, axis: int) -> str:
        if self._limits_deg[0, axis] == self._limits_deg[1, axis]:
            return "not installed"
        if axis == self._head_model.dead_joint:
            raise OSError(diagnose_dead_joint(axis, self._limits_deg).text)
        return f"{self._model_summary.px_per_deg[axis]:.1f} px of image motion per degree"

    def check_delay(self) -> str:
        return f"about {self._model_summary.delay_s * 1000:.0f} ms from a command to the image"


def _estimate_frame_rate(timestamps: list[tuple[int, float]]) -> float:
    """Return the rate in fps from pairs of (frame index, time_s), or 0 if there are too few."""
    steady_timestamps = timestamps[len(timestamps) // 3 :]  # a stream may begin with a burst
    if len(steady_timestamps) < 2:
        return 0.0
    first_index, first_time_s = steady_timestamps[0]
    last_index, last_time_s = steady_timestamps[-1]
    return (last_index - first_index) / (last_time_s - first_time_s)


def _wait_for_model(loop: Loop) -> Snapshot:
    """Return the first snapshot with a head model, or the latest one after a fault or timeout."""
    start_s = time.perf_counter()
    while True:
        snapshot = loop.snapshot
        if snapshot.head_model or snapshot.report.mode is Mode.FAULT:
            return snapshot
        is_low_texture = snapshot.report.reason_code is Code.LOW_TEXTURE
        timeout_s = LOW_TEXTURE_TIMEOUT_S if is_low_texture else IDENTIFICATION_TIMEOUT_S
        if time.perf_counter() - start_s > timeout_s:
            return snapshot
        time.sleep(POLL_INTERVAL_S)


def diagnose_rig(config: Config) -> bool:
    """Run each check whose prerequisites have passed. Return True if all checks passed."""
    tune_process()
    with apply_tuning(config.tuning), claim_rig(config, "`headctl doctor`"):
        return _run_checks(config)


def _run_checks(config: Config) -> bool:
    passed_names: set[str] = set()
    settings = RuntimeOverrides(config).config.follow  # includes limits that were set at run time
    with ExitStack() as exit_stack:
        checker = RigChecker(config.model_copy(update={"follow": settings}), exit_stack)
        checks: list[tuple[str, Callable[[], str], set[str]]] = [
            ("camera", checker.check_camera, set()),
            ("frame rate", checker.check_frame_rate, {"camera"}),
            ("target", checker.check_target, {"camera"}),
            ("port", checker.check_port, set()),
            ("learning", checker.check_identification, {"camera", "port"}),
            ("pan servo", partial(checker.check_servo, 0), {"learning"}),
            ("tilt servo", partial(checker.check_servo, 1), {"learning"}),
            ("delay", checker.check_delay, {"learning"}),
        ]
        for name, run_check, prerequisites in checks:
            if not prerequisites <= passed_names:
                print(f"skip  {name}")
                continue
            try:
                print(f"ok    {name}: {run_check()}", flush=True)
                passed_names.add(name)
            except OSError as error:
                print(f"FAIL  {name}: {error}", flush=True)
    return len(passed_names) == len(checks)
