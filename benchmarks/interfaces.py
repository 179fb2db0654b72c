"""The latency of each feature through the command line, REST and Python, on an idle machine.

Usage: python -m benchmarks.interfaces DATA [cli] [rest] [python]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from headctl import Configure, Loop, Move, Stop, Track, make_detector, serve, tune_process
from headctl.bench.harness.processes import is_on_target, run_server, wait_until
from headctl.bench.harness.public_data import ONE_FACE_CLIP, read_frames
from headctl.config.sources import load_config
from headctl.runtime.simulation import make_sim_camera

MAX_FRAME_SIZE_PX = (4096, 2160)
FRAME_PERIOD_S = 1 / 30
REQUEST_REPEAT_COUNT = 15
RECORDED_PURSUIT_S = 6


def print_call_duration(label, function, repeat_count=3):
    durations_ms = []
    for _ in range(repeat_count):
        start_s = time.perf_counter()
        function()
        durations_ms.append(1000 * (time.perf_counter() - start_s))
        # Randomise the phase of the next call relative to the control loop.
        time.sleep(np.random.random() * FRAME_PERIOD_S)
    median_ms = np.median(durations_ms)
    print(f"{label}: {median_ms:.1f} ms, at worst {max(durations_ms):.1f}", flush=True)


def run_python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def time_command(command, *arguments, repeat_count=3):
    run_command = partial(run_python, "-m", "headctl", command, *arguments)
    print_call_duration(f"headctl {command}", run_command, repeat_count)


def benchmark_cli(work_directory, data_directory):
    for command in ("--help", "--version", "devices", "models"):
        time_command(command)
    time_command("firmware", work_directory / "sketch", repeat_count=1)
    recording_path = work_directory / "run.rec"
    start_s = time.perf_counter()
    with run_server(work_directory, "--record", recording_path) as (process, client):
        wait_until(lambda: is_on_target(client))
        print(f"headctl run: on target after {time.perf_counter() - start_s:.1f} s")
        time.sleep(RECORDED_PURSUIT_S)
        process.terminate()
        process.wait()
    print(f"The recording is {time.perf_counter() - start_s:.0f} s long.")
    time_command("report", recording_path, repeat_count=1)
    time_command("doctor", repeat_count=1)
    time_command("learn", repeat_count=1)


def benchmark_rest_api(work_directory, data_directory):
    """Time the routes on the simulated head, and on a virtual head over the largest image."""
    clip_directory = work_directory / "large"
    clip_directory.mkdir()
    image = cv2.resize(read_frames(data_directory, ONE_FACE_CLIP, 1)[0], MAX_FRAME_SIZE_PX)
    cv2.imwrite(str(clip_directory / "1.jpg"), image)
    for flags in ([], ["--camera", clip_directory]):
        with run_server(work_directory, *flags) as (_, client):
            _benchmark_routes(client)


def _benchmark_routes(client):
    def time_route(method, path, body=None, repeat_count=REQUEST_REPEAT_COUNT, label=""):
        def send_request():
            client.request(method, path, json=body).raise_for_status()

        print_call_duration(f"  {method} {path} {label}", send_request, repeat_count)

    wait_until(lambda: client.get("/v1/status").json()["learned"])
    status = client.get("/v1/status").json()
    width, height = status["frame_size"]
    print(f"At {width}×{height} and {status['fps']:.0f} fps:")
    for path in ("status", "gas", "model", "snapshot.jpg", "snapshot.jpg?overlay=true"):
        time_route("GET", f"/v1/{path}")
    time_route("GET", "/docs")
    time_route("PUT", "/v1/model", client.get("/v1/model").json(), repeat_count=5)
    time_route("PATCH", "/v1/settings", {"home_after_s": 4})
    time_route("POST", "/v1/zones", {"box": [0, 0, 0.1, 0.1]})
    time_route("POST", "/v1/pick", {"x": 0.5, "y": 0.5})
    time_route("POST", "/v1/look", {"x": 0.5, "y": 0.5})
    time_route("PUT", "/v1/presets/door", {"pan_deg": 1, "tilt_deg": 0})
    time_route("POST", "/v1/move", {"preset": "door"})
    time_route("POST", "/v1/stop")
    time_route("POST", "/v1/track")
    selection = {"target": "select", "box": [0.4, 0.4, 0.2, 0.2]}
    time_route("PUT", "/v1/target", selection, repeat_count=3, label="select")
    for target in ("face", "person", "external"):
        time_route("PUT", "/v1/target", {"target": target}, repeat_count=3, label=target)
    for box_count in (1, 100):
        frame_index = int(client.get("/v1/snapshot.jpg").headers["X-Frame"])
        corners_px = [(5 * index, 3 * index) for index in range(box_count)]
        boxes_px = [[x_px, y_px, x_px + 20, y_px + 20] for x_px, y_px in corners_px]
        body = {"frame": frame_index, "boxes": boxes_px}
        time_route("POST", "/v1/detections", body, repeat_count=5, label=f"of {box_count}")


def benchmark_python_api(work_directory, data_directory):
    print_call_duration("import Loop", partial(run_python, "-c", "from headctl import Loop"))
    for target in ("color:red", "face", "person"):
        load_detector = partial(make_detector, target, data_directory / "models")
        print_call_duration(f"make_detector({target})", load_detector)
    camera = make_sim_camera(load_config())
    loop = Loop(camera, make_detector("color:red"), camera.servos)

    def post_and_wait(request):
        loop.post(request).result()

    print_call_duration("entering a Loop", loop.__enter__, repeat_count=1)
    wait_for_model = partial(wait_until, lambda: loop.snapshot.head_model)
    print_call_duration("learning", wait_for_model, repeat_count=1)
    for request in (Move(1, 1), Configure({"home_after_s": 4}), Stop(), Track()):
        print_call_duration(
            f"post({request})", partial(post_and_wait, request), REQUEST_REPEAT_COUNT
        )
    server = serve(loop, port=0)
    print_call_duration("serve", server.__enter__, repeat_count=1)
    server.__exit__(None, None, None)
    print_call_duration("leaving a Loop", loop.__exit__, repeat_count=1)


PARTS = {"cli": benchmark_cli, "rest": benchmark_rest_api, "python": benchmark_python_api}


def main(data_directory, *part_names):
    tune_process()
    os.environ["HEADCTL_MODELS"] = str(Path(data_directory, "models"))
    for name in part_names or PARTS:
        with tempfile.TemporaryDirectory() as work_directory:
            os.environ["HEADCTL_STATE_DIR"] = work_directory
            PARTS[name](Path(work_directory), Path(data_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
