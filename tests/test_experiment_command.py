"""The flags of `headctl experiment head`."""

import json
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from headctl.cli import app


@pytest.mark.parametrize(
    ("flags", "expected_arguments"),
    [
        ([], (range(5), 10_000)),
        (["--seed", "3", "--seeds", "2", "--samples", "100"], (range(3, 5), 100)),
    ],
)
def test_head_experiment_receives_its_flags(tmp_path, flags, expected_arguments):
    with patch("headctl.commands.experiment.run_head_experiment") as run_head_experiment:
        run_head_experiment.return_value.data = {"move_count": 1}
        result = CliRunner().invoke(
            app, ["experiment", "head", "--json", "--out", str(tmp_path), *flags]
        )
    assert (result.exit_code, json.loads(result.stdout)) == (0, {"move_count": 1})
    run_head_experiment.assert_called_once_with(*expected_arguments, tmp_path)


def test_head_experiment_rejects_fewer_than_100_samples():
    assert CliRunner().invoke(app, ["experiment", "head", "--samples", "99"]).exit_code == 2
