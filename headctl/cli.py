"""The command-line interface. Each handler defers its heavy imports, for a fast start-up.

Typer derives a flag's name from its parameter, and a command's help text from its docstring.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from headctl.commands.exit_codes import EXIT_FAILURE, exit_on_error
from headctl.config.paths import expand_user_path

if TYPE_CHECKING:
    from headctl.config.schema import Config

app = typer.Typer(
    help="Make any pan/tilt camera head follow a target, with no calibration and no gains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold a password
)
experiment_app = typer.Typer(help="Reproduce the two papers.", no_args_is_help=True)
app.add_typer(experiment_app, name="experiment")

DEFAULT_OUTPUT_DIRECTORY = Path("results")
DEFAULT_SWEEP_COUNTS_BY_SOURCE = {"background": 24, "target": 0}

ConfigPathFlag = Annotated[
    Path | None, Option("--config", metavar="FILE", envvar="HEADCTL_CONFIG", help="YAML settings.")
]
CameraFlag = Annotated[
    str | None,
    Option(
        metavar="SOURCE", help="An index, a device, rpicam, a URL, a video, a directory, or sim."
    ),
]
ServosFlag = Annotated[
    str | None,
    Option(
        metavar="DRIVER:PORT",
        help="arduino, firmata, maestro, feetech, dynamixel or text, with a port; pca9685:BUS; "
        "pimoroni; visca:PORT; onvif://HOST; or sim. Put credentials in the config file.",
    ),
]
TargetFlag = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="face, person, object:LABEL, select, color:NAME, aruco[:ID] or external.",
    ),
]
HostFlag = Annotated[str | None, Option(metavar="H", help="Default: 127.0.0.1.")]
PortFlag = Annotated[int | None, Option(metavar="N", help="Default: 8000.")]
StateDirectoryFlag = Annotated[
    Path | None, Option(metavar="DIR", help="The directory for learned head models.")
]
CarryOverFlag = Annotated[
    str | None,
    Option(metavar="ID", help="The saved rig that is now at this address, or none for a new rig."),
]
SeedFlag = Annotated[int, Option("--seed", min=0, metavar="N", help="The first seed.")]
SeedCountFlag = Annotated[
    int, Option("--seeds", min=1, max=100, metavar="N", help="The number of seeds.")
]
OutputDirectoryFlag = Annotated[
    Path, Option("--out", metavar="DIR", help="The output directory for figures.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object, not tables.")]
SuiteName = Literal[
    "pursuit",
    "wires",
    "styles",
    "steps",
    "scenes",
    "random",
    "lock",
    "rigs",
    "centring",
    "target",
    "recovery",
    "ptz",
]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"headctl {version('headctl')}")
        raise typer.Exit


def _load_command_config(context: typer.Context, **extra_flags: object) -> "Config":
    """Load the config. Each parameter of the command that is named after a setting overrides it."""
    from headctl.config.schema import Config
    from headctl.config.sources import load_config

    flags = {name: value for name, value in context.params.items() if name in Config.model_fields}
    return load_config(context.params["config_path"], **flags, **extra_flags)


def _expand_optional_path(path: Path | None) -> Path | None:
    return None if path is None else expand_user_path(path)


@app.callback()
def _set_environment_defaults(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: FFmpeg logs URLs with passwords


def _prepare_kernels() -> None:
    """Run the first compilation if it is due. Call this before importing a command's module."""
    from headctl.commands.compilation import show_compilation_progress
    from headctl.kernels import prepare_kernels

    prepare_kernels(show_compilation_progress)


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Skip collections during imports, and exclude the imported objects from later ones."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command("run")
def handle_run(
    context: typer.Context,
    config_path: ConfigPathFlag = None,
    camera: CameraFlag = None,
    servos: ServosFlag = None,
    target: TargetFlag = None,
    host: HostFlag = None,
    port: PortFlag = None,
    state_dir: StateDirectoryFlag = None,
    carry_over: CarryOverFlag = None,
    policy: Annotated[str | None, Option(help="predict (the default) or actor-critic.")] = None,
    style: Annotated[str | None, Option(help="tight (the default), or smooth for filming.")] = None,
    recording_path: Annotated[
        Path | None, Option("--record", metavar="FILE", help="Record the run, without images.")
    ] = None,
) -> None:
    """Learn the head model and follow a target. With no flags, the head is simulated."""
    with _suspend_garbage_collection():
        _prepare_kernels()
        from headctl.commands.run import run_application

    with exit_on_error():
        config = _load_command_config(context, follow={"policy": policy, "style": style})
        run_application(config, _expand_optional_path(recording_path))


