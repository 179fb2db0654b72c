"""Vision benchmarks. Usage: python -m benchmarks.vision DATA [cost] [footage] [pictures]

DATA holds models/, footage/ and sequences/, as docs/benchmarks.md describes.
"""

import sys
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from benchmarks.sprites import make_sprite
from headctl.bench.harness.metrics import OFFSET_COLUMNS
from headctl.bench.harness.public_data import (
    FACE_SELECTION_BOX,
    ONE_FACE_CLIP,
    load_detector,
    read_frames,
)
from headctl.bench.harness.rendered_vision import attach_sprite_target
from headctl.bench.harness.rig import make_rig
from headctl.bench.harness.runner import compute_geometric_mean, run_in_parallel
from headctl.bench.suites.footage import run_footage_trial
from headctl.bench.suites.scenarios import ON_TARGET_TOLERANCE_PX
from headctl.observation import FramePrediction
from headctl.runtime.process import tune_process
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.detectors.models import YUNET
from headctl.vision.pipeline import VisionPipeline
from sim import scene
from sim.motions import MOTIONS, delay_motion
from sim.specs import draw_head

# Each clip's path within DATA, and its target.
CLIPS = [
    ("footage/walk.mkv", "face"),
    ("footage/head-pose-face-detection-female.gif", "face"),
    ("footage/face-demographics-walking.gif", "face"),
    ("footage/face-demographics-walking-and-pause.gif", "face"),
    ("footage/one-by-one-person-detection.mp4", "person"),
    ("footage/bottle-detection.mp4", "object:bottle"),
    ("sequences/Freeman1", "face"),
    ("sequences/DragonBaby", "face"),
    ("sequences/Girl", "face"),
]
CLIP_SEEDS = range(2)
CLIP_DURATION_S = 25
FPS = 30
TIMED_FRAME_COUNT = 120
SPRITE_SEEDS = range(4)
SPRITE_REST_S = 11
SPRITE_SCORING_START_S = 16
SPRITE_DURATION_S = 30


