"""Shared fixtures, and the selection of tests by the `slow` and `quick_case` marks."""

import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

from headctl.kernels import prepare_kernels

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Remove the user's HEADCTL_* settings, and give each test its own state directory."""
    for name in [name for name in os.environ if name.startswith("HEADCTL_") and "TEST" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADCTL_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def data_directory(monkeypatch, isolated_environment):
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"the public models and footage are not in {DATA_DIRECTORY}")
    monkeypatch.setenv("HEADCTL_MODELS", str(DATA_DIRECTORY / "models"))
    return DATA_DIRECTORY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as a failure if HEADCTL_TEST_NO_SKIPS is set."""
    report = yield
    if report.skipped and os.environ.get("HEADCTL_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped while HEADCTL_TEST_NO_SKIPS is set: {report.longrepr}"
    return report


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run every head, seed and slow test")
    parser.addoption(
        "--perturbation-deg",
        type=float,
        default=0.0,
        help="offset each simulated joint, to find tests that depend on rounding; try 1e-9",
    )


def pytest_configure(config):
    # This runs before pytest-xdist starts its workers, so they and all subprocesses load the cache.
    prepare_kernels()
    from headctl.runtime.process import tune_process

    tune_process()
    if offset_deg := config.getoption("--perturbation-deg"):
        perturb_simulated_joints(offset_deg)


def perturb_simulated_joints(offset_deg):
    from sim.head import SimHead

    advance_pose_deg = SimHead._advance_pose_deg

    def advance_perturbed_pose_deg(*arguments):
        return tuple(angle_deg + offset_deg for angle_deg in advance_pose_deg(*arguments))

    SimHead._advance_pose_deg = advance_perturbed_pose_deg


def pytest_collection_modifyitems(config, items):
    """Without --every-case, deselect `slow` tests, and every case but a test's `quick_case`."""
    if config.getoption("--every-case"):
        return
    deselected_items = [item for item in items if not is_quick_test(item)]
    config.hook.pytest_deselected(items=deselected_items)
    items[:] = [item for item in items if item not in deselected_items]


def is_quick_test(item):
    if marker := item.get_closest_marker("quick_case"):
        return item.callspec.id == marker.args[0]
    return not item.get_closest_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Reject a `quick_case` id that matches no case, since the test would silently never run."""
    cases = yield
    if isinstance(cases, list) and cases and (marker := cases[0].get_closest_marker("quick_case")):
        case_ids = [case.callspec.id for case in cases]
        assert marker.args[0] in case_ids, f"quick_case {marker.args[0]!r} is not in {case_ids}"
    return cases
