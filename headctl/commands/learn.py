"""`headctl learn`: identify, train and save a new head model."""

import time

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from headctl.commands.terminal import console, install_signal_handlers, start_logging
from headctl.config.schema import Config
from headctl.config.tuning import apply_tuning
from headctl.control.messages import Learn, LearningSource, Mode, Report
from headctl.diagnostics import Code
from headctl.learning.summary import ModelSummary
from headctl.observation import compute_reference_scale
from headctl.runtime.factory import Application, make_store
from headctl.runtime.loop import Loop, Snapshot
from headctl.runtime.process import tune_process
from headctl.storage.rig_registry import claim_rig

PROGRESS_TIMEOUT_S = 30.0
POLL_INTERVAL_S = 0.1
EXIT_INTERRUPTED = 130  # 128 + SIGINT


def learn_head_model(config: Config, sweep_count: int, source: LearningSource) -> None:
    """Raise Refused if the rig cannot learn from `source`, and OSError if learning fails.

    The loop does not autosave, so that a failed target loop leaves the saved model unchanged.
    """
    start_logging()
    tune_process()
    with apply_tuning(config.tuning), claim_rig(config, "`headctl learn`"):
        store = make_store(config)
        application = Application(config, is_autosave_enabled=False)
        if application.simulation and source == "target":
            application.simulation.scene_editor.moving = False  # the motion `still` oscillates
        # Posted before start-up, so that the head makes no move under the saved model.
        start_future = application.loop.post(Learn(sweep_count, source))
        with application.loop as loop:
            saved_model = start_future.result().head_model
            try:
                with _create_progress_bar() as progress_bar:
                    _train_model(loop, progress_bar)
            finally:  # a new model is also saved if its training sweeps are interrupted
                snapshot = loop.snapshot
                model = snapshot.head_model
                if model and model is not saved_model:
                    store.save(model)
        _print_summary(snapshot)
        print(f"Saved in {store.path}")


def _create_progress_bar() -> Progress:
    description_column = TextColumn("{task.description}", markup=False)
    return Progress(BarColumn(), TaskProgressColumn(), description_column, console=console)


def _train_model(loop: Loop, progress_bar: Progress) -> None:
    """Block until training ends.

    Raise OSError if the target loop fails, or after `PROGRESS_TIMEOUT_S` without progress.
    """
    shutdown_event = install_signal_handlers()
    task_id = progress_bar.add_task("", total=1)
    last_progress_s = time.monotonic()
    max_progress = 0.0
    report = loop.snapshot.report
    while report.progress < 1:
        if shutdown_event.wait(POLL_INTERVAL_S):
            raise typer.Exit(EXIT_INTERRUPTED)
        if failure := loop.snapshot.failure:
            raise OSError(failure)
        report = loop.snapshot.report
        if failure := _get_target_loop_failure(report):
            raise OSError(failure)
        progress_bar.update(task_id, completed=report.progress, description=report.reason)
        if report.progress > max_progress and report.mode is not Mode.FAULT:
            max_progress = report.progress
            last_progress_s = time.monotonic()
        elif time.monotonic() - last_progress_s > PROGRESS_TIMEOUT_S:
            raise OSError(
                f"learning made no progress for {PROGRESS_TIMEOUT_S:g} s: {report.reason}"
            )
    progress_bar.update(task_id, description="done")


def _get_target_loop_failure(report: Report) -> str | None:
    warnings_by_code = dict(zip(report.warning_codes, report.warnings, strict=True))
    return warnings_by_code.get(Code.TARGET_LOOP_FAILED)


def _print_summary(snapshot: Snapshot) -> None:
    assert snapshot.head_model
    height_px, width_px = snapshot.frame.image.shape[:2]
    reference_scale = compute_reference_scale(width_px, height_px)
    summary = ModelSummary.from_model(snapshot.head_model, reference_scale)
    print("\n".join([*summary.words, _describe_gas(snapshot.report), *snapshot.warnings]))


def _describe_gas(report: Report) -> str:
    reward_text = "no mean reward yet"
    if report.mean_reward_px is not None:
        reward_text = f"a mean reward of {report.mean_reward_px:.1f} px"
    return f"The neural gas has {report.gas_sample_count} samples, and {reward_text}."
