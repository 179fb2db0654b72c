"""A Stop takes effect while a component is blocked, and a late command does not undo it."""

import os
import signal
import socket
import threading

import httpx
import pytest

from headctl.bench.harness.processes import is_on_target, run_server, run_simulator, wait_until
from headctl.runtime.loop import Retarget


@pytest.fixture
def blocked_detector(server):
    """Block the detector, and yield the event that unblocks it."""
    loop = server.application.loop
    detector = loop.detector
    blocked_event = threading.Event()
    release_event = threading.Event()

    def detect_after_release(image):
        blocked_event.set()
        release_event.wait()
        return detector(image)

    loop.post(Retarget(detect_after_release))
    assert blocked_event.wait(40)
    yield release_event
    release_event.set()


def test_blocked_detector_is_a_fault_and_does_not_block_stop(server, blocked_detector):
    wait_until(lambda: "detector is blocked" in server.get_status()["reason"])
    assert (server.get_status()["mode"], server.get_health_code()) == ("fault", 503)
    status = server.client.post("/stop").json()
    assert (status["mode"], status["present"]) == ("stopped", False)
    assert "detector is blocked" in status["warnings"][0]
    blocked_detector.set()
    wait_until(lambda: not server.get_status()["warnings"])
    assert (server.get_status()["mode"], server.get_health_code()) == ("stopped", 200)


def test_stop_does_not_wait_for_the_detector_timeout(server, blocked_detector, monkeypatch):
    monkeypatch.setattr("headctl.vision.worker.DETECTOR_TIMEOUT_S", float("inf"))
    assert server.client.post("/stop").json()["mode"] == "stopped"


def test_new_target_replaces_a_blocked_detector(server, blocked_detector):
    wait_until(lambda: server.get_status()["mode"] == "fault")
    server.client.put("/target", json={"target": "color:blue"})
    wait_until(lambda: server.get_status()["mode"] == "tracking")


def test_command_that_is_expired_or_predates_the_stop_is_rejected(server):
    def send_track(issue_time_s):
        return server.client.post("/track", headers={"X-Issued-At": str(issue_time_s)})

    server_time_s = float(server.client.get("/status").headers["X-Clock"])
    assert "late" in send_track(server_time_s - 5).json()["detail"]
    assert server.client.post("/stop", headers={"X-Issued-At": "?"}).is_success
    assert "before the last stop" in send_track(server_time_s).json()["detail"]
    assert send_track("nan").status_code == 422
    assert server.get_status()["mode"] == "stopped"
    assert server.client.post("/track").is_success


@pytest.mark.slow
def test_track_that_timed_out_on_a_suspended_server_has_no_effect(tmp_path):
    with run_server(tmp_path) as (process, client):
        client.post("/v1/stop")
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)  # its threads run until the signal is delivered
        with pytest.raises(httpx.TimeoutException):
            client.post("/v1/track", timeout=1)
        process.send_signal(signal.SIGCONT)
        for _ in range(30):
            client.get("/v1/snapshot.jpg")
            assert client.patch("/v1/settings", json={}).is_success  # waits for one loop step
        assert client.get("/v1/status").json()["mode"] == "stopped"


def test_command_takes_effect_if_the_client_does_not_read_the_response(server):
    def is_running_after_track():
        with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
            connection.sendall(b"POST /v1/track HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return server.get_status()["mode"] != "stopped"

    server.client.post("/stop")
    assert wait_until(is_running_after_track)


@pytest.mark.slow
def test_ptz_camera_at_a_new_address_starts_stopped_until_track(tmp_path):
    first_directory = tmp_path / "first"
    second_directory = tmp_path / "second"
    first_directory.mkdir()
    second_directory.mkdir()
    with (
        run_simulator(first_directory, "--servos", "visca:udp") as (flags, _),
        run_server(first_directory, *flags) as (_, client),
    ):
        client.put("/v1/presets/door")
    with (
        run_simulator(second_directory, "--servos", "visca:udp") as (flags, _),
        run_server(second_directory, *flags) as (_, client),
    ):
        status = client.get("/v1/status").json()
        assert status["mode"] == "stopped"
        assert "--carry-over" in status["warnings"][0]
        assert not client.post("/v1/track").json()["warnings"]
        wait_until(lambda: is_on_target(client))
