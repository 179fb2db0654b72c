"""Benchmarks on the real-time rig, with servo heads. Linux only; run nothing else meanwhile.

Usage: python -m benchmarks.live PART [ARGUMENT ...]. `PARTS` lists the parts.
"""

import json
import os
import random
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import cv2
import httpx
import numpy as np

from benchmarks.rtsp_latency import benchmark_rtsp_latency
from benchmarks.system_load import (
    generate_http_load,
    get_status,
    has_learned,
    monitor_server,
    read_memory_mb,
    throttle_cpu,
)
from firmware_bridge.servo.drivers import DRIVERS
from headctl.bench.harness.processes import wait_until
from headctl.bench.harness.public_data import read_face_image
from headctl.bench.harness.real_time_rig import RealTimeRig
from headctl.runtime.process import tune_process
from headctl.storage.model_schema import HeadData

PURSUIT_SCORING_START_S = 12
PURSUIT_DURATION_S = 30
MOTION_PERIOD_S = 60
SOAK_SCORING_WINDOW_S = 50  # at the end of each period
TARGET_SHIFT_PX = 100
OUTAGE_DURATION_S = 4
LEARNING_TIMEOUT_S = 20
ACQUISITION_DURATION_S = 2  # from the end of learning until the target starts to move
THROTTLED_DURATION_S = 12
STOP_REQUEST_COUNT = 40


@contextmanager
def write_face_image(data_directory):
    """Yield the path of a face image in a temporary directory, and set HEADCTL_MODELS."""
    os.environ["HEADCTL_MODELS"] = str(Path(data_directory, "models"))
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "face.png")
        cv2.imwrite(str(image_path), read_face_image(Path(data_directory)))
        yield image_path


def benchmark_pursuit(*drivers):
    """Measure the error of one hobby head on one wander motion, through each driver."""
    for driver in drivers or DRIVERS:
        rig = RealTimeRig.from_sim_settings(driver, motion="wander", rest_s=9)
        with rig, rig.run_server():
            rig.camera.wait_until(PURSUIT_DURATION_S)
        error_px = rig.compute_rms_error_px(PURSUIT_SCORING_START_S, PURSUIT_DURATION_S)
        print(f"{driver}: {error_px:.1f} px")


def benchmark_slow_cpu(data_directory, head_count="10"):
    """Track a face at 640×480 through a PCA9685, on a quarter of one core."""
    with write_face_image(data_directory) as image_path:
        for seed in range(int(head_count)):
            rig = RealTimeRig.from_sim_settings("pca9685", "face", seed=seed, picture=image_path)
            with rig, rig.run_server() as (process, client):
                client.post("/v1/stop")
                with throttle_cpu(process):
                    time.sleep(1)
                    result = _measure_throttled_tracking(rig, process, client)
            print(f"head {seed}: {result}", flush=True)


def _measure_learning_time_s(rig, client):
    """Return the time that identification takes, or None after `LEARNING_TIMEOUT_S`."""
    client.post("/v1/track")
    start_s = rig.now_s
    client.post("/v1/learn")
    while rig.now_s < start_s + LEARNING_TIMEOUT_S:
        time.sleep(0.2)  # polling faster would use much of the throttled CPU
        if has_learned(client):
            return rig.now_s - start_s
    return None


def _measure_throttled_tracking(rig, process, client):
    """Return, as text, the learning time, the frame rate, the error and any loss of the target."""
    learning_time_s = _measure_learning_time_s(rig, client)
    if learning_time_s is None:
        return f"NOT LEARNED within {LEARNING_TIMEOUT_S} s"
    time.sleep(ACQUISITION_DURATION_S)
    rig.clear_history()
    rig.repeat_wander_motion(MOTION_PERIOD_S)
    cpu_fraction, fps, statuses = monitor_server(process, client, THROTTLED_DURATION_S)
    untracked_count = sum(status["mode"] != "tracking" for status in statuses)
    lost_frame_count = rig.count_lost_frames()
    loss_text = "target kept"
    if untracked_count or lost_frame_count:
        loss_text = (
            f"TARGET LOST: out of view in {lost_frame_count} frames, "
            f"not tracking in {untracked_count} of {len(statuses)} statuses"
        )
    return (
        f"learned in {learning_time_s:.1f} s; "
        f"{fps:.1f} fps, at worst {min(status['fps'] for status in statuses):.0f}; "
        f"{rig.compute_rms_error_px():.1f} px; {cpu_fraction:.0%} of a core; {loss_text}"
    )


