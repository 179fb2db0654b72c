"""End-to-end tests: real processes and emulated devices.

They assert no timing, which `headctl bench --part wires` measures.
"""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from headctl.bench.harness.processes import (
    is_on_target,
    run_headctl,
    run_server,
    run_simulator,
    wait_until,
)
from headctl.config.sources import load_config
from headctl.recording.reader import read_recording
from headctl.runtime.simulation import make_sim_camera
from sim.devices import BOARDS
from sim.servers import MjpegServer, SerialPort
from tests.firmware_bridge.fakes import FakeJoints


@pytest.mark.slow
def test_model_learned_over_emulated_devices_survives_kill(tmp_path):
    with run_simulator(tmp_path, "--head", "any", "--seed", 3) as (flags, get_true_error_px):
        with run_server(tmp_path, *flags) as (_, client):
            wait_until(lambda: is_on_target(client) and get_true_error_px() < 15)
            wait_until(lambda: list((tmp_path / "state").glob("*.json")))
        assert "learning" in (tmp_path / "run.log").read_text()
        with run_server(tmp_path, *flags) as (_, client):
            wait_until(lambda: is_on_target(client) and get_true_error_px() < 15)
        assert "learning" not in (tmp_path / "run.log").read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_default_run_serves_simulator_and_exits_cleanly_on_signal(tmp_path, signal_number, request):
    # Under `nohup`, the child would inherit an ignored SIGHUP.
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous_handler))
    with run_server(tmp_path) as (process, client):
        assert client.post("/v1/stop").json()["mode"] == "stopped"
        assert client.get("/v1/status").json()["mode"] == "stopped"
        assert client.post("/v1/track").json()["mode"] != "stopped"
        process.send_signal(signal_number)
        assert process.wait(20) == 0
    assert "Traceback" not in (tmp_path / "run.log").read_text()


def test_virtual_head_centres_face_in_real_footage(tmp_path, data_directory):
    with run_server(tmp_path, "--camera", data_directory / "footage" / "walk.mkv") as (_, client):
        assert wait_until(lambda: is_on_target(client, 5))


def test_learn_prints_summary_and_saves_model(tmp_path):
    with run_headctl(tmp_path / "log", "learn", "--rounds", 2) as process:
        assert process.wait(90) == 0
    for keyword in ("rotated", "mirrored", "pixels per degree", "delay", "backlash", "samples"):
        assert keyword in (tmp_path / "log").read_text()
    assert len(list((tmp_path / "state").glob("*.json"))) == 1


@pytest.mark.parametrize("driver", ["arduino", "feetech", "pca9685", "text"])
@pytest.mark.quick_case("arduino")
def test_run_acquires_target_through_each_driver(tmp_path, driver):
    with (
        run_simulator(tmp_path, "--servos", driver) as (flags, get_true_error_px),
        run_server(tmp_path, *flags) as (_, client),
    ):
        assert wait_until(lambda: is_on_target(client) and get_true_error_px() < 15)


