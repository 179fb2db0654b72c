"""Access control: the token, cross-site requests, the body limit and redaction of passwords."""

import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from headctl.bench.harness.processes import run_headctl, run_server, run_simulator, wait_for_output

PROTECTED_PATHS = (
    "/",
    "/page/main.js",
    "/openapi.json",
    "/v1/status",
    "/v1/snapshot.jpg",
    "/v1/stream.mjpg",
    "/v1/model",
)


def test_token_is_required_except_for_healthz(server_factory):
    with (
        server_factory(token="s3cret;") as server,
        httpx.Client(base_url=f"http://{server.address}", trust_env=False) as client,
    ):
        events_url = f"ws://{server.address}/v1/events"
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            for path in PROTECTED_PATHS:
                assert client.get(path, headers=headers).status_code == 401, (path, headers)
        assert client.post("/v1/stop?token=s3cret;").status_code == 401
        assert client.get("/healthz").status_code == 200
        with pytest.raises(InvalidStatus):
            connect(events_url, proxy=None)
        valid_headers = {"Authorization": "Bearer s3cret;"}
        assert client.get("/v1/status", headers=valid_headers).status_code == 200
        with connect(events_url, proxy=None, additional_headers=valid_headers) as websocket:
            assert websocket.recv()
        assert "<title>" in client.get("/", params={"token": "s3cret;"}, follow_redirects=True).text
        assert client.get("/v1/snapshot.jpg").status_code == 200  # with the cookie from that login


def test_cross_site_requests_and_unknown_hosts_are_rejected(server):
    for headers in (
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert server.client.post("/stop", headers=headers).status_code == 403
        assert server.client.get("/snapshot.jpg", headers=headers).status_code == 403
    with pytest.raises(InvalidStatus):
        connect(f"ws://{server.address}/v1/events", proxy=None, origin="http://other.example")
    assert server.get_status()["mode"] != "stopped"
    for headers in (
        {"Host": "robot.example"},
        {"Host": "[::1]:80"},
        {"Origin": f"http://{server.address}"},
    ):
        assert server.client.get("/status", headers=headers).status_code == 200


def test_body_limit_applies_without_content_length(server):
    assert server.client.put("/model", content=iter([b" " * 600_000] * 2)).status_code == 413


def test_token_is_generated_and_printed_off_loopback(tmp_path):
    log_path = tmp_path / "log"
    with run_headctl(log_path, "run", "--host", "0.0.0.0", "--port", 0) as process:
        page_url = wait_for_output(process, log_path, r"(http://\S+token=\S+)")
        status_url = re.sub(r"\?.*", "v1/status", page_url)
        assert httpx.get(status_url, trust_env=False).status_code == 401
        assert httpx.get(page_url, trust_env=False, follow_redirects=True).status_code == 200


@pytest.mark.slow
def test_camera_password_is_absent_from_logs_status_and_files(tmp_path):
    with run_simulator(tmp_path) as (flags, _):
        flags[1] = flags[1].replace("//", "//me:hunter2@")  # the camera's URL
        with run_server(tmp_path, *flags, "--record", tmp_path / "run.rec") as (process, client):
            status_text = client.get("/v1/status").text
            process.terminate()
            process.wait()
    with run_headctl(tmp_path / "unreachable.log", "run", *flags, "--port", 0) as process:
        assert process.wait(30) == 1
    files_text = "".join(path.read_text() for path in tmp_path.rglob("*.*"))
    assert "127.0.0.1" in status_text
    assert "hunter2" not in status_text + files_text