def benchmark_drivers(*drivers):
    """Measure lock-on, and recovery from kill -9, a serial port outage and a camera outage.

    The target moves during each fault.
    """
    for driver in drivers or DRIVERS:
        seed = list(DRIVERS).index(driver)
        with RealTimeRig.from_sim_settings(driver, head="any", seed=seed) as rig:
            shift_deg = TARGET_SHIFT_PX / rig.head.spec.optics.px_per_deg
            lock_on_s = _measure_lock_on_time_s(rig)
            rig.shift_target(shift_deg)
            restart_time_s = rig.now_s
            with rig.run_server() as (_, client):
                restart_s = rig.measure_settling_time_s(restart_time_s, 4)
                port_s = _measure_port_recovery_s(rig, client, shift_deg)
                camera_s = _measure_camera_recovery_s(rig, client, shift_deg)
        print(
            f"{driver}: lock {lock_on_s:.1f} s; on target after kill -9 {restart_s:.1f} s, "
            f"port back {port_s:.1f} s, camera back {camera_s:.1f} s"
        )


def _measure_lock_on_time_s(rig):
    """Return the settling time from the first command, and kill the server."""
    command_times_s = []
    command_channel = rig.head.command_channel

    def record_command(time_s, *arguments):
        command_times_s.append(time_s)
        command_channel(time_s, *arguments)

    rig.head.command_channel = record_command
    with rig.run_server():
        wait_until(lambda: command_times_s)
        return rig.measure_settling_time_s(command_times_s[0], 8.5)


def _wait_through_outage(client, device):
    time.sleep(OUTAGE_DURATION_S)
    assert not get_status(client)["devices"][device]["ok"], f"no fault is reported for {device}"


def _measure_port_recovery_s(rig, client, shift_deg):
    rig.disconnect_actuators()
    _wait_through_outage(client, "servos")
    rig.shift_target(shift_deg)
    rig.connect_actuators()
    return rig.measure_settling_time_s(rig.now_s, 4)


def _measure_camera_recovery_s(rig, client, shift_deg):
    rig.video_server.close()
    _wait_through_outage(client, "camera")
    rig.shift_target(shift_deg)
    rig.reopen_video_server()
    return rig.measure_settling_time_s(rig.now_s, 3)


def run_soak_test(minute_count="30"):
    """Run under HTTP load, except in every fifth minute. Each minute has the same motion."""
    recording_path = Path(tempfile.gettempdir()) / f"soak-{os.getpid()}.rec"
    rig = RealTimeRig.from_sim_settings()
    with rig, rig.run_server("--record", recording_path) as (process, client):
        rig.repeat_wander_motion(MOTION_PERIOD_S)
        for minute in range(1, int(minute_count) + 1):
            load = generate_http_load(client) if minute % 5 else nullcontext([0])
            with load as latencies_s:
                rig.camera.wait_until(MOTION_PERIOD_S * minute)
            error_px = rig.compute_rms_error_px(rig.now_s - SOAK_SCORING_WINDOW_S)
            print(
                f"minute {minute}: {error_px:.2f} px, {read_memory_mb(process):.0f} MB,",
                f"widest pose {rig.compute_max_angle_deg():.0f}°,",
                f"{len(latencies_s) / MOTION_PERIOD_S:.0f} requests a second,",
                f"p99 {1000 * np.quantile(latencies_s, 0.99):.1f} ms",
                flush=True,
            )
            rig.clear_history()
        _print_stop_latency(client)
        _print_shutdown_time(process, client)
    print(f"recorded in {recording_path}")


def _print_stop_latency(client):
    latencies_ms = []
    with generate_http_load(client):
        for _ in range(STOP_REQUEST_COUNT):
            latencies_ms.append(1000 * client.post("/v1/stop").elapsed.total_seconds())
            client.post("/v1/track")
            time.sleep(random.random() / 20)
    print(f"stop answered in {np.median(latencies_ms):.0f} ms, at worst {max(latencies_ms):.0f} ms")


def _print_shutdown_time(process, client):
    with generate_http_load(client, requests_per_s=0.01):
        time.sleep(3)
        start_s = time.perf_counter()
        process.terminate()
        exit_status = process.wait()
        print(f"SIGTERM: status {exit_status} in {time.perf_counter() - start_s:.2f} s")


def benchmark_kill_during_save(kill_count="100"):
    """Check that the model file is valid after each kill -9 during continuous saving."""
    with RealTimeRig.from_sim_settings() as rig:
        with rig.run_server():
            model_path = wait_until(lambda: list(rig.state_directory.glob("head-*.json")))[0]
        for _ in range(int(kill_count)):
            with rig.run_server() as (process, client), suppress(httpx.TransportError):
                model = json.loads(model_path.read_text())
                threading.Timer(random.uniform(0.05, 0.3), process.kill).start()
                while process.poll() is None:
                    client.put("/v1/model", json=model | {"delay_s": random.uniform(0.07, 0.08)})
            HeadData.model_validate_json(model_path.read_text()).to_head_model()
    print(f"the saved model was valid after each of {kill_count} kills")


PARTS = {
    "drivers": benchmark_drivers,
    "pursuit": benchmark_pursuit,
    "slow": benchmark_slow_cpu,
    "soak": run_soak_test,
    "kills": benchmark_kill_during_save,
    "rtsp": benchmark_rtsp_latency,
}


def main(part_name, *arguments):
    tune_process()
    PARTS[part_name](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
