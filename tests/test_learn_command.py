"""`headctl learn --source`, on the simulated head."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from headctl.bench.harness.processes import run_headctl
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.runtime.factory import make_store

RELEASED_MODEL_PATH = Path(__file__).parent / "released" / "head-servo-format-2.json"


def run_learn_command(tmp_path, *flags, timeout_s=90):
    """Return the exit code and the output."""
    with run_headctl(tmp_path / "log", "learn", *flags) as process:
        exit_code = process.wait(timeout_s)
    return exit_code, (tmp_path / "log").read_text(encoding="utf-8")


def read_model_files(directory):
    paths = [*directory.glob("*.json"), *directory.glob("*.earlier")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("flags", "expected_arguments"),
    [
        ([], (24, "background")),
        (["--source", "Target"], (0, "target")),
        (["--source", "target", "--rounds", "3"], (3, "target")),
        (["--rounds", "0"], (0, "background")),
    ],
)
def test_default_round_count_depends_on_source(flags, expected_arguments):
    with patch("headctl.commands.learn.learn_head_model") as learn_head_model:
        assert CliRunner().invoke(app, ["learn", *flags]).exit_code == 0
    assert learn_head_model.call_args.args[1:] == expected_arguments


def test_source_target_on_a_ptz_camera_exits_with_2(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADCTL_SIM__HEAD", "ptz")
    exit_code, output = run_learn_command(tmp_path, "--source", "target")
    assert exit_code == 2
    assert re.fullmatch(r"error: .*PTZ camera\n", output)


@pytest.mark.parametrize("has_saved_model", [True, False])
def test_failed_target_loop_exits_with_1_and_saves_nothing(tmp_path, monkeypatch, has_saved_model):
    model_path = make_store(load_config()).path
    if has_saved_model:
        model_path.parent.mkdir()
        model_path.write_bytes(RELEASED_MODEL_PATH.read_bytes())
    expected_files = read_model_files(model_path.parent)
    for joint in ("PAN", "TILT"):  # too narrow for any move to shift the image
        monkeypatch.setenv(f"HEADCTL_FOLLOW__{joint}_LIMITS_DEG", "[-0.01, 0.01]")
    exit_code, output = run_learn_command(tmp_path, "--source", "target")
    assert exit_code == 1
    assert "error: learning on the target has failed" in output
    assert read_model_files(model_path.parent) == expected_files


@pytest.mark.slow
def test_source_target_prints_gas_statistics_and_saves_model(tmp_path):
    exit_code, output = run_learn_command(tmp_path, "--source", "target", timeout_s=400)
    assert exit_code == 0, output
    match = re.search(r"has (\d+) samples, and a mean reward of -\d", output)
    assert match, output
    assert make_store(load_config()).load().gas.sample_count == int(match[1]) > 0
