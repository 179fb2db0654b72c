"""PTZ cameras on the real-time rig, on an idle machine.

Usage: python -m benchmarks.ptz [PROTOCOL ...]
"""

import signal
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

from headctl.bench.harness.processes import wait_until
from headctl.bench.harness.real_time_rig import RealTimeRig, make_camera
from headctl.runtime.process import tune_process

MOVE_TIMEOUT_S = 8
STOP_WINDOW_S = 2
SAMPLE_INTERVAL_S = 0.01
SPEED_SAMPLE_COUNT = 10  # the first samples after a fault, which give the speed
REST_TOLERANCE_DEG = 0.02


def make_ptz_camera():
    return make_camera(head="ptz", speeds="evi-d100")


def measure_stop_time(rig, client, inject_fault):
    """Call `inject_fault` during a long pan. Return, as text, the time to rest and the speed."""

    def get_pan_deg():
        return rig.camera.servos.get_position_deg()[0]

    client.post("/v1/move", json={"pan_deg": -40}).raise_for_status()
    wait_until(lambda: get_pan_deg() < -30, MOVE_TIMEOUT_S)
    client.post("/v1/move", json={"pan_deg": 40}).raise_for_status()
    wait_until(lambda: get_pan_deg() > -22, MOVE_TIMEOUT_S)
    samples = []
    start_s = rig.now_s
    inject_fault()
    while rig.now_s < start_s + STOP_WINDOW_S:
        samples.append((rig.now_s - start_s, get_pan_deg()))
        time.sleep(SAMPLE_INTERVAL_S)
    times_s, pans_deg = np.array(samples).T
    speed_deg_s = np.ptp(pans_deg[:SPEED_SAMPLE_COUNT]) / times_s[SPEED_SAMPLE_COUNT - 1]
    stop_time_s = times_s[abs(pans_deg - pans_deg[-1]) > REST_TOLERANCE_DEG][-1]
    return f"{stop_time_s:.2f} s from {speed_deg_s:.0f}°/s"


def make_faults(rig, process):
    """Return (label, inject_fault, clear_fault) for each fault that the process survives."""

    def set_frozen(is_frozen):
        rig.head.scene = replace(rig.head.scene, is_frozen=is_frozen)

    def stop_stream():
        rig.video_server._stop_event.set()  # unlike `close`, this does not block

    def restart_stream():
        rig.video_server.close()
        rig.reopen_video_server()

    suspend_process = partial(process.send_signal, signal.SIGSTOP)
    resume_process = partial(process.send_signal, signal.SIGCONT)
    return [
        ("SIGSTOP", suspend_process, resume_process),
        ("a frozen picture", partial(set_frozen, True), partial(set_frozen, False)),
        ("a lost stream", stop_stream, restart_stream),
    ]


def run_protocol_benchmark(protocol):
    with RealTimeRig(make_ptz_camera(), protocol) as rig, rig.run_server() as (process, client):
        wait_until(lambda: any(rig.head.speed_steps))
        print(f"{protocol}: lock {rig.measure_settling_time_s(rig.now_s, 8):.1f} s", flush=True)
        rig.repeat_wander_motion(60)
        time.sleep(10)
        print(f"  pursuit {rig.compute_rms_error_px(rig.now_s - 6):.1f} px")
        for label, inject_fault, clear_fault in make_faults(rig, process):
            stop_time = measure_stop_time(rig, client, inject_fault)
            print(f"  at rest after {label}: {stop_time}", flush=True)
            clear_fault()
            time.sleep(1)
            wait_until(lambda: client.get("/v1/status").json()["mode"] != "fault")
        print(f"  at rest after kill -9: {measure_stop_time(rig, client, process.kill)}")
        print(f"  widest pose {rig.compute_max_angle_deg():.1f}°", flush=True)


def main(*protocols):
    tune_process()
    for protocol in protocols or ("visca", "onvif"):
        run_protocol_benchmark(protocol)


if __name__ == "__main__":
    main(*sys.argv[1:])