@pytest.mark.slow
def test_doctor_reports_dead_servo_and_passes_healthy_rig(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADCTL_WIRING__CHANNELS", "[0, 5]")
    with (
        run_simulator(tmp_path) as (flags, _),
        run_headctl(tmp_path / "log", "doctor", *flags) as process,
    ):
        assert process.wait(60) == 1
    lines = (tmp_path / "log").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 6 + ["FAIL", "ok"]
    assert "tilt moves nothing" in lines[6]
    with run_headctl(tmp_path / "log", "doctor") as process:
        assert process.wait(60) == 0
    assert "ms from a command" in (tmp_path / "log").read_text()


def test_missing_camera_at_start_up_exits_with_error_message(tmp_path):
    with run_headctl(
        tmp_path / "log", "run", "--camera", "/dev/video99", "--target", "aruco", "--port", 0
    ) as process:
        assert process.wait(30) == 1
    assert (tmp_path / "log").read_text().startswith("error: cannot open the camera /dev/video99")


@pytest.mark.parametrize("driver", ["maestro", "visca:udp"])
@pytest.mark.slow
def test_second_instance_is_refused_at_start_up(tmp_path, driver):
    with (
        run_simulator(tmp_path, "--servos", driver) as (flags, _),
        run_server(tmp_path, *flags) as (_, client),
    ):
        for port, expected_message in (
            (client.base_url.port, "cannot listen"),
            (0, f"in use by `headctl run` at {str(client.base_url).rstrip('/')}"),
        ):
            with run_headctl(
                tmp_path / "second.log", "run", *flags, "--port", port
            ) as second_process:
                assert second_process.wait(30) == 1
            assert expected_message in (tmp_path / "second.log").read_text()


def test_custom_components_example_reaches_target():
    example_path = Path(__file__).parents[1] / "examples" / "own_parts.py"
    result = subprocess.run(
        [sys.executable, example_path], capture_output=True, text=True, timeout=90
    )
    assert result.stdout.startswith("on target"), result.stderr


def test_cli_import_avoids_heavy_modules_and_run_avoids_posix_modules():
    def list_imported_modules(code):
        command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
        return set(subprocess.check_output(command, text=True).split())

    cli_modules = list_imported_modules("import headctl.cli")
    assert not cli_modules & {"numpy", "cv2", "pydantic", "fastapi"}
    run_modules = list_imported_modules("import headctl.commands.run")
    assert not run_modules & {"tty", "pty", "sim.servers", "matplotlib"}


@pytest.mark.slow
def test_stop_limits_and_target_survive_kill_and_servo_power_loss(tmp_path):
    def start_server():
        return run_server(tmp_path, "--camera", stream.url, "--servos", f"feetech:{port.path}")

    def get_status():
        return client.get("/v1/status").json()

    camera = make_sim_camera(load_config())
    joints = FakeJoints(3, 4)
    displaced_pose_deg = (30, -20)
    with (
        closing(MjpegServer(camera)) as stream,
        closing(SerialPort(BOARDS["feetech"](joints))) as port,
        patch.dict(os.environ, HEADCTL_TARGET="color:red"),
    ):
        with start_server() as (_, client):
            client.patch("/v1/settings", json={"pan_limits_deg": [-10, 10]})
            client.put("/v1/target", json={"target": "aruco"})
            wait_until(lambda: len(joints.moves) > 6)
            client.post("/v1/stop")
            port.board.is_powered = False
            wait_until(lambda: get_status()["devices"]["servos"]["fault"])
            port.board.reset()
            joints.angles_deg = list(displaced_pose_deg)
            joints.moves = []
            port.board.is_powered = True
            wait_until(lambda: get_status()["pose"]["pan_deg"] == pytest.approx(30, abs=0.1))
        with start_server() as (_, client):
            status = get_status()
            assert (status["mode"], status["target"]) == ("stopped", "aruco")
            assert status["limits_deg"][0] == [-10, 10]
            assert status["changed"]["target"] == {"value": "aruco", "file": "color:red"}
            assert client.delete("/v1/settings").json()["pan_limits_deg"] is None
            status = get_status()
            assert (status["mode"], status["target"]) == ("stopped", "color:red")
            assert status["changed"] == {}
            assert all(
                abs(angle_deg - displaced_pose_deg[axis]) < 0.1 for axis, angle_deg in joints.moves
            )
            client.post("/v1/track")
            wait_until(lambda: abs(joints.angles_deg[0] - 30) > 0.5)
            assert joints.angles_deg == pytest.approx(list(displaced_pose_deg), abs=12)


def test_internal_error_exits_with_code_1():
    code = (
        "from headctl.control.controller import Controller; Controller.compute_command = None; "
        "from headctl.cli import app; app(['run', '--port', '0'])"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert "error: stopped by an error" in result.stderr


@pytest.mark.slow
def test_onvif_run_needs_no_camera_flag_and_hides_credentials(tmp_path):
    with run_simulator(tmp_path, "--servos", "onvif") as (flags, get_true_error_px):
        assert "--camera" not in flags
        with run_server(tmp_path, *flags, "--record", tmp_path / "run.rec") as (process, client):
            wait_until(lambda: is_on_target(client) and get_true_error_px() < 15)
            status = client.get("/v1/status").text
            process.terminate()
            assert process.wait(20) == 0
    recording = (tmp_path / "run.rec").read_bytes()
    assert "admin" not in status + (tmp_path / "run.log").read_text() + recording.decode()
    assert read_recording(recording.splitlines()).first_difference_s is None


def test_public_api_imports_despite_user_module_named_sim(tmp_path):
    (tmp_path / "sim.py").write_text("raise ImportError('not the simulator')")
    code = "from headctl import *; Loop, serve, tune_process"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
