"""Run headctl's commands as subprocesses, and wait for their output."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

# Multiplies every timeout. Under Wine on a busy computer, Python can take a minute to start.
TIMEOUT_SCALE = float(os.environ.get("HEADCTL_TEST_TIMEOUT_SCALE", "1"))
POLL_INTERVAL_S = 0.03
I2C_DRIVER_PREFIXES = ("pca9685:", "pimoroni:")

ResultT = TypeVar("ResultT")
Process = subprocess.Popen[bytes]


def wait_until(condition: Callable[[], ResultT | None], timeout_s: float = 40) -> ResultT:
    """Poll `condition` until its result is truthy, and return that result.

    `timeout_s` only keeps a broken test from hanging: it is not a bound on latency.
    """
    deadline_s = time.monotonic() + timeout_s * TIMEOUT_SCALE
    while not (result := condition()):
        assert time.monotonic() < deadline_s, (
            f"wait_until timed out after timeout_s={timeout_s}: the condition returned {result!r}"
        )
        time.sleep(POLL_INTERVAL_S)
    return result


def is_process_alive(pid: int) -> bool:
    """Return True if the process exists and is not a zombie. Linux only."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    state = stat.rpartition(")")[2].split()[0]
    return state != "Z"


def make_source_options(source_directory: Path | None) -> dict[str, Any]:
    """Return the `subprocess` options that make Python import headctl from `source_directory`."""
    if source_directory is None:
        return {}
    return {"cwd": source_directory, "env": os.environ | {"PYTHONPATH": str(source_directory)}}


@contextmanager
def run_headctl(
    log_path: Path, *arguments: object, source_directory: Path | None = None
) -> Iterator[Process]:
    """Start `headctl ARGUMENTS` with its output in `log_path`, and kill it on exit.

    `source_directory` holds another version of headctl, to run instead of the installed one.
    """
    argument_strings = [str(argument) for argument in arguments]
    command = [sys.executable, "-m"]
    if any(argument.startswith(I2C_DRIVER_PREFIXES) for argument in argument_strings):
        command.append("sim.i2c")  # runs headctl on an emulated I²C bus
    command += ["headctl", *argument_strings]
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            **make_source_options(source_directory),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for_output(process: Process, log_path: Path, pattern: str) -> str:
    """Return group 1 of the first match of `pattern` in the log. Fail if the process exits."""

    def search_log() -> re.Match[str] | None:
        assert process.poll() is None, log_path.read_text()
        return re.search(pattern, log_path.read_text())

    return wait_until(search_log)[1]


@contextmanager
def run_simulator(
    directory: Path, *arguments: object
) -> Iterator[tuple[list[str], Callable[[], float]]]:
    """Run `headctl sim`. Yield the flags that connect `headctl run`, and a true error reader."""
    log_path = directory / "sim.log"
    truth_path = directory / "truth.csv"

    def read_true_error_px() -> float:
        last_complete_row = truth_path.read_text().splitlines()[-2]
        return float(last_complete_row.split(",")[1])

    with run_headctl(log_path, "sim", "--truth", truth_path, *arguments) as process:
        flags = wait_for_output(process, log_path, r"headctl run (.*)\n").split()
        yield flags, read_true_error_px


@contextmanager
def run_server(
    directory: Path, *arguments: object, source_directory: Path | None = None
) -> Iterator[tuple[Process, httpx.Client]]:
    """Run `headctl run` on a free port. Yield the process and a client of its REST API."""
    log_path = directory / "run.log"
    with run_headctl(
        log_path, "run", "--port", 0, *arguments, source_directory=source_directory
    ) as process:
        base_url = wait_for_output(process, log_path, r"(http://[\d.]+:\d+)")
        with httpx.Client(base_url=base_url, trust_env=False) as client:
            yield process, client


def is_on_target(client: httpx.Client, tolerance_px: float = 15) -> bool:
    """Return True if the server reports `tracking`, with an error below `tolerance_px`."""
    status = client.get("/v1/status").json()
    return bool(
        status["mode"] == "tracking"
        and status["error_px"] is not None
        and status["error_px"] < tolerance_px
    )
