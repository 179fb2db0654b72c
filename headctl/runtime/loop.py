"""The control loop, which connects the camera, the controller and the actuators.

Only the loop's thread calls the controller. Capture, image processing, model fitting and saving
run in other threads, so that none of them can block a stop. Image processing that is known to be
quick runs in the loop's thread, which saves four hand-offs in each frame.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from headctl.control.controller import MAX_STEP_INTERVAL_S, Controller
from headctl.control.messages import (
    Action,
    DeviceFault,
    FitResult,
    Mode,
    Pick,
    Report,
    Request,
    Stop,
)
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code, wrap_messages
from headctl.error_counter import ErrorCounter
from headctl.errors import Refused
from headctl.learning.model import HeadModel
from headctl.observation import Observation
from headctl.recording.recorder import Recorder
from headctl.runtime.actuator_io import Motors, SetpointSender, VelocitySender
from headctl.runtime.actuator_io import Servos as Servos
from headctl.runtime.component_checks import check_components, check_limits
from headctl.runtime.request_queue import RequestQueue
from headctl.storage.autosave import ModelAutosaver
from headctl.storage.model_store import Store
from headctl.types import Pair
from headctl.vision.cameras.frame_grabber import Frame, FrameGrabber
from headctl.vision.pipeline import VisionPipeline
from headctl.vision.types import Camera, Detector
from headctl.vision.worker import VisionWorker

# A neural network's first inference is slow. After this timeout, the loop starts in `fault` mode.
WARM_UP_TIMEOUT_S = 10.0
THREAD_JOIN_TIMEOUT_S = 0.5

ResultT = TypeVar("ResultT")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retarget:
    """A request to replace the detector, and to select a target again."""

    detector: Detector


@dataclass(frozen=True)
class Snapshot:
    """The loop's state after one control step. Any thread may read it."""

    report: Report
    frame: Frame
    fps: float
    settings: FollowSettings
    limits_deg: tuple[Pair, Pair]
    head_model: HeadModel | None  # the latest valid model
    camera_fault: str | None
    servo_fault: str | None
    warnings: tuple[str, ...]
    warning_codes: tuple[Code, ...]  # one for each warning
    failure: str | None = None  # an internal error, which stops the head until a restart
    is_detector_blocked: bool = False


