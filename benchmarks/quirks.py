"""Each camera quirk on the real-time rig, on an idle machine.

Usage: python -m benchmarks.quirks [NAME ...]
"""

import random
import sys
import time
from contextlib import closing

import numpy as np

from benchmarks.ptz import make_ptz_camera, measure_stop_time
from firmware_bridge.ptz.driver import STOP_STEPS
from firmware_bridge.ptz.link import PtzLink
from headctl.bench.harness.processes import wait_until
from headctl.bench.harness.real_time_rig import RealTimeRig
from headctl.runtime.process import tune_process
from sim.devices.rtsp import RtspCamera
from sim.ptz_quirks import QUIRKS
from sim.ptz_servers import serve_ptz

# Keyword arguments of `RtspCamera`.
STREAM_QUIRKS = {
    "udp-only": {"tcp_handling": "mismatched"},
    "late-key-frame": {"key_frame_delay_s": 8},
}
STOP_COUNT = 60


def make_quirk_rig(quirk_name):
    def serve_rtsp(camera):
        return RtspCamera(camera.read, **STREAM_QUIRKS[quirk_name])

    if quirk_name in STREAM_QUIRKS:
        return RealTimeRig(make_ptz_camera(), "visca:udp", serve_video=serve_rtsp)
    quirk = QUIRKS[quirk_name]
    return RealTimeRig(make_ptz_camera(), quirk.kind, ptz_options=quirk.options)


def move_to_limits_and_back(client):
    for angle_deg, wait_s in ((45, 5), (-45, 5), (0, 2)):
        client.post("/v1/move", json={"pan_deg": angle_deg, "tilt_deg": angle_deg})
        time.sleep(wait_s)


def measure_closed_loop(quirk_name):
    """Print the lock-on time, the largest angle, and the time to rest after a stop and a kill.

    Lock-on counts from the launch of `headctl run` or, for a stream quirk, the first key frame.
    """
    with make_quirk_rig(quirk_name) as rig:
        start_s = rig.now_s
        with rig.run_server() as (process, client):
            if quirk_name in STREAM_QUIRKS:
                start_s = rig.now_s - (time.perf_counter() - rig.video_server.first_key_frame_s)
            lock_on_s = rig.measure_settling_time_s(start_s, 10)
            stop_time = measure_stop_time(rig, client, lambda: client.post("/v1/stop"))
            client.post("/v1/track")
            move_to_limits_and_back(client)
            kill_time = measure_stop_time(rig, client, process.kill)
    print(
        f"{quirk_name}: lock {lock_on_s:.1f} s; widest {rig.compute_max_angle_deg():.1f}°;",
        f"stop {stop_time}; kill {kill_time}",
        flush=True,
    )


class TimedMotors:
    """Fake `PtzMotors` that record when their speed steps last changed."""

    def __init__(self):
        self.speed_steps = STOP_STEPS
        self.last_change_time_s = 0.0

    def set_speed_steps(self, speed_steps):
        if speed_steps != self.speed_steps:
            self.last_change_time_s = time.perf_counter()
            self.speed_steps = speed_steps

    def get_position_deg(self):
        return 0.0, 0.0


def measure_stop_latency(quirk_name):
    """Print a stop's latency from `PtzLink` to the motors, at a random phase of speed changes."""
    quirk = QUIRKS[quirk_name]
    motors = TimedMotors()
    latencies_ms = []
    with (
        closing(serve_ptz(quirk.kind, motors, **quirk.options)) as server,
        closing(PtzLink(f"visca:{server.path}")) as link,
    ):
        link.start()
        for _ in range(STOP_COUNT):
            for pan_step in range(3, 12):
                link.set_speed_steps((pan_step, 2, 0))
                time.sleep(random.uniform(0.01, 0.05))
            send_time_s = time.perf_counter()
            link.set_speed_steps(STOP_STEPS, force_stop=True)
            wait_until(lambda: motors.speed_steps == STOP_STEPS)
            latencies_ms.append(1000 * (motors.last_change_time_s - send_time_s))
    median_ms = np.median(latencies_ms)
    print(f"{quirk_name}: a stop arrives in {median_ms:.0f} ms; worst {max(latencies_ms):.0f}")


def main(*quirk_names):
    tune_process()
    for quirk_name in quirk_names or [*QUIRKS, *STREAM_QUIRKS]:
        measure_closed_loop(quirk_name)
        if quirk_name == "every-sony":
            measure_stop_latency(quirk_name)


if __name__ == "__main__":
    main(*sys.argv[1:])
