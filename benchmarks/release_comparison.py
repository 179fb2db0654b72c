"""Compare the CPU time, latency, memory and start-up time of a commit and of the working tree.

Usage: python -m benchmarks.release_comparison DATA [--commit ID] [--part NAME ...] [--tree-only]

Each version runs `headctl run` in real time, through a URL and a serial port that the working
tree's simulator serves. Linux only; run nothing else meanwhile. All parts take about 10 minutes.
"""

import argparse
import io
import math
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.system_load import get_status, has_learned, monitor_server, read_memory_mb
from benchmarks.timed_rig import TimedRig
from headctl.bench.harness.metrics import OFFSET_COLUMNS
from headctl.bench.harness.processes import make_source_options, wait_until
from headctl.runtime.process import tune_process

WORKING_TREE = Path(__file__).resolve().parents[1]
DEFAULT_COMMIT = "a3937af"
SETTLING_DURATION_S = 2
MOTION_PERIOD_S = 60
SEARCH_START_DELAY_S = 4  # from the target's disappearance until the search is measured
# Where each new target appears, from the camera's axis.
APPEARANCE_OFFSETS_DEG = ((8, 4), (-9, -3), (3, -7), (-4, 8), (10, -2))
ABSENCE_DURATION_S = 3.1
ACQUISITION_TIMEOUT_S = 10
SELECTION_SIZE_PX = 70
LAUNCH_COUNT = 5
# The rig's threads take their timestamps while another thread renders.
SWITCH_INTERVAL_S = 1e-4
SIMULATION_SCRIPT = """
import time
from sim.motions import MOTIONS
from sim.specs import draw_head
try:
    from headctl.bench.harness.rig import make_rig
except ImportError:  # its name at a3937af
    from headctl.bench.rig import new_rig as make_rig
motion = MOTIONS["wander"](0)
rig = make_rig(draw_head("hobby", 0), lambda time_s: motion(max(time_s - 6, 0)))
start_s = time.process_time()
rig.run_until(40)
print(time.process_time() - start_s)
"""


def run_python(source_directory, *arguments):
    """Run Python on the code in `source_directory`, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, text=True, **make_source_options(source_directory))


def measure_tracking(arguments, source_directory, target, has_search=False, **rig_options):
    """Learn a head, follow a wandering target and, with `has_search`, search the empty room."""
    rig = TimedRig(arguments.data_directory, target, **rig_options)
    with rig, rig.run_server(source_directory=source_directory) as (process, client):
        wait_until(partial(has_learned, client))
        if target == "select":
            time.sleep(SETTLING_DURATION_S)
            _select_target(rig, client)
        wait_until(lambda: get_status(client)["mode"] == "tracking")
        time.sleep(SETTLING_DURATION_S)
        measures = _measure_pursuit(rig, process, client, arguments.duration_s)
        if has_search:
            measures |= _measure_search(rig, process, client, arguments.duration_s / 2)
        return measures | {"peak memory, MB": read_memory_mb(process, "VmHWM")}


def _select_target(rig, client):
    optics = rig.head.spec.optics
    image_size_px = np.array([optics.width, optics.height])
    centre_px = image_size_px / 2 + rig.ground_truth[-1][OFFSET_COLUMNS]
    corner = (centre_px - SELECTION_SIZE_PX / 2) / image_size_px
    box = [*corner, *SELECTION_SIZE_PX / image_size_px]
    client.put("/v1/target", json={"target": "select", "box": box}).raise_for_status()


def _measure_pursuit(rig, process, client, duration_s):
    start_s = rig.now_s
    rig.repeat_wander_motion(MOTION_PERIOD_S)
    cpu_fraction, fps, statuses = monitor_server(process, client, duration_s)
    measures = {
        "following: CPU, % of a core": 100 * cpu_fraction,
        "following: frames served a second": rig.compute_served_fps(start_s),
        "following: frames handled a second": fps,
        "following: time in `tracking`, %": _compute_mode_percentage(statuses, "tracking"),
        "following: RMS error, px": rig.compute_rms_error_px(start_s),
    }
    # A PTZ camera is sent only changes of speed, which cannot be matched to frames.
    if latencies_s := rig.compute_latencies_s(start_s):
        median_s, p99_s = np.quantile(latencies_s, (0.5, 0.99))
        measures["frame to serial write: median, ms"] = 1000 * median_s
        measures["frame to serial write: 99th percentile, ms"] = 1000 * p99_s
    return measures


def _compute_mode_percentage(statuses, mode):
    return 100 * np.mean([status["mode"] == mode for status in statuses])


def _measure_search(rig, process, client, duration_s):
    rig.head.targets[0].is_hidden = lambda time_s: True
    time.sleep(SEARCH_START_DELAY_S)
    cpu_fraction, fps, statuses = monitor_server(process, client, duration_s)
    acquisition_times_s = [
        _measure_acquisition_time_s(rig, client, offset_deg)
        for offset_deg in APPEARANCE_OFFSETS_DEG
    ]
    return {
        "searching: CPU, % of a core": 100 * cpu_fraction,
        "searching: frames handled a second": fps,
        "searching: time in `searching`, %": _compute_mode_percentage(statuses, "searching"),
        "time to find a new target: mean, ms": 1000 * np.mean(acquisition_times_s),
        "time to find a new target: maximum, ms": 1000 * max(acquisition_times_s),
    }


def _measure_acquisition_time_s(rig, client, offset_deg):
    """Show the target, and return the time from its first frame's arrival until it is reported.

    The result is infinite after `ACQUISITION_TIMEOUT_S`. The target is then hidden again.
    """
    target = rig.head.targets[0]
    direction_deg = tuple(np.add(rig.camera.last_frame.pose_deg, offset_deg).tolist())
    appearance_s = rig.head.next_capture_s + 2 / rig.head.spec.fps
    target.motion = lambda time_s: direction_deg
    target.is_hidden = lambda time_s: time_s < appearance_s - 0.5 / rig.head.spec.fps
    arrival_s = appearance_s + rig.head.spec.camera_delay_s
    rig.camera.wait_until(arrival_s)
    acquisition_time_s = math.inf
    while rig.now_s < arrival_s + ACQUISITION_TIMEOUT_S:
        if get_status(client)["error_px"] is not None:
            acquisition_time_s = rig.now_s - arrival_s
            break
        time.sleep(0.01)
    target.is_hidden = lambda time_s: True
    time.sleep(ABSENCE_DURATION_S)
    return acquisition_time_s


def measure_commands(arguments, source_directory):
    """Return the median times of a launch that follows a face, and of the client commands."""
    durations_s = {"launch to serving, s": [], "headctl status, s": [], "headctl stop, s": []}
    with TimedRig(arguments.data_directory, "face") as rig:
        for _ in range(LAUNCH_COUNT):
            start_s = time.perf_counter()
            with rig.run_server(source_directory=source_directory) as (_, client):
                durations_s["launch to serving, s"].append(time.perf_counter() - start_s)
                for command in ("stop", "status"):
                    port = client.base_url.port
                    start_s = time.perf_counter()
                    run_python(source_directory, "-m", "headctl", command, "--port", port)
                    durations_s[f"headctl {command}, s"].append(time.perf_counter() - start_s)
    return {label: np.median(values) for label, values in durations_s.items()}


def measure_simulation(arguments, source_directory):
    """Time one head in simulated time, on the version's own simulator."""
    cpu_time_s = float(run_python(source_directory, "-c", SIMULATION_SCRIPT))
    return {"40 s of one head: CPU time, s": cpu_time_s}


