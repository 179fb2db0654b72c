"""`headctl bench`: run one benchmark suite, and print its result."""

from importlib.util import find_spec
from pathlib import Path

from headctl.bench.harness.trials import MUJOCO
from headctl.bench.suites import (
    centring,
    ptz,
    pursuit,
    robustness,
    scenes,
    startup,
    step_response,
    styles,
    target_loop,
)
from headctl.commands.results import print_result
from headctl.errors import ConfigError
from sim.recordings import RecordingError, read_recordings
from sim.specs import ALL_HEAD_CLASSES, HEAD_CLASSES

DEFAULT_HEADS_PER_CLASS = 5
HEADS_PER_CLASS_BY_SUITE = {
    "wires": 1,
    "styles": 3,
    "scenes": 3,
    "lock": 75,
    "centring": 3,
    "random": 75,
    "ptz": 2,
    "target": 25,
}
ALL_CLASSES_SUITE_NAMES = ("pursuit", "wires", "steps")
MUJOCO_SUITE_NAMES = ("pursuit", "wires")
SUITES_WITH_RECORDINGS = {
    "lock": startup.run_lock_on_suite,
    "centring": centring.run_centring_suite,
}
SUITES = {
    "styles": styles.run_styles_suite,
    "steps": step_response.run_step_response_suite,
    "scenes": scenes.run_scenes_suite,
    "random": robustness.run_random_heads_suite,
    "rigs": startup.run_rigs_suite,
    "ptz": ptz.run_ptz_suite,
    "target": target_loop.run_target_loop_suite,
    "recovery": robustness.run_recovery_suite,
}


def run_benchmark(
    suite_name: str,
    tracks_directory: Path | None,
    up_axis: str | None,
    heads_per_class: int | None,
    first_seed: int,
    output_directory: Path,
    as_json: bool,
    include_mujoco: bool,
) -> None:
    try:
        recordings = read_recordings(tracks_directory, up_axis) if tracks_directory else []
    except RecordingError as error:
        raise ConfigError(str(error)) from None
    if not heads_per_class:
        heads_per_class = HEADS_PER_CLASS_BY_SUITE.get(suite_name, DEFAULT_HEADS_PER_CLASS)
    seeds = range(first_seed, first_seed + heads_per_class)
    head_classes = list(ALL_HEAD_CLASSES if suite_name in ALL_CLASSES_SUITE_NAMES else HEAD_CLASSES)
    if include_mujoco:
        if suite_name not in MUJOCO_SUITE_NAMES or not find_spec(MUJOCO):
            raise ConfigError("--mujoco requires --part pursuit or wires, and `pip install mujoco`")
        head_classes.append(MUJOCO)

    if suite_name == "pursuit":
        output_directory.mkdir(parents=True, exist_ok=True)
        result = pursuit.run_pursuit_suite(head_classes, seeds, recordings, output_directory)
    elif suite_name == "wires":
        from headctl.bench.suites.real_time import run_real_time_suite  # POSIX only

        result = run_real_time_suite(head_classes, seeds, recordings)
    elif suite_name in SUITES_WITH_RECORDINGS:
        result = SUITES_WITH_RECORDINGS[suite_name](head_classes, seeds, recordings)
    else:
        result = SUITES[suite_name](head_classes, seeds)
    print_result(result, as_json)
    if "figure" in result.data and not as_json:
        print(f"Figure: {result.data['figure']}")
