"""Check that a change to the code leaves every command the same.

    python -m benchmarks.replay record DIRECTORY   # before the change
    python -m benchmarks.replay check DIRECTORY    # after it, on the same machine

The recordings depend on the CPU, so none is committed.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from headctl.bench.harness.ptz_rig import PtzRig
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig
from headctl.bench.harness.runner import run_in_parallel
from headctl.bench.suites.scenarios import make_remounted_spec
from headctl.control import messages
from headctl.control.controller import Controller
from headctl.control.settings import FollowSettings
from headctl.recording.reader import read_recording
from headctl.recording.recorder import Recorder
from headctl.runtime.process import tune_process
from sim.head import SimHead, Target
from sim.motions import delay_motion, make_sway_motion
from sim.ptz import SPEED_STEP_COUNTS, PtzHead, draw_ptz
from sim.scene import Scene
from sim.specs import draw_head


class RecordingController:
    """Records a controller's inputs and outputs, as the control loop does."""

    def __init__(self, recording_path, step_counts):
        settings = FollowSettings(home_after_s=1)
        arguments = settings, SERVO_LIMITS_DEG, (0.0, 0.0), None, [], step_counts
        self.recorder = Recorder(recording_path)
        self.recorder.record_header(*arguments)
        self.controller = Controller(*arguments)
        self.predict_frame = self.controller.predict_frame
        self.visited_modes = set()

    def step(self, now_s, observation, requests):
        for request in requests:
            with self.recorder.record_request(request) as recorded_request:
                self.controller.handle_request(now_s, recorded_request)
        action = self.controller.step(now_s, observation)
        report = self.controller.get_report()
        self.recorder.record_step(
            now_s, observation, action.setpoint_deg, report, self.controller.head_model
        )
        self.visited_modes.add(report.mode)
        return action


def send_requests_and_run(rig, duration_s, *new_requests):
    rig.requests += new_requests
    rig.run_until(rig.now_s + duration_s)


def exercise_requests(rig):
    send_requests_and_run(rig, 9)
    send_requests_and_run(rig, 2, messages.Configure({"style": "smooth", "aim": (0.4, 0.4)}))
    send_requests_and_run(rig, 3, messages.Configure({"style": "tight", "policy": "actor-critic"}))
    send_requests_and_run(
        rig, 1, messages.Pick((0.4, 0.4)), messages.AddIgnoreZone((0.0, 0.0, 0.1, 0.1))
    )
    send_requests_and_run(rig, 1, messages.Look(0.6, 0.5), messages.Jog(0.1, -0.1))
    send_requests_and_run(rig, 1, messages.Move(5, 5), messages.Home())
    send_requests_and_run(rig, 1, messages.Stop())
    send_requests_and_run(
        rig, 2, messages.Track(), messages.LoadModel(rig.controller.controller.head_model)
    )
    send_requests_and_run(rig, 1, messages.DeviceFault("no frames"))
    send_requests_and_run(rig, 7, messages.DeviceFault(None), messages.Learn(1))


def exercise_faults(rig):
    head = rig.head
    send_requests_and_run(rig, 7)
    head.spec = make_remounted_spec(head.spec)
    send_requests_and_run(rig, 8)
    head.targets[0].is_hidden = lambda time_s: True
    send_requests_and_run(rig, 7, messages.Configure({"idle": "scan"}))
    head.targets[0].is_hidden = lambda time_s: False
    head.scene = replace(head.scene, is_frozen=True)
    send_requests_and_run(rig, 4)
    head.scene = replace(head.scene, is_frozen=False)
    send_requests_and_run(rig, 5, messages.Track())


def exercise_servo_failures(rig):
    rig.head.channels[1].is_powered = False
    send_requests_and_run(rig, 14)
    rig.head.channels[1].is_powered = True
    send_requests_and_run(rig, 1, messages.Stop(), messages.ServosRestarted(None))
    send_requests_and_run(rig, 10, messages.Track())


def exercise_low_texture(rig):
    rig.head.scene = Scene(is_blank=True)
    rig.head.targets[0].motion = lambda time_s: (5, 3)
    send_requests_and_run(rig, 7)
    send_requests_and_run(rig, 8, messages.Practise(2))


def exercise_zoom_and_override(rig):
    rig.head.targets[0].motion = lambda time_s: (5 + time_s / 10, 3)
    send_requests_and_run(rig, 7)
    send_requests_and_run(rig, 6, messages.Configure({"size": 0.2}))
    rig.head.command_speed_steps(rig.now_s, (-14, 0, 0))
    send_requests_and_run(rig, 2)
    rig.head.command_speed_steps(rig.now_s, (0, 0, 0))
    send_requests_and_run(rig, 6, messages.Track())


SCENARIOS = {
    "servo-requests": exercise_requests,
    "servo-faults": exercise_faults,
    "servo-failures": exercise_servo_failures,
    "servo-low-texture": exercise_low_texture,
    "ptz-requests": exercise_requests,
    "ptz-faults": exercise_faults,
    "ptz-zoom": exercise_zoom_and_override,
    "ptz-zoom-unreported": exercise_zoom_and_override,
}


def record_scenario(name, recording_path):
    """Record one of `SCENARIOS`. Return a message that lists the modes it visited, and True."""
    tune_process()
    targets = [Target(delay_motion(make_sway_motion(1), 4))]
    if name.startswith("ptz"):
        controller = RecordingController(recording_path, SPEED_STEP_COUNTS)
        rig = PtzRig(PtzHead(draw_ptz("telycam", 1), targets), controller)
        rig.position_report_scale = 0 if name.endswith("unreported") else -1
    else:
        controller = RecordingController(recording_path, None)
        rig = Rig(SimHead(draw_head("hobby", 1), targets), controller)
    SCENARIOS[name](rig)
    controller.recorder.close()
    return f"{name}: {json.dumps(sorted(controller.visited_modes))}", True


def check_scenario(name, recording_path):
    """Replay a recording. Return a message, and whether every step gave the recorded output."""
    tune_process()
    recording = read_recording(recording_path.read_bytes().splitlines())
    if recording.first_invalid_line_number:
        return f"{name}: cannot read line {recording.first_invalid_line_number}", False
    if recording.first_difference_s is not None:
        return f"{name}: differs from {recording.first_difference_s:.2f} s on", False
    return f"{name}: the same in {len(recording.rows)} steps", True


def main(action_name, directory, *scenario_names):
    Path(directory).mkdir(exist_ok=True)
    run_scenario = {"record": record_scenario, "check": check_scenario}[action_name]
    jobs = [(name, Path(directory, f"{name}.jsonl")) for name in scenario_names or SCENARIOS]
    lines, successes = zip(*run_in_parallel(action_name, run_scenario, jobs), strict=True)
    print("\n".join(lines))
    return 0 if all(successes) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