PARTS = {
    "color": partial(measure_tracking, target="color:red"),
    "face": partial(measure_tracking, target="face", has_search=True),
    "person": partial(measure_tracking, target="person", has_search=True),
    "select": partial(measure_tracking, target="select"),
    "1080p": partial(measure_tracking, target="face", is_full_hd=True),
    "visca": partial(measure_tracking, target="face", driver="visca"),
    "commands": measure_commands,
    "simulation": measure_simulation,
}


def extract_commit(commit, output_directory):
    archive = subprocess.check_output(["git", "archive", commit], cwd=WORKING_TREE)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
        tar_file.extractall(output_directory, filter="data")


def warm_caches(source_directory):
    """Compile the bytecode and the kernels, so that no measured launch is the first."""
    run_python(source_directory, "-m", "compileall", "-q", "headctl", "firmware_bridge", "sim")
    run_python(source_directory, "-c", "from headctl import Loop")


def print_measures(results):
    """Print each measure of each version and, for two versions, the second ÷ the first."""
    for label in results[-1]:
        values = [measures.get(label, math.nan) for measures in results]
        if len(values) == 2:
            values.append(values[1] / values[0] if values[0] else math.nan)
        print(f"  {label:44}" + "".join(f"{value:10.2f}" for value in values), flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", metavar="DATA", type=lambda text: Path(text).resolve())
    parser.add_argument("--commit", default=DEFAULT_COMMIT)
    parser.add_argument("--part", dest="part_names", nargs="+", action="extend", choices=PARTS)
    parser.add_argument("--tree-only", action="store_true", help="do not run the commit")
    parser.add_argument("--duration-s", type=float, default=20, help="of each pursuit")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    tune_process()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    os.environ["HEADCTL_MODELS"] = str(arguments.data_directory / "models")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does
    with tempfile.TemporaryDirectory() as commit_directory:
        source_directories = [WORKING_TREE]
        headings = ["tree"]
        if not arguments.tree_only:
            extract_commit(arguments.commit, commit_directory)
            source_directories = [Path(commit_directory), WORKING_TREE]
            headings = [arguments.commit[:9], "tree", "ratio"]
        for source_directory in source_directories:
            warm_caches(source_directory)
        for name in arguments.part_names or PARTS:
            print(f"{name:46}" + "".join(f"{heading:>10}" for heading in headings), flush=True)
            print_measures([PARTS[name](arguments, directory) for directory in source_directories])


if __name__ == "__main__":
    main()
