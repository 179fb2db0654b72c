"""`headctl run`: run the control loop and the HTTP service until a signal or an internal error."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from headctl.commands.terminal import install_signal_handlers, log, show_status, start_logging
from headctl.config.schema import Config
from headctl.config.tuning import apply_tuning
from headctl.control.messages import Stop
from headctl.runtime.factory import Application
from headctl.runtime.process import tune_process
from headctl.service.address import format_url
from headctl.service.server import create_listening_socket
from headctl.service.service import run_service
from headctl.storage.overrides import RuntimeOverrides
from headctl.storage.rig_registry import claim_rig
from headctl.types import Pair


def run_application(config: Config, recording_path: Path | None) -> None:
    start_logging()
    tune_process()
    with ExitStack() as stack:
        stack.enter_context(apply_tuning(config.tuning))
        listener = stack.enter_context(create_listening_socket(config.host, config.port))
        command = f"`headctl run` at {format_url(*listener.getsockname()[:2])}"
        registry = stack.enter_context(claim_rig(config, command, is_stoppable=True))
        application = Application(config, recording_path, registry=registry)
        attach_baseline(application)
        stack.enter_context(application.overrides.retry_saves())
        _log_overrides(application.overrides)
        if application.overrides.is_stopped or registry.warning:
            application.loop.post(Stop())
        loop = stack.enter_context(application.loop)
        application.save_overrides()  # stores the aim point of each zone new in the config file
        page_url = stack.enter_context(run_service(application, listener))
        shutdown_event = install_signal_handlers()
        generated_token = page_url.partition("?token=")[2]
        if generated_token:
            log.info("HEADCTL_TOKEN is not set, so the token for this run is: %s", generated_token)
        log.info("Serving on %s (Ctrl-C to quit)", page_url)
        show_status(application, shutdown_event)
    if failure := loop.snapshot.failure:
        raise OSError(failure)


def attach_baseline(application: Application) -> None:
    """Let the page compare a simulated head with a PID baseline, which is imported on first use."""
    simulation = application.simulation
    if simulation is None:
        return

    def start_baseline() -> Callable[[], list[Pair]]:
        from headctl.bench.baselines.live_pid import LivePid

        settings = application.config.sim
        baseline = LivePid(simulation.camera.servos, settings.motion, settings.seed)
        return baseline.compute_error_history

    application.start_baseline = start_baseline


def _log_overrides(overrides: RuntimeOverrides) -> None:
    if overrides.dropped_names:
        log.warning(
            "New values in the config file or environment replace these run-time overrides: %s",
            ", ".join(overrides.dropped_names),
        )
    if overrides.active_overrides:
        log.info(
            "Overrides from an earlier run apply until DELETE /v1/settings: %s",
            ", ".join(overrides.active_overrides),
        )
