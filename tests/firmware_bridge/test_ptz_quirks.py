"""The PTZ drivers, against emulations of real cameras' deviations from their protocol."""

import socket
import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from typer.testing import CliRunner

from firmware_bridge.ptz.link import PtzLink, PtzWiring
from firmware_bridge.transports.base import LoginError, ServoError, SettingError
from headctl.bench.harness.processes import wait_until
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.learning.model import HeadModel
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel
from headctl.learning.speed_table import SpeedTable
from headctl.runtime.ptz_link import make_ptz_link
from headctl.storage.ptz_units import get_units_warning
from sim.ptz_quirks import QUIRKS
from tests.firmware_bridge.test_ptz import STOP_STEPS, open_ptz_driver, run_camera_emulator


@pytest.mark.parametrize("quirk_name", QUIRKS)
def test_every_command_takes_effect_and_the_position_is_in_degrees(quirk_name):
    def read_changed_position():
        position = driver.read_position()
        return None if position == start_position else position

    quirk = QUIRKS[quirk_name]
    with open_ptz_driver(quirk.kind, **quirk.options) as (motors, _, driver):
        for pan_step, tilt_step in [(9, -9), (9, 0), (0, 0), (-9, 9), (0, 9), (0, 0)]:
            zoom_step = 0 if pan_step == tilt_step == 0 else None
            driver.set_velocity((pan_step, tilt_step), zoom_step)
            assert list(np.sign(motors.steps)) == [np.sign(pan_step), np.sign(tilt_step), 0]
        start_position = driver.read_position()
        motors.pose_deg = (50.0, 10.0)
        end_position = wait_until(read_changed_position)
        scale = driver.position_scale
        distances_deg = np.abs(np.subtract(end_position, start_position)) / scale.units_per_deg
        is_scale_exact = scale.model is not None or quirk_name == "degree-positions"
        tolerance = 0.001 if is_scale_exact else 0.09
        assert distances_deg == pytest.approx((30, 20), rel=tolerance)


def test_no_request_follows_a_reply_within_the_dead_time():
    options = {"dead_time_s": 0.003, "slot_duration_s": 3600, "should_acknowledge": True}
    with open_ptz_driver("visca:sony", **options) as (_, server, driver):
        driver.set_velocity((1, 1), 1)
        for _ in range(20):
            assert driver.read_position()
        assert server.board.early_request_count == 0


def test_fixed_sequence_number_causes_no_retransmission():
    with open_ptz_driver("visca:sony", fixed_sequence=1) as (motors, _, driver):
        commands = []
        motors.set_speed_steps = commands.append
        for pan_step in range(1, 9):
            driver.set_velocity((pan_step, 0), None)
        assert (
            len(commands) < 12
        )  # if the replies were dropped as stale, each would be sent 3 times


@pytest.mark.parametrize(
    ("protocol", "delay_attribute"),
    [("visca:sony", "inquiry_delay_s"), ("onvif", "status_delay_s")],
)
def test_a_command_does_not_wait_for_a_position_inquiry(protocol, delay_attribute, monkeypatch):
    inquiry_event = threading.Event()

    def record_inquiry():
        inquiry_event.set()
        return motors.pose_deg

    with open_ptz_driver(protocol) as (motors, server, driver):
        assert driver.read_position()
        motors.get_position_deg = record_inquiry
        driver.set_velocity((5, 0), None)
        camera = server if protocol == "onvif" else server.board
        monkeypatch.setattr(camera, delay_attribute, 60)
        assert driver.read_position(inquiry_event.is_set) is None
        driver.set_velocity((0, 0), 0)
        assert motors.steps == STOP_STEPS


def test_timeout_error_names_failed_bind():
    with (
        run_camera_emulator("visca:sony", has_fixed_reply_port=True) as (*_, servos),
        socket.socket(type=socket.SOCK_DGRAM) as conflicting_socket,
    ):
        conflicting_socket.bind(("127.0.0.1", int(servos.rpartition(":")[2])))
        with pytest.raises(ServoError, match=r"cannot bind UDP port \d+ .*OBS"):
            PtzLink(servos).start()


def measure_move_deg(config, motors):
    """Return the reported pan of a camera at a true 30° from its centre, and the units warning."""
    for pan_deg in (0, 30):
        motors.pose_deg = (pan_deg, 0)
        with closing(make_ptz_link(config)) as link:
            reported_deg = link.start()[0]
    return reported_deg, get_units_warning(config, link, None)


