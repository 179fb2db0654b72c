import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from headctl.bench.harness.processes import wait_until
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.control.messages import (
    AddIgnoreZone,
    Configure,
    Learn,
    LoadModel,
    Look,
    Mode,
    Move,
    Pick,
    Stop,
    Track,
)
from headctl.recording.reader import COLUMN_NAMES, read_recording
from headctl.recording.recorder import Recorder
from headctl.runtime.factory import Application


@pytest.fixture(scope="module")
def recording_directory(tmp_path_factory):
    """Record a run with no model, and one with the saved model, each with every request type."""
    directory = tmp_path_factory.mktemp("recordings")
    for name in ("first", "second"):
        with Application(
            load_config(state_dir=directory, sim={"rest_s": 3}), directory / name
        ).loop as loop:
            wait_until(lambda loop=loop: loop.snapshot.report.mode is Mode.TRACKING)
            settings = Configure({"aim": (0.4, 0.5)})
            for request in (
                Move(1, None),
                Move(99, 0),
                Look(0.6, 0.5),
                Stop(),
                Track(),
                settings,
                Pick((0.5, 0.5)),
                Pick(id=1),
                AddIgnoreZone((0.0, 0.0, 0.1, 0.1)),
                LoadModel(loop.snapshot.head_model.copy()),
            ):
                index = loop.snapshot.frame.index
                loop.post(request)
                wait_until(lambda loop=loop, index=index: loop.snapshot.frame.index > index + 8)
    return directory


def run_report_command(path):
    return CliRunner().invoke(app, ["report", str(path)])


@pytest.mark.parametrize("name", ["first", "second"])
def test_replay_gives_the_same_commands_and_modes(recording_directory, name):
    result = run_report_command(recording_directory / name)
    assert (result.exit_code, "same commands" in result.output) == (0, True)
    assert (recording_directory / f"{name}.png").stat().st_size > 10_000


def test_replay_detects_a_changed_command(recording_directory, tmp_path):
    header, *steps = map(json.loads, (recording_directory / "first").read_text().splitlines())
    next(step for step in steps[50:] if step[3])[3][0] += 0.1
    (tmp_path / "changed").write_text("\n".join(map(json.dumps, [header, *steps])))
    result = run_report_command(tmp_path / "changed")
    assert (result.exit_code, "differs" in result.output) == (1, True)


def test_truncated_recording_opens(recording_directory, tmp_path):
    lines = (recording_directory / "first").read_bytes().splitlines(keepends=True)
    for count in (1, 100):
        (tmp_path / "cut").write_bytes(b"".join(lines[:count]) + lines[count][:30])
        result = run_report_command(tmp_path / "cut")
        assert (result.exit_code, f"{count - 1} steps" in result.output) == (0, True)


def test_target_loop_is_replayed_and_its_rewards_are_stored(tmp_path):
    application = Application(load_config(sim={"motion": "still"}), tmp_path / "run")
    application.simulation.scene_editor.moving = False
    application.loop.post(Learn(source="target"))
    with application.loop as loop:
        wait_until(lambda: loop.snapshot.report.gas_sample_count >= 3)
    report = loop.snapshot.report
    recording = read_recording((tmp_path / "run").read_bytes().splitlines())
    assert (recording.is_replayed, recording.first_difference_s) == (True, None)
    last_step = dict(zip(COLUMN_NAMES, recording.rows[-1], strict=True))
    assert last_step["gas_sample_count"] == report.gas_sample_count
    assert last_step["mean_reward_px"] == pytest.approx(report.mean_reward_px, abs=1e-3)


@pytest.mark.parametrize("name", ["format-1", "servo-format-2", "ptz-format-2"])
def test_older_recording_is_plotted_without_replay(tmp_path, name):
    lines = (Path(__file__).parent / "released" / f"recording-{name}.jsonl").read_bytes()
    (tmp_path / "old").write_bytes(lines)
    result = run_report_command(tmp_path / "old")
    assert result.exit_code == 0
    for expected in (
        f"{len(lines.splitlines()) - 1} steps",
        "tracking: ",
        "RMS error",
        "no replay",
    ):
        assert expected in result.output
    assert (tmp_path / "old.png").stat().st_size > 10_000


def test_other_file_is_rejected_and_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("hello")
    assert "not a headctl recording" in run_report_command(tmp_path / "notes").stderr
    with pytest.raises(OSError, match="exists"):
        Recorder(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "hello"
