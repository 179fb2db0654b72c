"""`headctl report`: summarise, plot and replay a recording."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.progress import open as open_with_progress

from headctl.commands.terminal import console
from headctl.control.messages import Mode
from headctl.errors import ConfigError
from headctl.learning.summary import ModelSummary
from headctl.recording.reader import COLUMN_NAMES, Recording, read_recording

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
COLUMN_NAMES_BY_PANEL = {
    "error, px": ["error_px"],
    "commands, °": ["pan_deg", "tilt_deg"],
    "mode": ["mode"],
    "frame timing, s": ["gap_s", "latency_s"],
    "learned delay, s": ["delay_s"],
    "gas samples": ["gas_sample_count"],
    "mean reward, px": ["mean_reward_px"],
}


def create_report(recording_path: Path, figure_path: Path | None) -> bool:
    """Print a summary and save a figure. Return False if the replay's commands or modes differ."""
    figure_path = figure_path or recording_path.with_name(f"{recording_path.name}.png")
    is_same_file = figure_path.resolve() == recording_path.resolve()
    if is_same_file or figure_path.suffix.lower() not in FIGURE_SUFFIXES:
        raise ConfigError("--out must differ from FILE, and end in .png, .svg or .pdf")
    recording = _load_recording(recording_path)
    if line_number := recording.first_invalid_line_number:
        print(f"The recording is truncated at line {line_number}; the lines before it are used.")
    model_description = _describe_model(recording)
    _print_mode_statistics(recording)
    print(model_description)
    _plot_recording(recording, model_description).savefig(figure_path, dpi=90)
    print(f"Figure: {figure_path}")
    print(_describe_replay(recording))
    return recording.first_difference_s is None


def _load_recording(path: Path) -> Recording:
    with open_with_progress(
        path, "rb", description="Replaying", console=console, disable=not console.is_terminal
    ) as file:
        try:
            return read_recording(file)
        except ValueError as error:
            raise ConfigError(f"cannot read {path}: {error}") from None


def _describe_model(recording: Recording) -> str:
    if recording.model:
        return "\n".join(ModelSummary.from_model(recording.model, recording.reference_scale).words)
    if recording.is_replayed:
        return "No head model was learned."
    return "The recording contains no head model."


def _print_mode_statistics(recording: Recording) -> None:
    """Print each mode's fraction of the steps, and its RMS error while the target was detected."""
    times_s, errors_px, _, _, mode_indices, *_ = recording.rows.T
    print(f"{len(times_s)} steps over {times_s.max(initial=0):.1f} s.")
    for index, mode in enumerate(Mode):
        mode_mask = mode_indices == index
        if not mode_mask.any():
            continue
        line = f"  {mode}: {mode_mask.mean():.0%}"
        measured_errors_px = errors_px[mode_mask & np.isfinite(errors_px)]
        if len(measured_errors_px):
            line += f", RMS error {np.sqrt(np.mean(measured_errors_px**2)):.1f} px"
        print(line)


def _describe_replay(recording: Recording) -> str:
    if not recording.is_replayed:
        return "The recording has an older format, so it is plotted with no replay."
    if recording.first_difference_s is None:
        return "The replay gave the same commands and modes."
    return (
        f"The replay differs from {recording.first_difference_s:.2f} s on: the recording may be "
        "from another version of headctl."
    )


def _plot_recording(recording: Recording, title: str) -> Figure:
    columns = dict(zip(COLUMN_NAMES, recording.rows.T, strict=True))
    figure = Figure(figsize=(11, 13), layout="constrained")
    panels = figure.subplots(len(COLUMN_NAMES_BY_PANEL), sharex=True)
    for axes, (label, column_names) in zip(panels, COLUMN_NAMES_BY_PANEL.items(), strict=True):
        for name in column_names:
            axes.plot(columns["time_s"], columns[name], linewidth=0.8, label=name)
        axes.set_ylabel(label)
        if all(np.isnan(columns[name]).all() for name in column_names):
            axes.text(0.5, 0.5, "no data", ha="center", va="center", transform=axes.transAxes)
            axes.set_yticks([])
        if len(column_names) > 1:
            axes.legend(loc="upper right")
        if label == "mode":
            axes.set_yticks(range(len(Mode)), list(Mode))
    panels[-1].set_xlabel("seconds")
    figure.suptitle(title, fontsize=9)
    return figure
