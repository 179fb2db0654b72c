"""The REST routes, on a real server with the simulated head."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner
from websockets.sync.client import connect

from headctl.bench.harness.processes import wait_until
from headctl.cli import app
from headctl.control.controller import Controller
from headctl.diagnostics import Code
from headctl.service import context, encoder


def wait_for_frames(server, frame_count):
    loop = server.application.loop
    start_index = loop.snapshot.frame.index
    wait_until(lambda: loop.snapshot.frame.index >= start_index + frame_count)


def get_ignored_flags(server):
    return [candidate["ignored"] for candidate in server.get_status()["candidates"]]


def get_box_centre(candidate):
    left, top, width, height = candidate["box"]
    return left + width / 2, top + height / 2


def assert_error_response(response, expected_status_code, expected_text):
    assert response.status_code == expected_status_code
    assert expected_text in response.json()["detail"]


def test_stop_holds_the_pose_and_rejects_every_move(server):
    server.client.patch("/sim", json={"drag": [0.3, 0]})
    stopped_pose = server.client.post("/stop").json()["pose"]
    for path, body in (
        ("home", None),
        ("learn", None),
        ("move", {"pan_deg": 1}),
        ("look", {"x": 0, "y": 0}),
    ):
        assert_error_response(server.client.post(path, json=body), 409, "stopped")
    wait_for_frames(server, 10)
    status = server.get_status()
    assert (status["mode"], status["pose"]) == ("stopped", stopped_pose)
    server.client.post("/track")
    wait_until(server.is_on_target)


def test_move_and_home_set_the_pose_in_manual_mode(server):
    response = server.client.post("/move", json={"pan_deg": 10, "tilt_deg": -5})
    assert response.json()["mode"] == "manual"
    server.client.post("/move", json={"pan_deg": 2, "relative": True})
    wait_until(lambda: server.get_status()["pose"] == {"pan_deg": 12, "tilt_deg": -5})
    server.client.patch("/settings", json={"home_deg": [3, 4]})
    assert server.client.post("/home").json()["mode"] == "manual"
    wait_until(lambda: server.get_status()["pose"] == {"pan_deg": 3, "tilt_deg": 4})


def test_look_centres_a_point_in_one_step(server):
    server.client.post("/move", json={"pan_deg": 8, "tilt_deg": -6})
    wait_for_frames(server, 30)
    # A frame with an uncertain timestamp has no detection.
    detection = wait_until(lambda: server.get_status()["sighting"])
    initial_error_px = np.hypot(detection["x_px"] - 320, detection["y_px"] - 240)
    server.client.post("/look", json={"x": detection["x_px"] / 640, "y": detection["y_px"] / 480})
    wait_for_frames(server, 25)
    assert server.get_status()["mode"] == "manual"
    assert server.get_status()["error_px"] < 15 < initial_error_px / 4


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_text"),
    [
        ("POST", "move", '{"pan_deg": NaN}', "pan_deg"),
        ("POST", "move", '{"pan_deg": true}', "pan_deg"),
        ("POST", "move", '{"pan_deg": 1, "tilt_deg": 46}', "tilt_deg"),
        ("POST", "move", '{"pan": 1, "\\ud800": 2}', "body"),
        ("POST", "move", "{", "JSON"),
        ("POST", "look", '{"x": 2, "y": 0}', "x"),
        ("POST", "learn", '{"source": "wall"}', "source"),
        ("PATCH", "settings", '{"style": "smooth", "pan_limits_deg": [50, 60]}', "pan_limits_deg"),
        ("PATCH", "settings", '{"gain": 1}', "gain"),
        ("PUT", "target", '{"target": "/etc/passwd"}', "unknown target"),
        ("PUT", "target", '{"target": "face", "box": [0, 0, 1, 1]}', "box"),
        ("PUT", "model", '{"format": 3}', "format"),
        pytest.param("PUT", "model", " " * 1_000_001, "1 MB", id="too large"),
    ],
)
def test_invalid_body_is_rejected_with_its_cause_and_no_side_effect(
    server, method, path, body, expected_text
):
    initial_settings = server.client.get("/settings").json()
    response = server.client.request(method, path, content=body)
    assert 400 <= response.status_code < 500
    assert expected_text in response.json()["detail"]
    assert server.client.get("/settings").json() == initial_settings
    assert server.get_status()["mode"] in ("idle", "tracking")
    assert server.get_status()["target"] == "color:red"


def test_settings_and_target_change_at_runtime(server):
    server.client.patch("/settings", json={"dead_zone_px": 3})
    assert server.client.patch("/settings", json={"aim": [0.3, 0.4]}).json()["dead_zone_px"] == 3
    response = server.client.put("/target", json={"target": "Color:Blue"})
    assert response.json() == {"target": "color:blue"}
    wait_until(server.is_on_target)
    assert server.get_status()["sighting"]["x_px"] == pytest.approx(192, abs=10)
    response = server.client.put("/target", json={"target": "color", "point": {"x": 0.3, "y": 0.4}})
    assert response.json()["target"].startswith("color:#")
    wait_until(server.is_on_target)


def test_target_selected_by_box_is_tracked(server_factory, data_directory):
    def has_panned():
        return abs(server.get_status()["pose"]["pan_deg"] - initial_pan_deg) > 3

    with server_factory() as server:
        wait_until(server.is_on_target)
        server.client.put("/target", json={"target": "select", "box": [0.455, 0.44, 0.09, 0.12]})
        initial_pan_deg = server.get_status()["pose"]["pan_deg"]
        server.client.patch("/sim", json={"drag": [0.06, 0]})
        wait_until(lambda: server.is_on_target() and has_panned())


def test_exported_model_can_be_imported(server_factory, tmp_path):
    with server_factory() as server:
        exported_model = server.client.get("/model").json()
    next((tmp_path / "state").glob("*.json")).unlink()
    with server_factory(has_saved_model=False) as server:
        assert server.client.get("/model").status_code == 409
        assert server.client.post("/look", json={"x": 0, "y": 0}).status_code == 409
        singular_model = exported_model | {"seed_deg_px": [[1, 1], [1, 1]]}
        assert server.client.put("/model", json=singular_model).status_code == 422
        assert server.client.put("/model", json=exported_model).json()["progress"] == 1
        gas = server.client.get("/gas").json()
        assert len(gas["cells"]) == len(exported_model["cells"])
        # The model was trained only near the centre of the joint range.
        assert gas["doubt_px"][7][7] < gas["doubt_px"][0][0] / 2
        wait_until(server.is_on_target)
        assert server.client.post("/learn").json()["progress"] < 1


def test_learning_from_target_reports_rewards_and_track_resumes_the_saved_model(server):
    def get_status_if_rewarded():
        status = server.get_status()
        return status if status["mean_reward_px"] is not None else None

    server.client.patch("/sim", json={"moving": False})
    status = server.client.post("/learn", json={"source": "target"}).json()
    assert (status["gas_sample_count"], status["mean_reward_px"]) == (0, None)
    assert not status["is_ptz"]
    assert not status["is_model_valid"]
    status = wait_until(get_status_if_rewarded)
    assert status["reason_code"] == "learning_on_target"
    assert status["mean_reward_px"] < 0 < status["gas_sample_count"]
    assert server.client.post("/track").json()["is_model_valid"]


def test_learning_from_target_is_refused_on_a_ptz_camera(server_factory):
    with server_factory(has_saved_model=False, sim={"head": "ptz"}) as server:
        assert server.get_status()["is_ptz"]
        response = server.client.post("/learn", json={"source": "target"})
        assert_error_response(response, 409, "PTZ")


def test_each_frame_is_encoded_once_and_only_for_viewers(server, monkeypatch):
    encoded_indices = []
    encode_snapshot = encoder._encode_snapshot

    def record_encoding(snapshot, with_overlay):
        encoded_indices.append(snapshot.frame.index)
        return encode_snapshot(snapshot, with_overlay)

    monkeypatch.setattr(encoder, "_encode_snapshot", record_encoding)
    monkeypatch.setattr(context, "MAX_VIEWER_COUNT", 3)
    wait_for_frames(server, 5)
    assert not encoded_indices
    with ExitStack() as stack:
        streams = [
            stack.enter_context(server.client.stream("GET", "/stream.mjpg")).iter_bytes()
            for _ in range(3)
        ]
        for _ in range(10):
            assert all(next(stream) for stream in streams)
        assert server.client.get("/stream.mjpg").status_code == 429
    wait_until(lambda: server.context.viewer_count == 0)
    assert len(encoded_indices) == len(set(encoded_indices)) > 1


def test_snapshot_mjpeg_and_events_serve_live_data(server):
    def get_green_mask(path):
        jpeg = server.client.get(path).content
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        return cv2.inRange(image, (60, 190, 0), (170, 255, 120))

    wait_until(server.is_on_target)
    assert get_green_mask("/snapshot.jpg?overlay=false").sum() == 0
    # The overlay draws a green circle round the target.
    assert get_green_mask("/snapshot.jpg?overlay=true")[200:280, 280:360].sum() > 0
    _, image = cv2.VideoCapture(f"http://{server.address}/v1/stream.mjpg").read()
    assert image.shape == (480, 640, 3)
    with connect(f"ws://{server.address}/v1/events", proxy=None) as websocket:
        assert json.loads(websocket.recv())["mode"] == "tracking"


def test_client_commands_need_only_the_address_from_the_config(server, tmp_path):
    def run_command(command_name):
        return CliRunner().invoke(app, [command_name, "--config", config_path]).output

    config_path = tmp_path / "config.yaml"
    config_path.write_text(f"camera: missing.mp4\nport: {server.client.base_url.port}\nx: 1")
    assert run_command("stop").startswith("stopped")
    assert run_command("status").startswith("stopped")
    assert not run_command("track").startswith("stopped")


def test_internal_error_stops_the_head_and_is_reported(server, monkeypatch):
    monkeypatch.setattr(Controller, "compute_command", lambda *_: 1 / 0)
    wait_until(lambda: "ZeroDivisionError" in server.get_status()["reason"])
    assert server.get_status()["mode"] == "fault"
    assert server.get_health_code() == 503
    assert server.client.post("/move", json={"pan_deg": 1}).status_code == 409
    assert server.client.post("/stop").status_code == 200


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADCTL_MODELS", str(tmp_path))
    with server_factory() as server:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"http://{server.address}/openapi.json",
            *("--checks", "not_a_server_error"),
            *("--max-examples", "15"),
            *("--seed", "1"),
            *("--exclude-path", "/v1/stream.mjpg"),
            *("--phases", "coverage,fuzzing"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-4000:]
        assert server.application.loop.snapshot.failure is None


def test_pick_selects_a_candidate_by_id(server):
    wait_until(lambda: server.is_on_target() and server.get_status()["present"])
    (candidate,) = server.get_status()["candidates"]
    assert get_box_centre(candidate) == pytest.approx((0.5, 0.5), abs=0.03)
    assert server.client.post("/pick", json={"id": candidate["id"]}).is_success
    assert_error_response(server.client.post("/pick", json={"id": 999}), 422, "no candidate 999")
    assert_error_response(server.client.post("/pick", json={"id": 1, "x": 0}), 422, "either")


def test_zone_persists_across_restart_until_removed(server_factory):
    with server_factory() as server:
        wait_until(server.is_on_target)
        zones = server.client.post("/zones", json={"box": [0.3, 0.3, 0.4, 0.4]}).json()
    with server_factory() as server:
        assert server.client.get("/zones").json() == zones
        wait_until(lambda: get_ignored_flags(server) == [True])
        assert server.client.delete("/zones/1").status_code == 404
        assert server.client.delete("/zones/0").json() == []
        wait_until(server.is_on_target)


def test_pick_switches_between_faces_in_real_footage(server_factory, data_directory):
    def pick_other_face():
        """Pick a face that is not followed, and return True if it then is."""
        other_faces = [face for face in server.get_status()["candidates"] if not face["followed"]]
        if not other_faces:
            return False
        x, y = get_box_centre(other_faces[0])
        server.client.post("/pick", json={"x": x, "y": y})
        time.sleep(0.3)
        faces = server.get_status()["candidates"]
        return other_faces[0]["id"] in [face["id"] for face in faces if face["followed"]]

    clip_path = data_directory / "footage" / "face-demographics-walking-and-pause.gif"
    with server_factory(has_saved_model=False, camera=str(clip_path)) as server:
        for _ in range(3):
            wait_until(pick_other_face)


def test_presets_persist_across_restart_and_settings_reset(server_factory):
    with server_factory() as server:
        response = server.client.put("/presets/far", json={"pan_deg": 99, "tilt_deg": 0})
        assert response.status_code == 422
        server.client.put("/presets/ cafe\u0301  door", json={"pan_deg": 9, "tilt_deg": -3})
        server.client.delete("/settings")
    with server_factory() as server:
        assert server.client.post("/move", json={"preset": "café door"}).json()["mode"] == "manual"
        wait_until(lambda: server.get_status()["pose"] == {"pan_deg": 9, "tilt_deg": -3})
        assert "café door" in server.client.post("/move", json={"preset": "desk"}).json()["detail"]
        assert server.client.delete("/presets/café door").json() == {}


def test_token_is_accepted_as_a_basic_auth_password(server_factory):
    with server_factory(token="a:b+c") as server:
        assert server.client.get("/snapshot.jpg").headers["WWW-Authenticate"].startswith("Basic")
        assert server.client.get("/snapshot.jpg", auth=("obs", "a:b")).status_code == 401
        assert server.client.get("/snapshot.jpg", auth=("obs", "a:b+c")).status_code == 200


def test_preset_is_not_replaced_by_a_name_that_differs_only_in_whitespace(server):
    server.client.put("/presets/Front door", json={"pan_deg": 1, "tilt_deg": 0})
    response = server.client.put("/presets/Front  door", json={"pan_deg": 2, "tilt_deg": 0})
    assert_error_response(response, 409, "'Front door'")
    assert server.get_status()["presets"] == {"Front door": {"pan_deg": 1, "tilt_deg": 0}}


def test_zone_keeps_its_original_aim_point_across_restart(server_factory):
    with server_factory() as server:
        server.client.patch("/settings", json={"aim": [0.25, 0.33]})
        wait_until(server.is_on_target)
        pose = server.client.post("/stop").json()["pose"]
        zone_deg = [
            [pose["pan_deg"] + offset_deg, pose["tilt_deg"] + offset_deg] for offset_deg in (-4, 4)
        ]
        server.client.patch("/settings", json={"ignore_zones_deg": [zone_deg]})
        server.client.patch("/settings", json={"aim": [0.5, 0.5]})
    with server_factory() as server:
        wait_until(lambda: get_ignored_flags(server) == [True])
        assert server.client.get("/zones").json() == [zone_deg]


def test_status_has_a_reason_code_and_every_code_is_documented(server):
    documentation_path = Path(__file__).parents[2] / "docs" / "status-codes.md"
    documentation = documentation_path.read_text(encoding="utf-8")
    assert [code for code in Code if f"`{code}`" not in documentation] == []
    status = server.client.post("/stop").json()
    assert (status["reason_code"], status["warning_codes"]) == ("stopped", [])
