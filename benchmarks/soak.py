"""A soak test: hours of simulated time, with a random fault each minute.

Usage: python -m benchmarks.soak [HOURS [CLASS [SEED]]]
"""

import random
import resource
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from headctl.bench.harness.rig import make_rig
from headctl.bench.suites.scenarios import make_remounted_spec
from headctl.control.messages import DeviceFault, Move, Stop, Track
from headctl.runtime.process import tune_process
from sim.head import Target
from sim.motions import cycle_motions, make_sway_motion, make_wander_motion
from sim.specs import draw_head

EPISODE_DURATION_S = 60
FAULT_START_S = 2
# An episode is scored from the sum of these two until its end.
FAULT_DURATION_S = 12
RECOVERY_DURATION_S = 28
EPISODES_PER_HOUR = 3600 // EPISODE_DURATION_S
# An episode with a larger error is printed.
MAX_EXPECTED_ERROR_PX = 12
MAX_EXPECTED_NETCAM_ERROR_PX = 40


@dataclass(frozen=True)
class EpisodeResult:
    fault_name: str
    error_px: float  # RMS, after recovery
    max_command_deg: float
    peak_memory_mb: float


def advance_simulation(rig, duration_s):
    rig.run_until(rig.now_s + duration_s)


def override_attribute(rig, owner, name, value, duration_s=FAULT_DURATION_S):
    original_value = getattr(owner, name)
    setattr(owner, name, value)
    advance_simulation(rig, duration_s)
    setattr(owner, name, original_value)


def send_request_pair(rig, first_request, second_request, interval_s):
    rig.requests.append(first_request)
    advance_simulation(rig, interval_s)
    rig.requests.append(second_request)


def make_fault_injectors(rig, rng):
    """Return, by name, functions that each inject one fault at the rig's current time."""
    head = rig.head
    spec = head.spec
    target = head.targets[0]
    motion = target.motion
    start_s = rig.now_s

    def get_direction_beyond_limit_deg(time_s):
        azimuth_deg, elevation_deg = motion(time_s)
        shift_deg = np.interp(time_s - start_s, (0, 3, 9, 12), (0, 55, 55, 0))
        return azimuth_deg + shift_deg, elevation_deg

    def cross_with_distractor():
        azimuth_deg, elevation_deg = motion(start_s + 4)
        head.targets.append(
            Target(lambda time_s: (azimuth_deg + 12 * (time_s - start_s - 4), elevation_deg))
        )
        advance_simulation(rig, 8)
        head.targets.pop()

    def remount_camera():
        head.spec = make_remounted_spec(spec, rng.uniform(0, 360))

    def move_manually():
        send_request_pair(rig, Move(rng.uniform(-9, 9), rng.uniform(-9, 9)), Track(), 5)

    def make_override(*arguments):
        return partial(override_attribute, rig, *arguments)

    dim_spec = replace(spec, fps=spec.fps / 2, camera_delay_s=spec.camera_delay_s + 0.5 / spec.fps)
    return {
        "frame jitter": make_override(head, "spec", replace(spec, frame_jitter_s=0.03)),
        "dim light": make_override(head, "spec", dim_spec),
        "obstruction": make_override(head.pan, "stops_deg", (-90, head.pan.motor_deg + 3)),
        "power loss": make_override(rng.choice(head.channels), "is_powered", False, 5),
        "remount": remount_camera,
        "target beyond a limit": make_override(target, "motion", get_direction_beyond_limit_deg),
        "distractor": cross_with_distractor,
        "short occlusion": make_override(target, "is_hidden", lambda time_s: True, 1.2),
        "long occlusion": make_override(target, "is_hidden", lambda time_s: True),
        "stop": partial(send_request_pair, rig, Stop(), Track(), 5),
        "manual move": move_manually,
        "device fault": partial(
            send_request_pair, rig, DeviceFault("unplugged"), DeviceFault(None), 4
        ),
    }


def run_soak_test(episode_count, head_class="hobby", seed=0):
    """Yield an `EpisodeResult` for each episode. The first has no fault."""
    rng = random.Random(seed)
    # The motion repeats every two episodes, so that any two hours can be compared.
    cycle = cycle_motions([make_sway_motion(seed), make_wander_motion(seed)], 0, EPISODE_DURATION_S)
    spec = draw_head(head_class, seed)
    rig = make_rig(spec, lambda time_s: cycle(time_s % (2 * EPISODE_DURATION_S)), seed)
    for episode_index in range(episode_count):
        start_s = episode_index * EPISODE_DURATION_S
        rig.run_until(start_s + FAULT_START_S)
        fault_name, inject_fault = rng.choice(list(make_fault_injectors(rig, rng).items()))
        if episode_index > 0:
            inject_fault()
        rig.run_until(start_s + EPISODE_DURATION_S)
        yield EpisodeResult(
            fault_name=fault_name,
            error_px=rig.compute_rms_error_px(start_s + FAULT_DURATION_S + RECOVERY_DURATION_S),
            max_command_deg=rig.compute_max_command_deg(),
            peak_memory_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )
        rig.ground_truth = []
        rig.commands = rig.commands[-1:]


def print_hour_summary(hour, results):
    error_px = np.sqrt(np.mean([result.error_px**2 for result in results]))
    max_command_deg = max(result.max_command_deg for result in results)
    print(
        f"hour {hour}: RMS {error_px:.2f} px, widest command {max_command_deg:.1f}°,",
        f"peak memory {results[-1].peak_memory_mb:.0f} MB",
        flush=True,
    )


def main(hours="8", head_class="hobby", seed="0"):
    tune_process()
    max_error_px = MAX_EXPECTED_NETCAM_ERROR_PX if head_class == "netcam" else MAX_EXPECTED_ERROR_PX
    results = []
    for result in run_soak_test(round(EPISODES_PER_HOUR * float(hours)), head_class, int(seed)):
        results.append(result)
        if result.error_px > max_error_px:
            print(
                f"minute {len(results)}: {result.error_px:.0f} px,",
                f"{RECOVERY_DURATION_S} s after `{result.fault_name}`",
                flush=True,
            )
        if len(results) % EPISODES_PER_HOUR == 0:
            print_hour_summary(len(results) // EPISODES_PER_HOUR, results[-EPISODES_PER_HOUR:])


if __name__ == "__main__":
    main(*sys.argv[1:])
