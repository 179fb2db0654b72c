"""The first compilation, and the cache of compiled kernels."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from headctl.commands.compilation import show_compilation_progress
from headctl.kernels import PACKAGE_DIRECTORIES
from headctl_jit.cache import CacheEntry
from headctl_jit.precompile import count_kernels_by_module, is_cache_complete

KERNEL_SOURCE = """
from headctl_jit import compile_kernel
@compile_kernel
def get_value() -> int:
    return {value}
"""
# Prints the kernel's result, and the number of compilations that a later import caused.
LAUNCH_SCRIPT = """
from pathlib import Path
from numba.core.event import install_recorder
from headctl import kernels
kernels.PACKAGE_DIRECTORIES = [Path("example").absolute()]
kernels.prepare_kernels()
with install_recorder("numba:compile") as recorder:
    from example.lazy import get_value
print(get_value(), len(recorder.buffer))
"""
IMPORT_ALL_SCRIPT = """
import pkgutil
from numba.core.event import install_recorder
from headctl_jit.compiler import observe_kernels
import headctl, sim
with install_recorder("numba:compile") as recorder, observe_kernels(print):
    for package in (headctl, sim):
        for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            __import__(module.name)
assert not recorder.buffer, recorder.buffer[0][1].data["dispatcher"]
"""


class ExampleInstall:
    """A package with one kernel, in a module that is imported after `prepare_kernels`."""

    def __init__(self, directory):
        self.directory = directory
        self.cache_directory = directory / "cache"
        (directory / "example").mkdir()
        self.write_kernel(7)

    def write_kernel(self, value):
        (self.directory / "example/lazy.py").write_text(KERNEL_SOURCE.format(value=value))

    def start_process(self):
        search_path = os.pathsep.join([str(PACKAGE_DIRECTORIES[0].parent), str(self.directory)])
        return subprocess.Popen(
            [sys.executable, "-c", LAUNCH_SCRIPT],
            cwd=self.directory,
            env=os.environ
            | {"NUMBA_CACHE_DIR": str(self.cache_directory), "PYTHONPATH": search_path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def launch(self, expected_value=7):
        """Check the result, and that the later import compiled nothing. Return the log."""
        output, log = self.start_process().communicate()
        assert output == f"{expected_value} 0\n", log
        return log

    def list_kernel_files(self):
        return list(self.cache_directory.rglob("lazy.*.nbc"))


@pytest.fixture
def install(tmp_path):
    return ExampleInstall(tmp_path)


def test_every_kernel_is_precompiled():
    """Fail if a kernel is declared in a way that `count_kernels_by_module` does not find."""
    assert is_cache_complete(PACKAGE_DIRECTORIES)
    output = subprocess.check_output([sys.executable, "-c", IMPORT_ALL_SCRIPT], text=True)
    assert len(output.splitlines()) == sum(count_kernels_by_module(PACKAGE_DIRECTORIES).values())


def test_only_the_first_launch_compiles(install):
    assert install.launch().startswith("Compiling 1 numeric kernels")
    assert install.launch() == ""


@pytest.mark.slow
def test_changed_kernel_replaces_its_cache_file(install):
    install.launch()
    install.write_kernel(88)
    assert "Compiling" in install.launch(expected_value=88)
    assert len(install.list_kernel_files()) == 1


@pytest.mark.slow
def test_damaged_cache_files_are_rebuilt_at_launch(install):
    install.launch()
    (path,) = install.list_kernel_files()
    content = path.read_bytes()
    for damaged_content in (content[:-100], content[:-100] + bytes(100)):
        path.write_bytes(damaged_content)
        assert "Compiling" in install.launch()
    for path in install.cache_directory.rglob("*.nbc"):  # the manifest too
        path.write_bytes(b"")
    assert "Compiling" in install.launch()
    assert install.launch() == ""


@pytest.mark.slow
def test_launch_without_a_writable_cache_compiles_in_memory(install):
    install.cache_directory.touch()  # a file, so that not even root can create the directory
    assert "set NUMBA_CACHE_DIR" in install.launch()


@pytest.mark.slow
def test_simultaneous_first_launches_leave_a_valid_cache(install):
    for process in [install.start_process(), install.start_process()]:
        output, log = process.communicate()
        assert output == "7 0\n", log
        assert "NUMBA_CACHE_DIR" not in log
    assert install.launch() == ""


def test_read_only_install_reads_its_own_cache_and_writes_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "user")
    CacheEntry(tmp_path, "installed", "1").write(b"installed")
    write_bytes = Path.write_bytes

    def write_outside_install(path, content):
        if path.parent.name == "__pycache__":
            raise PermissionError(path)
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_outside_install)
    CacheEntry(tmp_path, "new", "1").write(b"new")
    assert CacheEntry(tmp_path, "installed", "1").read() == b"installed"
    entry = CacheEntry(tmp_path, "new", "1")
    assert entry.read() == b"new"
    assert entry.path.is_relative_to(tmp_path / "user")


def test_progress_without_a_terminal_is_plain_lines(capsys):
    with show_compilation_progress(12) as advance:
        for _ in range(12):
            advance()
    lines = capsys.readouterr().err.splitlines()
    assert lines[1:] == ["Compiled 10 of 12 kernels.", "Compiled 12 of 12 kernels."]


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        ("headctl stop --port {port}", {"numba", "numpy", "pydantic", "httpx", "typer"}),
        ("headctl status --port {port}", {"numba", "numpy", "pydantic", "httpx", "typer"}),
        ("headctl --help", {"numba", "numpy"}),
    ],
)
def test_light_commands_avoid_heavy_imports(arguments, forbidden_modules):
    with socket.socket() as reserved_socket:  # bound and not listening, so it refuses connections
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        modules = list_imported_modules("-m", *arguments.format(port=port).split())
    assert "headctl.commands.exit_codes" in modules
    assert not modules & forbidden_modules


@pytest.mark.parametrize("module", ["headctl.commands.devices", "firmware_bridge.ptz.relay"])
def test_device_discovery_and_relay_do_not_import_numba(module):
    modules = list_imported_modules("-c", f"import {module}")
    assert module in modules
    assert "numba" not in modules


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}
