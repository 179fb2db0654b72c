"""The client commands take the same flags with and without Typer."""

import pytest
import typer.main

from headctl import __main__ as entry_point
from headctl.cli import app


@pytest.fixture
def client_calls(monkeypatch):
    calls = []

    def record_call(command_name, config_path, host, port, as_json):
        calls.append((command_name, config_path, host, port, as_json))

    monkeypatch.setattr("headctl.commands.client.run_client_command", record_call)
    return calls


@pytest.mark.parametrize("config_variable", ["", "from environment.yaml"])
@pytest.mark.parametrize(
    "command_line",
    ["stop", "status --json --port=1 --port 2", "track --host ::1 --config a.yaml --port -1"],
)
def test_both_parsers_give_the_same_call(client_calls, monkeypatch, command_line, config_variable):
    monkeypatch.setenv("HEADCTL_CONFIG", config_variable)
    monkeypatch.setattr("sys.argv", ["headctl", *command_line.split()])
    entry_point.main()
    app(standalone_mode=False)
    direct_call, typer_call = client_calls
    assert direct_call == typer_call


def test_both_parsers_have_the_same_flags():
    for name in entry_point.CLIENT_COMMAND_NAMES:
        parameters = typer.main.get_command(app).commands[name].params
        flag_names = vars(entry_point.parse_client_flags([])).keys()
        assert {parameter.name for parameter in parameters} == flag_names


@pytest.mark.parametrize("flags", ["--help", "--port", "--port x", "--po 1", "--json=1", "now"])
def test_other_command_lines_are_left_to_typer(flags):
    assert entry_point.parse_client_flags(flags.split()) is None
