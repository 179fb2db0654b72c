"""The virtual head, which pans a viewport over real video, in simulated time."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from headctl.bench.harness.metrics import POSE_COLUMNS
from headctl.bench.harness.rendered_vision import attach_rendered_vision
from headctl.bench.harness.rig import Rig
from headctl.config.schema import SimSettings
from headctl.control.controller import Controller
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.diagnostics import MODEL_ALARM_CODES
from headctl.observation import Observation, compute_reference_scale
from headctl.types import Array, Pair
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.types import Detector, Image
from sim.head import SimFrame, SimHead, Target
from sim.live import VIEWPORT_FOV_DEG, Viewport, draw_virtual_head
from sim.motions import make_handheld_motion

ON_TARGET_TOLERANCE_PX = 40.0  # 5% of the viewport's diagonal
VIEWPORT_ZOOM = SimSettings().zoom
MAX_SWITCH_GAP_S = 1.0  # a target that appears after a longer gap is not counted as a switch


@dataclass(frozen=True)
class FootageResult:
    tracking_start_s: float
    model_alarm_count: int  # raised while it had a model
    in_view_fraction: float  # of the frames since `tracking_start_s`
    on_target_fraction: float  # of the frames in view
    target_switch_count: int  # jumps of the reported target by more than its size
    rows: Array  # time, pan, tilt, and the target's x and y in the clip (NaN if not detected)


def apply_camera_shake(image: Image, rotation_deg: Pair) -> Image:
    """Warp `image` as if its camera had panned and tilted by `rotation_deg`, with a small roll."""
    size_px = image.shape[1::-1]
    warp = cv2.getRotationMatrix2D((size_px[0] / 2, size_px[1] / 2), rotation_deg[0] / 4, 1.0)
    warp[:, 2] += np.multiply(rotation_deg, max(size_px) / VIEWPORT_ZOOM / VIEWPORT_FOV_DEG)
    return np.asarray(cv2.warpAffine(image, warp, size_px, borderMode=cv2.BORDER_REFLECT))


def make_footage_rig(
    clip_path: Path, detector: Detector, seed: int = 0, has_camera_shake: bool = False
) -> tuple[Rig[Controller], Image]:
    """Return a rig, and the clip's first image. `clip_path` is a video or a directory of images."""
    clip = ClipCamera(str(clip_path))
    clip.open()
    first_image = next(clip.frames)
    viewport = Viewport(VIEWPORT_ZOOM, seed)
    height, width = viewport(first_image, (0, 0)).shape[:2]
    spec = draw_virtual_head(seed)
    spec = replace(spec, fps=clip.fps, optics=replace(spec.optics, width=width, height=height))
    controller = Controller(FollowSettings(), viewport.compute_limits_deg(first_image), seed=seed)
    rig = Rig(SimHead(spec, [Target(lambda time_s: (0, 0))], seed), controller, seed)
    shake_motion = make_handheld_motion(seed)

    def render_frame(frame: SimFrame) -> Image:
        image = next(clip.frames)
        if has_camera_shake:
            image = apply_camera_shake(image, shake_motion(frame.time_s))
        return viewport(image, frame.pose_deg)

    attach_rendered_vision(rig, detector, render_frame)
    return rig, first_image


class _FootageEvaluator:
    """Accumulates a `FootageResult`. Footage has no ground truth, so it uses reported targets."""

    def __init__(self, rig: Rig[Controller], first_image: Image) -> None:
        self._rig = rig
        self._first_image = first_image
        self._viewport = Viewport(VIEWPORT_ZOOM)
        self._rows: list[tuple[float, ...]] = []
        self._errors_px: list[float] = []  # NaN for a frame with no target
        self._tracking_start_s = math.inf
        self._is_alarm_active = False
        self._alarm_count = 0
        self._switch_count = 0
        self._last_detection_time_s = -math.inf
        self._last_position_px: Array = np.zeros(2)

    def update(self, observation: Observation) -> None:
        rig = self._rig
        report = rig.controller.get_report()
        pan_deg, tilt_deg = rig.ground_truth[-1][POSE_COLUMNS]
        origin_px = self._viewport.compute_origin_px(self._first_image, (pan_deg, tilt_deg))
        position_px: Array = np.full(2, math.nan)
        if report.target:
            position_px = np.add(origin_px, (report.target.x_px, report.target.y_px))
            self._update_switch_count(position_px, report.target.size_px)
        if report.mode is Mode.TRACKING:
            self._tracking_start_s = min(self._tracking_start_s, rig.now_s)
        if self._tracking_start_s < math.inf:
            self._errors_px.append(self._compute_error_px(observation, origin_px, position_px))
        is_alarm_active = (
            report.reason_code in MODEL_ALARM_CODES and rig.controller.head_model is not None
        )
        if is_alarm_active and not self._is_alarm_active:
            self._alarm_count += 1
        self._is_alarm_active = is_alarm_active
        self._rows.append((rig.now_s, pan_deg, tilt_deg, *position_px))

    def _update_switch_count(self, position_px: Array, size_px: float) -> None:
        is_recent = self._rig.now_s - self._last_detection_time_s < MAX_SWITCH_GAP_S
        if is_recent and math.dist(position_px, self._last_position_px) > size_px:
            self._switch_count += 1
        self._last_detection_time_s = self._rig.now_s
        self._last_position_px = position_px

    def _compute_error_px(
        self, observation: Observation, origin_px: Array, position_px: Array
    ) -> float:
        """Return the distance from the viewport's centre to the nearest reachable one.

        The viewport cannot centre a target that is near the edge of the clip.
        """
        half_size_px = np.array([observation.width, observation.height]) / 2
        reachable_px = position_px.clip(half_size_px, self._first_image.shape[1::-1] - half_size_px)
        scale = compute_reference_scale(observation.width, observation.height)
        return math.dist(origin_px + half_size_px, reachable_px) * scale

    def compute_result(self) -> FootageResult:
        in_view_count = int(np.isfinite(self._errors_px).sum())
        on_target_count = int(np.less(self._errors_px, ON_TARGET_TOLERANCE_PX).sum())
        return FootageResult(
            tracking_start_s=self._tracking_start_s,
            model_alarm_count=self._alarm_count,
            in_view_fraction=in_view_count / max(len(self._errors_px), 1),
            on_target_fraction=on_target_count / max(in_view_count, 1),
            target_switch_count=self._switch_count,
            rows=np.array(self._rows),
        )


def run_footage_trial(
    clip_path: Path,
    detector: Detector,
    duration_s: float,
    seed: int = 0,
    has_camera_shake: bool = False,
) -> FootageResult:
    rig, first_image = make_footage_rig(clip_path, detector, seed, has_camera_shake)
    evaluator = _FootageEvaluator(rig, first_image)
    while rig.now_s < duration_s:
        if observation := rig.step():
            evaluator.update(observation)
    return evaluator.compute_result()