def test_a_new_rig_takes_its_models_units_and_an_existing_rig_keeps_its_own():
    with run_camera_emulator("visca:sony", **QUIRKS["units-51"].options) as (motors, _, servos):
        config = load_config(camera="0", servos=servos)
        assert measure_move_deg(config, motors) == (pytest.approx(30), None)
        next(config.state_dir.glob("*.units")).unlink()  # the previous release wrote no such file
        reported_deg, warning = measure_move_deg(config, motors)
        assert reported_deg == pytest.approx(30 * 51.2 / 13.3)
        assert "wiring.units_per_deg" in warning


@pytest.mark.parametrize(
    "options",
    [
        {"clock_offset": timedelta(), "local_offset": timedelta(hours=-5)},
        {"clock_offset": timedelta(hours=5, minutes=30), "local_offset": timedelta()},
        {"local_offset": timedelta()},
        QUIRKS["local-time"].options,
    ],
)
def test_a_camera_that_gives_only_local_time_connects(options):
    with open_ptz_driver("onvif", **options) as (_, _, driver):
        assert driver.read_position()


def test_a_stop_fails_only_if_both_forms_fail(monkeypatch):
    with open_ptz_driver("onvif", stop_handling="refused") as (_, server, driver):
        monkeypatch.setattr(server, "_can_accept_move", lambda request: False)
        with pytest.raises(ServoError, match="refuses"):
            driver.set_velocity((0, 0), 0)
        server.stop_handling = "obeyed"
        driver.set_velocity((0, 0), 0)


def test_position_reports_resume_after_a_run_of_faults():
    with open_ptz_driver("onvif", status_fault_count=4) as (_, _, driver):
        assert driver.read_position() is None
        assert wait_until(driver.read_position)


@pytest.mark.parametrize(
    ("profiles", "profile_name", "expected_token"),
    [
        (QUIRKS["stills-profile"].options["profiles"], None, "minor"),
        (QUIRKS["stills-profile"].options["profiles"], "MAIN stream", "main"),
        (
            (("4k", "H264", 3840, 2160), ("cif", "H264", 352, 288), ("tiny", "H264", 160, 90)),
            None,
            "cif",
        ),
    ],
)
def test_onvif_streams_named_or_smallest_adequate_profile(profiles, profile_name, expected_token):
    with run_camera_emulator("onvif", profiles=profiles) as (_, server, servos):
        with closing(PtzLink(servos, PtzWiring(profile=profile_name))) as link:
            link.start()
        assert server.streamed_profile == expected_token


def test_unknown_profile_error_lists_available_profiles():
    with (
        run_camera_emulator("onvif") as (*_, servos),
        pytest.raises(SettingError, match="it has main stream"),
    ):
        PtzLink(servos, PtzWiring(profile="sub")).start()


@pytest.mark.parametrize(
    "options",
    [{}, {"has_digest_auth": True}, {"has_digest_auth": True, "can_accept_token": True}],
)
def test_a_wrong_password_makes_one_attempt_and_exits_with_2(options):
    with run_camera_emulator("onvif", password="other", **options) as (_, server, servos):
        result = CliRunner().invoke(app, ["learn", "--servos", servos, "--target", "aruco"])
        assert result.exit_code == 2
        assert "refuses the login" in result.stderr
        assert server.failed_login_count == 1


def test_relay_backs_off_after_password_changes_at_runtime():
    with run_camera_emulator("onvif") as (_, server, servos), closing(PtzLink(servos)) as link:
        link.start()
        server.password = "other"
        assert "refuses the login" in wait_until(lambda: link.fault)
        time.sleep(2.5)  # over twice the retry interval for other errors
        assert server.failed_login_count == 1
        with pytest.raises(LoginError):
            link.start()


def test_relay_reconnects_without_login_backoff_after_camera_clock_step():
    def send_pan_command():
        """Return True if the motors are moving."""
        link.set_speed_steps((28, 0, 0))
        return motors.steps != STOP_STEPS

    with run_camera_emulator("onvif") as (motors, server, servos), closing(PtzLink(servos)) as link:
        link.start()
        server.clock_offset = timedelta()
        wait_until(lambda: server.failed_login_count)
        wait_until(send_pan_command)


@pytest.mark.parametrize(("px_per_deg", "has_warning"), [(2.6, True), (6.0, False)])
def test_unknown_model_with_implausible_scale_warns(px_per_deg, has_warning):
    speed_table = replace(SpeedTable.create_prior(24, 6), position_feedback_sign=1)
    gas = HeadGas.from_inverse_jacobian(np.eye(2) / px_per_deg, np.zeros(2))
    model = HeadModel(gas, PlantModel(), speed_tables=(speed_table, speed_table))
    with run_camera_emulator("visca:udp", model_id=0x7777) as (*_, servos):
        config = load_config(camera="0", servos=servos)
        with closing(make_ptz_link(config)) as link:
            link.start()
    assert ("wiring.units_per_deg" in str(get_units_warning(config, link, model))) == has_warning
