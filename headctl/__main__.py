"""The entry point of the `headctl` command.

Loading Typer takes most of the time of `headctl stop`. So a well-formed client command runs without
it. Typer handles every other command line, and so prints all help texts and usage errors.
"""

import argparse
import os
import sys
from pathlib import Path

CLIENT_COMMAND_NAMES = ("status", "stop", "track")
EXIT_INTERRUPTED = 130


def parse_client_flags(arguments: list[str]) -> argparse.Namespace | None:
    """Return the flags of a client command, or None if any argument is unknown or invalid."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    default_config_path = os.environ.get("HEADCTL_CONFIG") or None
    parser.add_argument("--config", dest="config_path", type=Path, default=default_config_path)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--json", dest="as_json", action="store_true")
    try:
        flags, unknown_arguments = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return None
    return None if unknown_arguments else flags


def main() -> None:
    command_name, *arguments = sys.argv[1:] or [""]
    if command_name in CLIENT_COMMAND_NAMES and (flags := parse_client_flags(arguments)):
        from headctl.commands.client import run_client_command

        try:
            run_client_command(command_name, **vars(flags))
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
    else:
        from headctl.cli import app

        app(prog_name="headctl")


if __name__ == "__main__":
    main()
