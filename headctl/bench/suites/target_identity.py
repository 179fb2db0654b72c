"""Trials of target selection and identity, with the real detectors on public footage.

`data_directory` is described in `headctl.bench.harness.public_data`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from headctl.bench.harness.public_data import (
    BOTTLES_CLIP,
    ONE_FACE_CLIP,
    PEOPLE_CLIP,
    THREE_FACES_CLIP,
    load_detector,
    read_frames,
    read_sequence,
)
from headctl.bench.harness.rendered_vision import attach_rendered_vision
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig
from headctl.control.controller import Controller
from headctl.control.messages import Stop
from headctl.control.settings import FollowSettings
from headctl.observation import FramePrediction, Sighting
from headctl.runtime.process import tune_process
from headctl.types import Array, Pair
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.detectors.selection import SelectionTracker
from headctl.vision.pipeline import VisionPipeline
from headctl.vision.types import Detector, Image
from sim.head import SimFrame, SimHead, Target
from sim.motions import delay_motion, make_sway_motion, make_waypoint_motion
from sim.render import Renderer
from sim.scene import ball, make_image_sprite
from sim.specs import draw_head

PERSON_SIZE_DEG = 27.0
ON_TARGET_TOLERANCE_PX = 45.0
SPRITE_SIZE_PX = 216
SPRITE_FACE_SIZE_PX = 48
DIMMED_BRIGHTNESS = 0.6
CROSSING_COUNT = 10

Box = tuple[float, float, float, float]  # x, y, width and height
SpriteFunction = Callable[[float], Image]  # of the time in seconds


class FaceAnnotation(NamedTuple):
    clip_name: str
    frame_index: int
    centre_x_px: int
    centre_y_px: int
    size_px: int


# Model-labelled.
FACE_ANNOTATIONS = [
    FaceAnnotation(THREE_FACES_CLIP, 40, 78, 114, 56),
    FaceAnnotation(THREE_FACES_CLIP, 40, 226, 104, 66),
    FaceAnnotation(ONE_FACE_CLIP, 0, 313, 139, 62),
    FaceAnnotation(THREE_FACES_CLIP, 40, 376, 136, 56),
]


@dataclass(frozen=True)
class DepartureCase:
    clip_name: str
    fps: float
    frames: range
    box_px: Box  # in the first of `frames`
    absent_frames: range  # those in which the target is outside the image


DEPARTURE_CASES = {
    "a person": DepartureCase(
        clip_name=PEOPLE_CLIP,
        fps=10,
        frames=range(380, 740),
        box_px=(377, 3, 163, 366),
        absent_frames=range(447, 740),
    ),
    "another": DepartureCase(
        clip_name=PEOPLE_CLIP,
        fps=10,
        frames=range(120, 740),
        box_px=(395, 15, 130, 370),
        absent_frames=range(196, 740),
    ),
    "the middle bottle": DepartureCase(
        clip_name=BOTTLES_CLIP,
        fps=30,
        frames=range(470, 900),
        box_px=(285, 107, 62, 208),
        absent_frames=range(533, 660),
    ),
}


class StationaryHeadTracker:
    """Runs the vision pipeline and target selection on a stopped head, one image at a time."""

    def __init__(self, detector: Detector, fps: float = 30.0) -> None:
        self.pipeline = VisionPipeline(detector)
        self._controller = Controller(FollowSettings(), SERVO_LIMITS_DEG)
        self._controller.handle_request(0, Stop())
        self._fps = fps

    def track_target(self, frame_index: int, image: Image) -> Sighting | None:
        time_s = frame_index / self._fps
        frame = Frame(image, time_s, frame_index)
        self._controller.step(time_s, self.pipeline.process_frame(frame, FramePrediction()))
        report = self._controller.get_report()
        self.pipeline.run_deferred_work(report.detections, report.target_id)
        return report.target


def track_in_images(
    data_directory: Path, target: str, images: Sequence[Image], box_px: Box, fps: float = 30.0
) -> list[Sighting | None]:
    """Return the target in each image. `box_px` initialises the `select` target."""
    detector = load_detector(data_directory, target)
    if isinstance(detector, SelectionTracker):
        height, width = images[0].shape[:2]
        detector.select_box(images[0], tuple(np.divide(box_px, (width, height, width, height))))
    tracker = StationaryHeadTracker(detector, fps)
    return [tracker.track_target(index, image) for index, image in enumerate(images)]


def score_sequence(data_directory: Path, target: str, sequence_name: str) -> tuple[float, float]:
    """Return the fractions of frames with the target inside the labelled box, and outside it.

    A frame with no target counts towards neither.
    """
    images, boxes_px = read_sequence(data_directory, sequence_name)
    detections = track_in_images(data_directory, target, images, tuple(boxes_px[0]))
    points_px = np.full((len(detections), 2), np.nan)
    for index, detection in enumerate(detections):
        if detection:
            points_px[index] = detection.x_px, detection.y_px
    corners_px, sizes_px = np.hsplit(boxes_px, 2)
    relative_offsets = (abs(points_px - corners_px - sizes_px / 2) / sizes_px).max(axis=1)
    return float(np.mean(relative_offsets <= 0.5)), float(np.mean(relative_offsets > 0.5))


def measure_reacquisition_after_absence(data_directory: Path, case_name: str) -> tuple[float, bool]:
    """Return for how many seconds an absent selection is reported, and if it is reacquired."""
    case = DEPARTURE_CASES[case_name]
    images = read_frames(data_directory, case.clip_name, len(case.frames), case.frames.start)
    detections = track_in_images(data_directory, "select", images, case.box_px, case.fps)
    false_positive_count = sum(
        detection is not None and frame_index in case.absent_frames
        for frame_index, detection in enumerate(detections, case.frames.start)
    )
    left_px, _, width_px, _ = case.box_px
    last = detections[-1]
    is_reacquired = last is not None and abs(last.x_px - left_px - width_px / 2) < width_px / 2
    return false_positive_count / case.fps, is_reacquired


@cache
def make_person_sprite(
    data_directory: Path, person_index: int, turn_fraction: float = 0.0
) -> Image:
    """Return a head and chest, centred on the face. Hair covers `turn_fraction` of the head."""
    face = FACE_ANNOTATIONS[person_index % len(FACE_ANNOTATIONS)]
    shape = SPRITE_SIZE_PX, SPRITE_SIZE_PX
    centre_px = SPRITE_SIZE_PX // 2
    scale = SPRITE_FACE_SIZE_PX / face.size_px
    shift_x_px = centre_px - face.centre_x_px * SPRITE_FACE_SIZE_PX / face.size_px
    shift_y_px = centre_px - face.centre_y_px * SPRITE_FACE_SIZE_PX / face.size_px
    warp = np.array([[scale, 0, shift_x_px], [0, scale, shift_y_px]])
    (source_image,) = read_frames(data_directory, face.clip_name, 1, face.frame_index)
    image = np.asarray(cv2.warpAffine(source_image, warp, shape), np.uint8)

    head_mask = np.zeros(shape, np.uint8)
    cv2.ellipse(head_mask, (centre_px, 104), (26, 38), 0, 0, 360, 255, cv2.FILLED)
    hair_texture = cv2.resize(image[70:80, 98:118], shape)
    is_covered = (head_mask > 0) & (np.arange(SPRITE_SIZE_PX) < 82 + 53 * turn_fraction)
    image[is_covered] = hair_texture[is_covered] // 2

    is_opaque = cv2.dilate(head_mask, np.ones((9, 9))) > 0
    is_opaque[135:, 92:124] = True  # the neck
    is_opaque[150:, 62:154] = True  # the chest
    sprite = make_image_sprite(image)
    sprite[~is_opaque] = 0
    return sprite


def _make_person_sprite_function(data_directory: Path, person_index: int) -> SpriteFunction:
    return lambda time_s: make_person_sprite(data_directory, person_index)


@dataclass(frozen=True)
class Scenario:
    """From `scoring_start_s`, the head should track the target at `expected_target_index`."""

    target: str  # the value of --target
    targets_with_sprites: list[tuple[Target, SpriteFunction]]  # later ones occlude earlier ones
    scoring_start_s: float
    end_s: float
    expected_target_index: int = 0
    dimming_time_s: float = math.inf  # when the brightness falls to DIMMED_BRIGHTNESS


ScenarioFactory = Callable[[Path, int], Scenario]  # takes the data directory and a seed


def _make_passing_scenario(
    target: str,
    seed: int,
    sizes_deg: Pair,
    sprite_functions: tuple[SpriteFunction, SpriteFunction],
) -> Scenario:
    """Return a stationary target, and a second one that appears at 8 s and should be selected."""
    side = -1 if seed % 2 else 1
    motion = make_waypoint_motion(
        (7, side * 45, 0), (8, side * 21, 0), (10, side * 12, -2), (14, -side * 15, 0)
    )
    targets = (
        Target(lambda time_s: (0, 6), sizes_deg[0]),
        Target(motion, sizes_deg[1], lambda time_s: time_s < 8),
    )
    return Scenario(
        target=target,
        targets_with_sprites=list(zip(targets, sprite_functions, strict=True)),
        scoring_start_s=8,
        end_s=14,
        expected_target_index=1,
    )


def make_portrait_scenario(data_directory: Path, seed: int) -> Scenario:
    """Return a scenario in which a person walks past a larger portrait."""
    sprite_functions = (
        _make_person_sprite_function(data_directory, seed + 1),
        _make_person_sprite_function(data_directory, seed),
    )
    sizes_deg = PERSON_SIZE_DEG, 0.8 * PERSON_SIZE_DEG
    return _make_passing_scenario("face", seed, sizes_deg, sprite_functions)


def make_discs_scenario(data_directory: Path, seed: int) -> Scenario:
    """Return a scenario in which a small disc moves past a large, stationary one."""
    sprite = ball()

    def get_sprite(time_s: float) -> Image:
        return sprite

    return _make_passing_scenario("color:red", seed, (8, 3), (get_sprite, get_sprite))


def make_occlusion_scenario(data_directory: Path, seed: int) -> Scenario:
    """Return a scenario in which a face is hidden for 6 s, beside a photo of another face."""
    face = Target(lambda time_s: (6, 2), PERSON_SIZE_DEG, lambda time_s: 7 < time_s < 13)
    photo = Target(lambda time_s: (-9, 4), 0.7 * PERSON_SIZE_DEG)
    return Scenario(
        target="face",
        targets_with_sprites=[
            (face, _make_person_sprite_function(data_directory, seed)),
            (photo, _make_person_sprite_function(data_directory, seed + 2)),
        ],
        scoring_start_s=13,
        end_s=16,
        dimming_time_s=10 if seed % 2 else math.inf,
    )


def make_head_turn_scenario(data_directory: Path, seed: int) -> Scenario:
    """Return a scenario in which a moving face turns away for 3 s."""

    def get_sprite(time_s: float) -> Image:
        turn_fraction = np.clip(min(time_s - 7, 10.8 - time_s) / 0.4, 0, 1)
        return make_person_sprite(data_directory, seed, round(turn_fraction, 1))  # for the cache

    motion = make_waypoint_motion((6, 5, 3), (9, -10, 0), (12, 8, 2))
    return Scenario(
        target="face",
        targets_with_sprites=[(Target(motion, PERSON_SIZE_DEG), get_sprite)],
        scoring_start_s=7,
        end_s=13,
    )


def make_crossing_scenario(data_directory: Path, seed: int) -> Scenario:
    """Return a scenario in which three people take turns to cross in front of a presenter."""
    rng = np.random.default_rng(seed)
    sway = delay_motion(make_sway_motion(seed), 4)
    presenter = Target(lambda time_s: tuple(0.4 * np.array(sway(0.6 * time_s))), PERSON_SIZE_DEG)
    targets_with_sprites = [(presenter, _make_person_sprite_function(data_directory, seed))]
    for index in range(CROSSING_COUNT):
        target = _draw_crossing_target(presenter, 12 + 5 * index, rng)
        get_sprite = _make_person_sprite_function(data_directory, seed + 1 + index % 3)
        targets_with_sprites.append((target, get_sprite))
    return Scenario(
        target="face", targets_with_sprites=targets_with_sprites, scoring_start_s=9, end_s=62
    )


def _draw_crossing_target(
    presenter: Target, crossing_time_s: float, rng: np.random.Generator
) -> Target:
    half_duration_s = rng.uniform(1.5, 3.5)
    start_azimuth_deg = rng.choice((-45, 45))
    elevation_deg = presenter.motion(crossing_time_s)[1] + rng.uniform(-2, 2)
    motion = make_waypoint_motion(
        (crossing_time_s - half_duration_s, start_azimuth_deg, elevation_deg),
        (crossing_time_s + half_duration_s, -start_azimuth_deg, elevation_deg),
    )
    size_deg = PERSON_SIZE_DEG * rng.uniform(0.9, 1.3)
    return Target(motion, size_deg, lambda time_s: abs(time_s - crossing_time_s) > half_duration_s)


class ScenarioRenderer(Renderer):
    """Renders a scenario on a hobby head. It adds no detector noise: the real one has its own."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        spec = replace(
            draw_head("hobby", seed), detector_noise_px=0.0, detector_miss_probability=0.0
        )
        self.head = SimHead(spec, [target for target, _ in scenario.targets_with_sprites], seed)
        self._scenario = scenario
        super().__init__(self.head, [], seed)

    def __call__(self, frame: SimFrame, /) -> Image:
        self.sprites = [
            get_sprite(frame.time_s) for _, get_sprite in self._scenario.targets_with_sprites
        ]
        image = super().__call__(frame)
        if frame.time_s > self._scenario.dimming_time_s:
            return np.asarray(cv2.convertScaleAbs(image, alpha=DIMMED_BRIGHTNESS))
        return image


def run_simulated_scenario(
    data_directory: Path, make_scenario: ScenarioFactory, seed: int
) -> Array:
    """Return the off-target intervals: rows (start, end), in seconds from `scoring_start_s`."""
    tune_process()
    scenario = make_scenario(data_directory, seed)
    renderer = ScenarioRenderer(scenario, seed)
    rig = Rig(renderer.head, Controller(FollowSettings(), SERVO_LIMITS_DEG, seed=seed), seed)
    rig.scored_target_index = scenario.expected_target_index
    attach_rendered_vision(rig, load_detector(data_directory, scenario.target), renderer)
    rig.run_until(scenario.end_s)
    return rig.find_off_target_intervals_s(ON_TARGET_TOLERANCE_PX, scenario.scoring_start_s)