class Loop:
    """A context manager that runs the control loop. Other threads use `post` and `snapshot`."""

    snapshot: Snapshot

    def __init__(
        self,
        camera: Camera,
        detector: Detector,
        servos: Servos | Motors,
        settings: FollowSettings | None = None,
        store: Store | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        check_components(camera, detector, servos, store)
        self._frame_grabber = FrameGrabber(camera)
        self._vision_pipeline = VisionPipeline(detector)
        self._servos = servos
        self._sender = (
            VelocitySender(servos) if isinstance(servos, Motors) else SetpointSender(servos)
        )
        self._vision_errors = ErrorCounter("the vision pipeline")
        self._fit_errors = ErrorCounter("the model fit")
        self._settings = FollowSettings.model_validate(settings or {})
        self._autosaver = ModelAutosaver(store)
        self._recorder = recorder or Recorder(None)
        self._request_queue: RequestQueue[Request | Retarget, Snapshot] = RequestQueue()
        self._fit_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="fit")
        self._pending_fit: tuple[int, Future[FitResult]] | None = None  # (job id, its future)
        self._device_fault: str | None = None
        self._thread_exception: BaseException | None = None
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="loop", daemon=True)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self._autosaver.close)
            stack.callback(self._fit_executor.shutdown, wait=False)
            self._install_thread_excepthook(stack)
            first_frame = self._start_vision(stack)
            start_deg = self._sender.start()
            stack.callback(self._servos.close)
            stack.callback(self._recorder.close)
            check_limits(self._servos)
            self._controller = self._create_controller(start_deg)
            # A Stop that was posted before start-up must take effect before the first step.
            self._request_queue.process_requests(partial(self._handle_request, time.perf_counter()))
            self._publish_snapshot(first_frame)
            self._thread.start()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._close_event.set()
        self._thread.join(THREAD_JOIN_TIMEOUT_S)
        self._request_queue.close()
        self._exit_stack.close()

    @property
    def detector(self) -> Detector:
        return self._vision_pipeline.detector

    @property
    def is_ptz(self) -> bool:
        return isinstance(self._sender, VelocitySender)

    def post(self, request: Request | Retarget) -> Future[Snapshot]:
        """Queue `request`, and return a future of the first snapshot after it takes effect.

        If the request is rejected, the future raises Refused or ValueError.
        """
        if not isinstance(request, Request | Retarget):
            raise TypeError(f"{request!r} is not a request, such as Stop()")
        return self._request_queue.submit_request(request)

    def _start_vision(self, stack: ExitStack) -> Frame:
        """Start the camera and the vision worker, warm up the detector, and return a frame."""
        stack.callback(self._frame_grabber.close)
        frame = self._frame_grabber.start()
        self._vision_worker = VisionWorker()
        # The attribute is read on exit, since `_replace_detector` may replace the worker.
        stack.callback(lambda: self._vision_worker.close(timeout_s=THREAD_JOIN_TIMEOUT_S))
        warm_up_job = self._vision_worker.submit_job(
            partial(self._vision_pipeline.warm_up_detector, frame.image)
        )
        warm_up_job.wait_until_done(WARM_UP_TIMEOUT_S)
        return frame

    def _create_controller(self, start_deg: Pair | None) -> Controller:
        """Write the recording's header, and start from the models as recorded, as a replay does."""
        limits_deg = self._servos.limits_deg
        step_counts = self._servos.steps if isinstance(self._servos, Motors) else None
        head_model, archived_models = self._recorder.record_header(
            self._settings,
            limits_deg,
            start_deg,
            self._autosaver.head_model,
            self._autosaver.archived_models,
            step_counts,
        )
        return Controller(
            self._settings, limits_deg, start_deg, head_model, archived_models, step_counts
        )

    def _run_iteration(self) -> None:
        latest_frame = self._frame_grabber.wait_for_frame(MAX_STEP_INTERVAL_S)
        if self._vision_worker.is_busy:  # a call that timed out is still running
            self._step_controller(latest_frame, None)
            return
        observation = self._process_frame(latest_frame)
        self._step_controller(latest_frame, observation)
        if not (self._vision_errors.last_error or self._vision_worker.is_busy):
            self._run_deferred_vision_work()

    def _process_frame(self, latest_frame: Frame | None) -> Observation | None:
        """Return the frame's observation, or None if processing is skipped, fails or times out."""
        frame = self._vision_pipeline.select_frame(latest_frame)
        if not frame:
            return None
        prediction = self._controller.predict_frame(frame.index, frame.time_s)
        get_result = self._call_vision(
            partial(self._vision_pipeline.process_frame, frame, prediction)
        )
        if get_result:
            with self._vision_errors.suppress_errors():
                return get_result()
        return None

    def _run_deferred_vision_work(self) -> None:
        report = self.snapshot.report
        get_result = self._call_vision(
            partial(self._vision_pipeline.run_deferred_work, report.detections, report.target_id)
        )
        if get_result:
            get_result()
        self._frame_grabber.reduction = self._vision_pipeline.reduction

    def _call_vision(self, function: Callable[[], ResultT]) -> Callable[[], ResultT] | None:
        """Return a function that returns the result of `function`, or raises its exception.

        If the detector can block, run `function` in the vision worker, and process requests until
        it returns. Return None if it times out, the worker is replaced, or the loop is closing.
        """
        if not self._vision_pipeline.can_block:
            return function
        worker = self._vision_worker
        job = worker.submit_job(function)
        while not job.wait_until_done(MAX_STEP_INTERVAL_S):
            if self._request_queue.has_requests:
                self._step_controller(None, None)
            if worker.fault or worker is not self._vision_worker or self._close_event.is_set():
                return None
        return job.get_result

    def _step_controller(self, latest_frame: Frame | None, observation: Observation | None) -> None:
        """Apply events and requests, run one control step, send its action, and publish it."""
        now_s = time.perf_counter()
        self._dispatch_events(now_s)
        self._request_queue.process_requests(partial(self._handle_request, now_s))
        if observation:
            observation = self._vision_pipeline.drop_stale_detections(observation)
        action = self._controller.compute_command(now_s, observation)
        is_stopped = (
            self._controller.is_stopped
            or self._close_event.is_set()
            or bool(self._thread_exception)
        )
        self._sender.send_action(action, is_stopped)
        time.sleep(0)  # release the GIL, so that the driver's thread writes before the work below
        if fit_job := self._controller.create_fit_job():
            self._pending_fit = fit_job.job_id, self._fit_executor.submit(fit_job.run)
        self._autosaver.update_model(now_s, self._controller.head_model)
        self._publish_snapshot(latest_frame or self.snapshot.frame)
        self._recorder.record_step(
            now_s,
            observation,
            action.setpoint_deg,
            self.snapshot.report,
            self._autosaver.head_model,
        )
        self._request_queue.resolve_pending_requests(self.snapshot)

    def _dispatch_events(self, now_s: float) -> None:
        """Pass a finished fit, actuator feedback and a change of fault to the controller."""
        self._dispatch_fit_result(now_s)
        # Read the fault before the feedback. A servo fault clears only after the servos report
        # their restart, so in this order the controller gets the restart first.
        device_fault = self._get_device_fault()
        if feedback := self._sender.poll_feedback():
            self._handle_request(now_s, feedback)
        if device_fault.reason != self._device_fault:
            self._device_fault = device_fault.reason
            self._handle_request(now_s, device_fault)

    def _dispatch_fit_result(self, now_s: float) -> None:
        if self._pending_fit is None:
            return
        job_id, future = self._pending_fit
        if not future.done():
            return
        fit_result = FitResult(job_id, None)  # sent if the fit raised an exception
        with self._fit_errors.suppress_errors():
            fit_result = future.result()
        self._handle_request(now_s, fit_result)
        self._pending_fit = None

    def _get_device_fault(self) -> DeviceFault:
        """Return the first fault of the servos, camera and detector; its reason is None if none."""
        servo_fault = self._sender.fault
        camera_fault = self._frame_grabber.fault or self._vision_pipeline.frame_fault
        detector_fault = self._vision_worker.fault or self._vision_pipeline.fault
        faults = wrap_messages(
            {
                Code.SERVO_FAULT: servo_fault,
                Code.CAMERA_FAULT: camera_fault,
                Code.DETECTOR_FAULT: detector_fault,
            }
        )
        if not faults:
            return DeviceFault(None)
        return DeviceFault(faults[0].text, is_camera_fault=bool(camera_fault), code=faults[0].code)

    def _handle_request(self, now_s: float, request: Request | Retarget) -> None:
        if isinstance(request, Retarget):
            self._replace_detector(request.detector)
            request = Pick()
        elif isinstance(request, Pick) and request.near:
            self._vision_pipeline.set_search_point(request.near)
        with self._recorder.record_request(request) as recorded_request:
            self._controller.handle_request(now_s, recorded_request)

    def _replace_detector(self, detector: Detector) -> None:
        """Install `detector`. Abandon a busy worker and its pipeline: its call may never return."""
        if self._vision_worker.is_busy:
            self._vision_worker.close()
            self._vision_worker = VisionWorker()
            self._vision_pipeline = VisionPipeline(detector)
        else:
            self._vision_pipeline.set_detector(detector)

    def _publish_snapshot(self, frame: Frame) -> None:
        controller = self._controller
        warnings = wrap_messages(
            {
                Code.SERVO_WARNING: getattr(self._servos, "warning", None),
                Code.DETECTOR_WARNING: self._vision_pipeline.warning,
                Code.MODEL_NOT_SAVED: self._autosaver.warning,
                Code.RECORDING_ENDED: self._recorder.warning,
            }
        )
        joint_limits_deg = controller.actuator.limiter.limits_deg.T.tolist()
        pan_limits_deg, tilt_limits_deg = map(tuple, joint_limits_deg)
        report = controller.get_report()
        self.snapshot = Snapshot(
            report=report,
            frame=frame,
            fps=1 / controller.estimator.clock.period_s,
            settings=controller.settings,
            limits_deg=(pan_limits_deg, tilt_limits_deg),
            head_model=self._autosaver.head_model,
            camera_fault=self._frame_grabber.fault or self._vision_pipeline.fault,
            servo_fault=self._sender.fault,
            warnings=(*(warning.text for warning in warnings), *report.warnings),
            warning_codes=(*(warning.code for warning in warnings), *report.warning_codes),
            is_detector_blocked=self._vision_worker.fault is not None,
        )

    def _install_thread_excepthook(self, stack: ExitStack) -> None:
        """Stop the head on an uncaught exception in any thread whose name starts with `headctl`."""
        previous_hook = threading.excepthook

        def handle_thread_exception(arguments: threading.ExceptHookArgs) -> None:
            if arguments.thread and arguments.thread.name.startswith("headctl"):
                self._thread_exception = arguments.exc_value
            else:
                previous_hook(arguments)

        threading.excepthook = handle_thread_exception
        stack.callback(setattr, threading, "excepthook", previous_hook)

    def _run_loop(self) -> None:
        try:
            while not self._close_event.is_set():
                self._run_iteration()
                if self._thread_exception:
                    raise self._thread_exception
                if fault := self._vision_errors.fault or self._fit_errors.fault:
                    raise RuntimeError(fault)
        except BaseException as error:
            log.exception("An internal error has stopped the head.")
            self._hold_failed_state(f"stopped by an error, and needs a restart: {error!r}")

    def _hold_failed_state(self, failure: str) -> None:
        """Publish `failure`, stop the actuators, and refuse all but Stop until the loop closes."""
        report = replace(
            self.snapshot.report, mode=Mode.FAULT, reason=failure, reason_code=Code.INTERNAL_ERROR
        )
        self.snapshot = replace(self.snapshot, report=report, failure=failure)
        self._sender.send_action(Action(None), is_stopped=True)
        self._sender.poll_feedback()  # calls the driver's `hold`

        def reject_request(request: Request | Retarget) -> None:
            if not isinstance(request, Stop):
                raise Refused(failure)

        while not self._close_event.wait(MAX_STEP_INTERVAL_S):
            self._request_queue.process_requests(reject_request)
            self._request_queue.resolve_pending_requests(self.snapshot)