@app.command("learn")
def handle_learn(
    context: typer.Context,
    config_path: ConfigPathFlag = None,
    camera: CameraFlag = None,
    servos: ServosFlag = None,
    target: TargetFlag = None,
    state_dir: StateDirectoryFlag = None,
    carry_over: CarryOverFlag = None,
    source: Annotated[
        Literal["background", "target"],
        Option(
            case_sensitive=False,
            help="background: identify the head from the image motion. target: train the neural "
            "gas on the distance of a target, which must hold still.",
        ),
    ] = "background",
    sweep_count: Annotated[
        int | None,
        Option(
            "--rounds",
            min=0,
            max=1000,
            help="The number of training sweeps. Default: 24, or 0 with --source target.",
        ),
    ] = None,
) -> None:
    """Learn a new head model, run training sweeps, and print a summary."""
    _prepare_kernels()
    from headctl.commands.learn import learn_head_model

    if sweep_count is None:
        sweep_count = DEFAULT_SWEEP_COUNTS_BY_SOURCE[source]
    with exit_on_error():
        config = _load_command_config(context, sim={"motion": "still"})
        learn_head_model(config, sweep_count, source)


def _register_client_command(name: str, help_text: str) -> None:
    """Add a client command. `headctl.__main__.parse_client_flags` accepts the same flags."""

    @app.command(name, help=help_text)
    def handle_client_command(
        config_path: ConfigPathFlag = None,
        host: HostFlag = None,
        port: PortFlag = None,
        as_json: JsonFlag = False,
    ) -> None:
        from headctl.commands.client import run_client_command

        run_client_command(name, config_path, host, port, as_json)


_register_client_command("status", "Show the status of a running headctl.")
_register_client_command("stop", "Stop a running headctl's head, until `headctl track`.")
_register_client_command("track", "Tell a running headctl to follow its target.")


@app.command("report")
def handle_report(
    recording: Annotated[Path, typer.Argument(metavar="FILE")],
    figure_path: Annotated[
        Path | None, Option("--out", metavar="PNG", help="Default: FILE.png.")
    ] = None,
) -> None:
    """Plot a recording, and replay it through the controller."""
    with exit_on_error():
        _prepare_kernels()
        from headctl.commands.report import create_report

        is_replay_identical = create_report(
            expand_user_path(recording), _expand_optional_path(figure_path)
        )
    raise typer.Exit(0 if is_replay_identical else EXIT_FAILURE)


@app.command("models")
def handle_models(config_path: ConfigPathFlag = None) -> None:
    """Download the detectors' models now: into HEADCTL_MODELS if it is set, or the cache."""
    from headctl.config.sources import load_config
    from headctl.vision.detectors.models import MODEL_FILES

    with exit_on_error():
        models_directory = load_config(config_path).models
        for model_file in MODEL_FILES:
            print(model_file.download_file(models_directory))


@app.command("devices")
def handle_devices() -> None:
    """List cameras, serial ports and I²C boards, and suggest a command. Nothing moves."""
    from headctl.commands.devices import print_devices, print_suggested_command

    print_suggested_command(*print_devices())


@app.command("doctor")
def handle_doctor(
    context: typer.Context,
    config_path: ConfigPathFlag = None,
    camera: CameraFlag = None,
    servos: ServosFlag = None,
    target: TargetFlag = None,
    host: HostFlag = None,
    port: PortFlag = None,
    state_dir: StateDirectoryFlag = None,
    carry_over: CarryOverFlag = None,
) -> None:
    """Check each component of a rig, and suggest a fix for each failure."""
    _prepare_kernels()
    from headctl.commands.doctor import diagnose_rig

    with exit_on_error():
        has_passed = diagnose_rig(_load_command_config(context, sim={"motion": "still"}))
    raise typer.Exit(0 if has_passed else EXIT_FAILURE)


@app.command("init")
def handle_init(
    config_path: Annotated[Path, typer.Argument(metavar="FILE")] = Path("headctl.yaml"),
) -> None:
    """Discover the devices, jog each joint to its safe limits, and write a config file."""
    _prepare_kernels()
    from headctl.commands.init import create_config_file

    with exit_on_error():
        create_config_file(expand_user_path(config_path))


@app.command("firmware")
def handle_firmware(
    output_directory: Annotated[Path, typer.Argument(metavar="DIR")],
    servos: Annotated[
        Literal["arduino", "text"],
        Option(case_sensitive=False, help="arduino: an Uno or Nano. text: any other board."),
    ] = "arduino",
) -> None:
    """Write a sketch for the Arduino IDE into DIR."""
    from headctl.commands.firmware import write_sketch

    with exit_on_error():
        write_sketch(expand_user_path(output_directory), servos)


