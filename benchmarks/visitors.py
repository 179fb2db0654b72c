"""Target selection and identity. Usage: python -m benchmarks.visitors DATA [PART ...]

The default parts are sequences, leaving, scenes, crossings, scans and searching. The parts live and
clips run in real time, and only when named.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from headctl.bench.harness.metrics import get_settling_time_s
from headctl.bench.harness.processes import run_server, wait_until
from headctl.bench.harness.public_data import (
    BOTTLES_CLIP,
    FACE_SELECTION_BOX,
    ONE_FACE_CLIP,
    PEOPLE_CLIP,
    load_detector,
    read_frames,
)
from headctl.bench.harness.real_time_rig import RealTimeRig
from headctl.bench.harness.rig import make_rig
from headctl.bench.harness.runner import run_in_parallel
from headctl.bench.suites import target_identity
from headctl.bench.suites.scenarios import get_rest_direction_deg
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.runtime.process import tune_process
from sim.live import SimCamera, SimServos
from sim.specs import HEAD_CLASSES, draw_head

SCENARIO_FACTORIES = {
    "portrait": target_identity.make_portrait_scenario,
    "discs": target_identity.make_discs_scenario,
    "hidden": target_identity.make_occlusion_scenario,
    "turning": target_identity.make_head_turn_scenario,
}
SCENE_SEEDS = range(8, 16)
REAL_TIME_SEEDS = range(8, 10)
CROSSING_SEEDS = range(8, 12)
SCAN_SEEDS = range(25)
SCAN_TIMEOUT_S = 60
SEARCH_FRAME_COUNT = 360
FRAMES_PER_SEARCH_IMAGE = 60
# Each clip, the target that finds the box to select, and the duration in seconds.
SELECTION_CLIPS = ((PEOPLE_CLIP, "person", 25), (BOTTLES_CLIP, "object:bottle", 28))


def benchmark_sequences(data_directory):
    for target in ("select", "face"):
        for name in ("Freeman1", "Girl", "DragonBaby"):
            inside, outside = target_identity.score_sequence(data_directory, target, name)
            print(f"{target} on {name}: {inside:.0%} on target, {outside:.1%} elsewhere")


def benchmark_departures(data_directory):
    for name in target_identity.DEPARTURE_CASES:
        reported_s, is_reacquired = target_identity.measure_reacquisition_after_absence(
            data_directory, name
        )
        print(f"{name}: reported for {reported_s:.1f} s after it left; reacquired: {is_reacquired}")


def run_scenario_seeds(label, data_directory, make_scenario, seeds):
    """Return each seed's off-target intervals, in simulated time."""
    jobs = [(data_directory, make_scenario, seed) for seed in seeds]
    return run_in_parallel(label, target_identity.run_simulated_scenario, jobs)


def benchmark_scenes(data_directory):
    for label, make_scenario in SCENARIO_FACTORIES.items():
        results = run_scenario_seeds(label, data_directory, make_scenario, SCENE_SEEDS)
        settling_times_s = [round(get_settling_time_s(intervals_s), 1) for intervals_s in results]
        totals_s = [round(float(np.diff(intervals_s).sum()), 1) for intervals_s in results]
        print(f"{label}: settled after {settling_times_s} s,")
        print(f"  and off target for {totals_s} s in total")


def benchmark_crossings(data_directory):
    make_scenario = target_identity.make_crossing_scenario
    results = run_scenario_seeds("crossings", data_directory, make_scenario, CROSSING_SEEDS)
    durations_s = [np.diff(intervals_s).round(1).ravel().tolist() for intervals_s in results]
    print("intervals off the presenter, s:", durations_s)


def measure_real_time_settling_s(scenario, seed):
    # Fill the sprite cache before the clock starts.
    for _, get_sprite in scenario.targets_with_sprites:
        for time_s in np.arange(0, scenario.end_s, 0.02):
            get_sprite(time_s)
    renderer = target_identity.ScenarioRenderer(scenario, seed)
    rig = RealTimeRig(SimCamera(SimServos(renderer.head), renderer), target=scenario.target)
    rig.scored_target_index = scenario.expected_target_index
    with rig, rig.run_server():
        rig.camera.wait_until(scenario.end_s)
        tolerance_px = target_identity.ON_TARGET_TOLERANCE_PX
        return rig.compute_settling_time_s(tolerance_px, scenario.scoring_start_s)


