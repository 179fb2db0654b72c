"""The rig lock, which is a socket on Linux and macOS and a named pipe on Windows."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from headctl.bench.harness.processes import wait_until
from headctl.storage.rig_lock import _create_listener, _get_address, get_holder, lock_rig

HOLDER_CODE = """
import sys
from headctl.storage.rig_lock import lock_rig
with lock_rig([sys.argv[1]], "the rig", "first"):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def long_reply_timeout(monkeypatch):
    """On a busy computer, a slow holder must not count as suspended."""
    monkeypatch.setattr("headctl.storage.rig_lock.REPLY_TIMEOUT_S", 30.0)


@pytest.fixture
def lock_key(tmp_path):
    return str(tmp_path)


def test_a_second_lock_is_refused_with_the_name_of_the_holder(lock_key):
    with lock_rig([lock_key], "the rig", "first"):
        expected_pattern = rf"the rig is in use by first \(process {os.getpid()}\)"
        with (
            pytest.raises(OSError, match=expected_pattern),
            lock_rig([lock_key], "the rig", "second"),
        ):
            pass
        with lock_rig([f"{lock_key} other"], "another rig", "second"):
            pass


def test_released_lock_can_be_reacquired_immediately(lock_key):
    for index in range(50):
        with lock_rig([lock_key], "the rig", f"holder {index}"):
            assert get_holder(lock_key).startswith(f"holder {index} ")
        assert get_holder(lock_key) is None


def test_concurrent_queries_return_holder_description(lock_key):
    with lock_rig([lock_key], "the rig", "first"), ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get_holder, [lock_key] * 200)) == {f"first (process {os.getpid()})"}


def test_lock_is_released_when_holder_is_killed(lock_key):
    command = [sys.executable, "-c", HOLDER_CODE, lock_key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        assert get_holder(lock_key).startswith("first (process")
        holder.kill()
        wait_until(lambda: get_holder(lock_key) is None)
    with lock_rig([lock_key], "the rig", "second"):
        assert get_holder(lock_key).startswith("second")


def test_unresponsive_holder_is_reported_as_suspended(lock_key, monkeypatch):
    """Without its thread, the holder behaves as a suspended process does."""
    monkeypatch.setattr("headctl.storage.rig_lock.REPLY_TIMEOUT_S", 0.05)
    with closing(_create_listener(_get_address(lock_key))):
        for _ in range(4):
            assert "suspended" in get_holder(lock_key)