@app.command("bench")
def handle_bench(
    suite_name: Annotated[
        SuiteName, Option("--part", case_sensitive=False, help="The benchmark suite to run.")
    ] = "pursuit",
    tracks_directory: Annotated[
        Path | None, Option("--tracks", metavar="DIR", help="CSV files of t,x,y,z.")
    ] = None,
    up_axis: Annotated[
        Literal["x", "y", "z"] | None,
        Option(
            "--up",
            case_sensitive=False,
            help="The tracks' up axis; by default, inferred for each track.",
        ),
    ] = None,
    heads_per_class: Annotated[
        int | None, Option("--heads", min=1, max=1000, help="The number of heads of each class.")
    ] = None,
    include_mujoco: Annotated[
        bool, Option("--mujoco", help="Add an STS3215 servo, in MuJoCo.")
    ] = False,
    first_seed: SeedFlag = 0,
    output_directory: OutputDirectoryFlag = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Measure headctl against a tuned PID on simulated heads."""
    with exit_on_error():
        _prepare_kernels()
        from headctl.commands.bench import run_benchmark

        run_benchmark(
            suite_name,
            _expand_optional_path(tracks_directory),
            up_axis,
            heads_per_class,
            first_seed,
            expand_user_path(output_directory),
            as_json,
            include_mujoco,
        )


@app.command("sim")
def handle_sim(
    servos: Annotated[
        str, Option(metavar="DRIVER", help="The board or PTZ camera to emulate.")
    ] = "maestro",
    head: Annotated[str, Option(help="hobby, smart, geared, netcam, digital or any.")] = "hobby",
    motion: Annotated[str, Option(help="still, sway, wander, stop-and-go or swing.")] = "still",
    scene: Annotated[str, Option(help="room, blank, clock, robot or moving-base.")] = "room",
    speeds: Annotated[
        str, Option(help="PTZ: telycam, evi-d100, evi-d30, one-speed or aw-he40.")
    ] = "telycam",
    delay_s: Annotated[float, Option(help="PTZ: the delay from a command to the image.")] = 0.2,
    rest_s: Annotated[float, Option(help="Seconds before the motion begins.")] = 0.0,
    target: Annotated[str, Option(metavar="KIND", help="color:NAME or aruco:ID.")] = "color:red",
    seed: Annotated[int, Option(help="Selects the head, its mounting and the motion.")] = 0,
    port: Annotated[
        int, Option(min=0, max=65535, help="The stream's port; 0 selects a free one.")
    ] = 0,
    ground_truth_path: Annotated[
        Path | None, Option("--truth", metavar="FILE", help="Log the true error as CSV.")
    ] = None,
) -> None:
    """Serve a simulated head through real interfaces: a video URL and a serial port."""
    _prepare_kernels()
    from headctl.commands.simulate import run_simulator
    from headctl.config.sources import load_config

    sim_settings = {
        "head": head,
        "motion": motion,
        "scene": scene,
        "rest_s": rest_s,
        "seed": seed,
        "speeds": speeds,
        "delay_s": delay_s,
    }
    with exit_on_error():
        config = load_config(camera="sim", servos="sim", target=target, sim=sim_settings)
        run_simulator(config, servos.lower(), port, ground_truth_path)


@experiment_app.command("neural-gas")
def handle_neural_gas(
    first_seed: SeedFlag = 0,
    seed_count: SeedCountFlag = 5,
    sample_count: Annotated[
        int, Option("--samples", min=100, max=10**7, help="The maximum number of samples in a run.")
    ] = 100_000,
    output_directory: OutputDirectoryFlag = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Learn the paper's function from the distance alone, with and without each extension."""
    with exit_on_error():
        _prepare_kernels()
        from headctl.commands.experiment import run_experiment

        seeds = range(first_seed, first_seed + seed_count)
        run_experiment(
            "neural-gas", seeds, sample_count, expand_user_path(output_directory), as_json
        )


@experiment_app.command("head")
def handle_head(
    first_seed: SeedFlag = 0,
    seed_count: SeedCountFlag = 5,
    sample_count: Annotated[
        int,
        Option(
            "--samples",
            min=100,
            max=10**7,
            help="The maximum number of moves of the rule as published.",
        ),
    ] = 10_000,
    output_directory: OutputDirectoryFlag = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Plot learning curves on simulated heads, for the rule as published and for headctl's."""
    with exit_on_error():
        _prepare_kernels()
        from headctl.commands.experiment import run_experiment

        seeds = range(first_seed, first_seed + seed_count)
        run_experiment("head", seeds, sample_count, expand_user_path(output_directory), as_json)


@experiment_app.command("hill-car")
def handle_hill_car(
    first_seed: SeedFlag = 0,
    seed_count: SeedCountFlag = 5,
    sample_count: Annotated[
        int, Option("--samples", min=5000, max=10**7, help="The number of training steps.")
    ] = 300_000,
    output_directory: OutputDirectoryFlag = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
    network: Annotated[
        Literal["sigmoid", "rbf", "gauss-sigmoid"] | None,
        Option(case_sensitive=False, help="Run only this network."),
    ] = None,
) -> None:
    """Compare the three networks as actor-critics, against the optimum."""
    with exit_on_error():
        _prepare_kernels()
        from headctl.commands.experiment import run_experiment

        seeds = range(first_seed, first_seed + seed_count)
        run_experiment(
            "hill-car", seeds, sample_count, expand_user_path(output_directory), as_json, network
        )
