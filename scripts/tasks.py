"""Run headctl or its tests from a checkout, on Linux, macOS or Windows.

Usage: python scripts/tasks.py run|test [ARGUMENT ...]

It first creates `.venv` and installs the locked dependencies, as the Makefile does.
"""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

MIN_PYTHON_VERSION = (3, 11)
ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
VENV_DIRECTORY = ROOT_DIRECTORY / ".venv"
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
INSTALL_STAMP = VENV_DIRECTORY / "installed"  # shared with the Makefile
DEPENDENCY_FILES = (ROOT_DIRECTORY / "pyproject.toml", ROOT_DIRECTORY / "requirements.lock")
# The other tests need Linux's pseudo-terminals, signals, /proc or compilers.
PORTABLE_TESTS = (
    "tests/control",
    "tests/estimation",
    "tests/learning",
    "tests/sim",
    "tests/test_rig_lock.py",
    "tests/test_systems.py",
    "tests/vision/test_webcam.py",
)


def is_installed() -> bool:
    if not (VENV_PYTHON.exists() and INSTALL_STAMP.exists()):
        return False
    return all(path.stat().st_mtime <= INSTALL_STAMP.stat().st_mtime for path in DEPENDENCY_FILES)


def install_dependencies() -> None:
    print(f"Installing the dependencies into {VENV_DIRECTORY}", file=sys.stderr, flush=True)
    venv.create(VENV_DIRECTORY, with_pip=True, symlinks=sys.platform != "win32")
    command = [VENV_PYTHON, "-m", "pip", "install", "--quiet", "-r", "requirements.lock", "-e", "."]
    if exit_code := subprocess.call(command, cwd=ROOT_DIRECTORY):
        sys.exit(f"error: pip exited with code {exit_code}")
    INSTALL_STAMP.touch()


def get_pytest_arguments(arguments: list[str], platform: str) -> list[str]:
    """Prepend the default options. Paths in `arguments` take precedence over `testpaths`."""
    defaults = ["-n", "3", "--dist", "worksteal"]
    if platform != "linux":
        defaults += ["-o", f"testpaths={' '.join(PORTABLE_TESTS)}"]
    return [*defaults, *arguments]


def run_module(name: str, arguments: list[str]) -> None:
    """Run a module in the virtual environment, and exit with its exit code."""
    command = [str(VENV_PYTHON), "-m", name, *arguments]
    if sys.platform != "win32":
        os.execv(VENV_PYTHON, command)
    # Windows has no exec. The child receives Ctrl-C from the console, and must finish its shutdown.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))


def main() -> None:
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit(f"error: headctl needs Python 3.11 or newer, and this is {sys.version.split()[0]}")
    task, *arguments = sys.argv[1:] or [""]
    if task not in ("run", "test"):
        sys.exit("usage: python scripts/tasks.py run|test [ARGUMENT ...]")
    if not is_installed():
        install_dependencies()
    if task == "run":
        run_module("headctl", ["run", *arguments])
    else:
        os.chdir(ROOT_DIRECTORY)
        run_module("pytest", get_pytest_arguments(arguments, sys.platform))


if __name__ == "__main__":
    main()