def benchmark_real_time_scenes(data_directory):
    for label, make_scenario in SCENARIO_FACTORIES.items():
        settling_times_s = [
            round(measure_real_time_settling_s(make_scenario(data_directory, seed), seed), 1)
            for seed in REAL_TIME_SEEDS
        ]
        print(label, settling_times_s, "s")


def benchmark_clips(data_directory):
    """Select a detector's box in a clip through the REST API, as a user would."""
    for clip_name, target, duration_s in SELECTION_CLIPS:
        with tempfile.TemporaryDirectory() as state_directory:
            clip_path = data_directory / "footage" / clip_name
            flags = "--camera", clip_path, "--target", target, "--state-dir", state_directory
            with run_server(Path(state_directory), *flags) as (_, client):
                _select_target_and_log_status(client, duration_s)


def _select_target_and_log_status(client, duration_s):
    def get_status():
        return client.get("/v1/status").json()

    start_s = time.perf_counter()
    wait_until(lambda: get_status()["mode"] == "tracking")
    client.post("/v1/home")
    time.sleep(1)
    boxes = wait_until(lambda: [candidate["box"] for candidate in get_status()["candidates"]])
    central_box = min(boxes, key=lambda box: abs(box[0] + box[2] / 2 - 0.5))
    client.put("/v1/target", json={"target": "select", "box": central_box})
    print("pixels per degree:", client.post("/v1/track").json()["learned"]["px_per_deg"])
    previous_reason = None
    while (elapsed_s := time.perf_counter() - start_s) < duration_s:
        reason = get_status()["reason"]
        if reason != previous_reason:
            print(f"  {elapsed_s:.1f} s: {reason}")
            previous_reason = reason
        time.sleep(0.1)
    print("pixels per degree:", get_status()["learned"]["px_per_deg"])


def measure_scan_time_s(head_class, seed):
    """Return the time from start-up with a saved model until it tracks a target within ±45°."""
    spec = draw_head(head_class, seed)
    direction_deg = np.random.default_rng(seed).uniform(-45, 45, 2).tolist()
    head_model = make_rig(spec, get_rest_direction_deg, seed).run_until(6).controller.head_model
    settings = FollowSettings(idle="scan")
    rig = make_rig(spec, lambda time_s: direction_deg, seed, settings, head_model)
    while rig.now_s < SCAN_TIMEOUT_S and rig.controller.get_report().mode is not Mode.TRACKING:
        rig.step()
    return rig.now_s


def benchmark_scans(data_directory):
    jobs = [(head_class, seed) for head_class in HEAD_CLASSES for seed in SCAN_SEEDS]
    times_s = run_in_parallel("scans", measure_scan_time_s, jobs)
    print(
        f"found after {np.median(times_s):.1f} s at the median, and {max(times_s):.1f} s at worst"
    )


def benchmark_search_time(data_directory):
    """Measure the longest frame time while the target is present, absent, and upside down."""
    face_image = read_frames(data_directory, ONE_FACE_CLIP, 1)[0]
    empty_image = cv2.resize(read_frames(data_directory, PEOPLE_CLIP, 1, 20)[0], (640, 480))
    images = face_image, empty_image, face_image[::-1, ::-1].copy()
    for target in ("face", "person", "aruco", "select"):
        detector = load_detector(data_directory, target)
        if target == "select":
            detector.select_box(face_image, FACE_SELECTION_BOX)
        tracker = target_identity.StationaryHeadTracker(detector)
        tracker.pipeline.warm_up_detector(face_image)
        durations_ms = []
        for index in range(SEARCH_FRAME_COUNT):
            # Alternate the brightness, so that no frame is a duplicate of the previous one.
            image = images[index // FRAMES_PER_SEARCH_IMAGE % len(images)] + np.uint8(index % 2)
            start_s = time.perf_counter()
            tracker.track_target(index, image)
            durations_ms.append(1000 * (time.perf_counter() - start_s))
        print(f"{target}: the slowest frame took {max(durations_ms):.0f} ms")


DEFAULT_PARTS = {
    "sequences": benchmark_sequences,
    "leaving": benchmark_departures,
    "scenes": benchmark_scenes,
    "crossings": benchmark_crossings,
    "scans": benchmark_scans,
    "searching": benchmark_search_time,
}
PARTS = DEFAULT_PARTS | {"live": benchmark_real_time_scenes, "clips": benchmark_clips}


def main(data_directory, *part_names):
    tune_process()
    os.environ["HEADCTL_MODELS"] = str(Path(data_directory, "models"))  # for `headctl run`
    for name in part_names or DEFAULT_PARTS:
        PARTS[name](Path(data_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