def make_test_image(source_image, height_px):
    """Add a ball and a marker to a 640×480 image, and resize it. Above 480p, pad it to 16:9."""
    image = source_image.copy()
    cv2.circle(image, (80, 400), 22, (255, 40, 0), cv2.FILLED)
    marker = scene.make_marker_sprite()[..., :3]
    image[360:440, 520:600] = cv2.resize(marker, (80, 80), interpolation=cv2.INTER_AREA)
    image = cv2.resize(image, (height_px * 4 // 3, height_px))
    padding_px = 0 if height_px == 480 else (height_px * 16 // 9 - image.shape[1]) // 2
    return cv2.copyMakeBorder(
        image, 0, 0, padding_px, padding_px, cv2.BORDER_CONSTANT, value=(128, 128, 128)
    )


def time_frames(label, images, detect_target):
    """Return, as text, the mean time of `detect_target(index, image)` and its detection count."""
    start_s = time.perf_counter()
    detection_count = sum(detect_target(index, image) for index, image in enumerate(images))
    mean_ms = 1000 * (time.perf_counter() - start_s) / len(images)
    return f"{label} {mean_ms:.1f} ms ({detection_count})"


def time_pipeline(data_directory, target, images):
    detector = load_detector(data_directory, target)
    if target == "select":
        detector.select_box(images[0], FACE_SELECTION_BOX)
    pipeline = VisionPipeline(detector)
    pipeline.warm_up_detector(images[0])

    def detect_target(index, image):
        observation = pipeline.process_frame(Frame(image, index / FPS, index), FramePrediction())
        if not (observation and observation.detections):
            pipeline.run_deferred_work({}, None)
            return False
        largest = max(observation.detections, key=lambda detection: detection.size_px)
        pipeline.run_deferred_work({1: largest}, 1)
        return True

    return time_frames(target, images, detect_target)


def time_full_frame_yunet(data_directory, images):
    model_path = YUNET.resolve_path(data_directory / "models")
    network = cv2.FaceDetectorYN.create(str(model_path), "", images[0].shape[1::-1], 0.6)
    network.detect(images[0])  # the first call is slow

    def detect_target(index, image):
        _, faces = network.detect(image)
        return faces is not None

    return time_frames("whole-frame YuNet", images, detect_target)


def benchmark_frame_time(data_directory):
    """Measure the mean time per frame while tracking, including the deferred work."""
    source_images = read_frames(data_directory, ONE_FACE_CLIP, TIMED_FRAME_COUNT)
    for height_px in (480, 720, 1080):
        images = [make_test_image(image, height_px) for image in source_images]
        cells = [
            time_pipeline(data_directory, target, images)
            for target in ("color:blue", "aruco", "face", "person", "select")
        ]
        cells.append(time_full_frame_yunet(data_directory, images))
        print(f"{height_px}p (frames with a detection, of {len(images)}):", ", ".join(cells))


def run_clip_trial(data_directory, clip_path, target, seed, has_camera_shake):
    tune_process()
    detector = load_detector(data_directory, target)
    return run_footage_trial(
        data_directory / clip_path, detector, CLIP_DURATION_S, seed, has_camera_shake
    )


def benchmark_footage(data_directory):
    for (clip_path, target), has_camera_shake in product(CLIPS, (False, True)):
        jobs = [(data_directory, clip_path, target, seed, has_camera_shake) for seed in CLIP_SEEDS]
        results = run_in_parallel(clip_path, run_clip_trial, jobs)
        print(
            f"{clip_path}, shaken:" if has_camera_shake else f"{clip_path}:",
            f"following at {[round(result.tracking_start_s, 1) for result in results]} s,",
            f"model alarms {[result.model_alarm_count for result in results]},",
            f"in view {np.mean([result.in_view_fraction for result in results]):.0%},",
            f"on target {np.mean([result.on_target_fraction for result in results]):.0%},",
            f"switches {sum(result.target_switch_count for result in results)}",
        )


def run_sprite_trial(data_directory, target, seed):
    """Return the lock-on time in s, and the pursuit error and detector noise in px at 640×480."""
    tune_process()
    motion_name = "wander" if seed % 2 else "sway"
    motion = delay_motion(MOTIONS[motion_name](seed), SPRITE_REST_S)
    rig = make_rig(draw_head("hobby", seed), motion, seed)
    detector = load_detector(data_directory, target)
    attach_sprite_target(rig, detector, *make_sprite(data_directory, target))
    residuals_px = []
    while rig.now_s < SPRITE_DURATION_S:
        if not rig.step() or rig.now_s <= SPRITE_SCORING_START_S:
            continue
        if detection := rig.controller.get_report().target:
            measured_px = detection.x_px - 320, detection.y_px - 240
            residuals_px.append(np.subtract(measured_px, rig.ground_truth[-1][OFFSET_COLUMNS]))
    # Each detector defines the centre of a face differently, so its constant bias is removed.
    aim_px = -np.mean(residuals_px, axis=0) if residuals_px else np.zeros(2)
    rest_errors_px = rig.compute_errors_px(0, SPRITE_REST_S, aim_px)
    lock_on_s = (np.flatnonzero(rest_errors_px > ON_TARGET_TOLERANCE_PX)[-1] + 1) / FPS
    error_px = np.sqrt(np.mean(rig.compute_errors_px(SPRITE_SCORING_START_S, aim_px=aim_px) ** 2))
    return lock_on_s, error_px, np.std(residuals_px, axis=0).mean()


def benchmark_sprites(data_directory):
    for target in ("color:red", "face", "person"):
        jobs = [(data_directory, target, seed) for seed in SPRITE_SEEDS]
        rows = np.array(run_in_parallel(target, run_sprite_trial, jobs))
        lock_on_s, error_px, noise_px = map(compute_geometric_mean, rows.T)
        print(
            f"{target}: lock {lock_on_s:.1f} s, pursuit {error_px:.1f} px, jitter {noise_px:.2f} px"
        )
        print(rows.round(1).tolist(), file=sys.stderr)


PARTS = {"cost": benchmark_frame_time, "footage": benchmark_footage, "pictures": benchmark_sprites}


def main(data_directory, *part_names):
    tune_process()
    for name in part_names or PARTS:
        PARTS[name](Path(data_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
