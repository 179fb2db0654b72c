"""The MQTT bridge, against a real Mosquitto broker on loopback."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import cv2
import httpx
import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from headctl.bench.harness.processes import run_server, wait_until
from headctl.service.command_gate import StallMonitor
from headctl.service.mqtt_commands import CommandForwarder

MOSQUITTO_PATH = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
BASE_ENTITY_COUNT = 6  # with no presets and no picture


@contextmanager
def run_broker(port):
    """Yield an MQTT client, and a dictionary of the last payload on each topic."""

    def record_message(client, userdata, message):
        payloads[message.topic] = message.payload

    payloads = {}
    with subprocess.Popen([MOSQUITTO_PATH, "-p", str(port)], stderr=subprocess.DEVNULL) as process:
        mqtt_client = Client(CallbackAPIVersion.VERSION2)
        mqtt_client.on_connect = lambda *_: mqtt_client.subscribe("#")
        mqtt_client.on_message = record_message
        mqtt_client.reconnect_delay_set(0.05, 0.1)
        mqtt_client.connect_async("127.0.0.1", port)
        mqtt_client.loop_start()
        try:
            wait_until(mqtt_client.is_connected)
            yield mqtt_client, payloads
        finally:
            mqtt_client.loop_stop()
            process.kill()


@pytest.fixture
def broker_port(monkeypatch, unused_port):
    if not MOSQUITTO_PATH:
        pytest.skip("needs mosquitto")
    monkeypatch.setenv("HEADCTL_MQTT__URL", f"mqtt://127.0.0.1:{unused_port}")
    return unused_port


def get_status(rest_client):
    return rest_client.get("/v1/status").json()


def get_warnings_text(rest_client):
    return " ".join(get_status(rest_client)["warnings"])


def test_image_is_published_when_mqtt_picture_is_enabled(tmp_path, monkeypatch, broker_port):
    monkeypatch.setenv("HEADCTL_MQTT__PICTURE", "true")
    with run_broker(broker_port) as (_, payloads), run_server(tmp_path):
        camera_config = wait_until(
            lambda: payloads.get("homeassistant/camera/headctl_headctl/picture/config")
        )
        jpeg = wait_until(lambda: payloads.get(json.loads(camera_config)["topic"]))
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (480, 640, 3)


@pytest.mark.slow
def test_home_assistant_discovery_and_commands_work_across_a_broker_restart(
    tmp_path, monkeypatch, broker_port
):
    def get_state():
        return json.loads(payloads.get("headctl/hall_cam/state", "{}"))

    def get_entities():
        entities = [
            json.loads(payload)
            for topic, payload in payloads.copy().items()
            if topic.endswith("config") and payload
        ]
        return {entity["name"]: entity for entity in entities}

    monkeypatch.setenv("HEADCTL_MQTT__NAME", "Hall cam")
    monkeypatch.setenv("HEADCTL_TOKEN", "secret")
    with run_server(tmp_path) as (process, rest_client):
        rest_client.auth = httpx.BasicAuth("", "secret")
        rest_client.put("/v1/presets/{{ door }}", json={"pan_deg": 7, "tilt_deg": 0})
        with run_broker(broker_port) as (mqtt_client, payloads):
            preset_button = wait_until(lambda: get_entities().get("Go to {{ door }}"))
            mqtt_client.publish(preset_button["command_topic"], preset_button["payload_press"])
            wait_until(lambda: get_status(rest_client)["pose"]["pan_deg"] == 7)
            wait_until(lambda: get_state().get("tracking") == "OFF")
            mqtt_client.publish(get_entities()["Target"]["command_topic"], "color:blue")
            wait_until(lambda: get_state()["target"] == "color:blue")
            mqtt_client.publish(get_entities()["Stop"]["command_topic"], "PRESS")
            wait_until(lambda: get_state()["mode"] == "stopped")
            rest_client.delete("/v1/presets/{{ door }}")
            wait_until(lambda: len(get_entities()) == BASE_ENTITY_COUNT)
            assert not any("picture" in topic for topic in payloads)
        # Suspend headctl, so that the command is already retained when it reconnects.
        process.send_signal(signal.SIGSTOP)
        with run_broker(broker_port) as (mqtt_client, payloads):
            mqtt_client.publish(
                "headctl/hall_cam/set/tracking", "ON", qos=1, retain=True
            ).wait_for_publish()
            process.send_signal(signal.SIGCONT)
            wait_until(
                lambda: (
                    payloads.get("headctl/hall_cam/online") == b"online"
                    and len(get_entities()) == BASE_ENTITY_COUNT
                )
            )
            mqtt_client.publish("headctl/hall_cam/set/target", "color:red")
            wait_until(lambda: get_state()["target"] == "color:red")
            assert get_state()["mode"] == "stopped"
            process.kill()
            wait_until(lambda: payloads["headctl/hall_cam/online"] == b"offline")


def test_stop_with_any_payload_discards_pending_commands():
    def handle_request(request):
        requested_paths.append(request.url.path)
        release_event.wait(40)
        return httpx.Response(200)

    requested_paths = []
    release_event = threading.Event()
    transport = httpx.MockTransport(handle_request)
    rest_client = httpx.Client(base_url="http://127.0.0.1", transport=transport)
    forwarder = CommandForwarder(rest_client, StallMonitor(release_event))
    forwarder.submit_command("home", b"")
    wait_until(lambda: requested_paths)
    for _ in range(200):
        forwarder.submit_command("tracking", b"ON")
        forwarder.submit_command("preset", b"door")
    forwarder.submit_command("stop", b"x" * 5000)
    forwarder.submit_command("tracking", b" on ")
    release_event.set()
    wait_until(lambda: "/track" in requested_paths)
    assert requested_paths == ["/home", "/stop", "/track"]


@pytest.mark.slow
def test_command_published_during_a_suspension_is_rejected(tmp_path, broker_port):
    with (
        run_broker(broker_port) as (mqtt_client, payloads),
        run_server(tmp_path) as (process, rest_client),
    ):
        wait_until(lambda: payloads.get("headctl/headctl/online") == b"online")
        rest_client.post("/v1/stop")
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)  # its threads run until the signal is delivered
        mqtt_client.publish("headctl/headctl/set/tracking", "ON", qos=1).wait_for_publish()
        time.sleep(3)
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: "was refused" in (tmp_path / "run.log").read_text())
        assert get_status(rest_client)["mode"] == "stopped"


@pytest.mark.slow
def test_status_warns_of_an_unreachable_broker_and_a_rejected_login(tmp_path, broker_port):
    config_path = tmp_path / "mosquitto.conf"
    config_path.write_text(f"listener {broker_port} 127.0.0.1\n")  # this disables anonymous login
    with run_server(tmp_path) as (_, rest_client):
        wait_until(lambda: "cannot be reached" in get_warnings_text(rest_client))
        command = [MOSQUITTO_PATH, "-c", config_path]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: "check the login" in get_warnings_text(rest_client))
            finally:
                process.kill()
        with run_broker(broker_port):
            wait_until(lambda: "MQTT" not in get_warnings_text(rest_client))


@pytest.mark.slow
def test_two_heads_with_the_same_name_get_separate_topics(tmp_path, broker_port, monkeypatch):
    def get_online_node_ids():
        return sorted(
            topic.split("/")[1]
            for topic, payload in payloads.copy().items()
            if payload == b"online"
        )

    monkeypatch.setenv("HEADCTL_MQTT__NAME", "Küche")
    second_directory = tmp_path / "second"
    second_directory.mkdir()
    with (
        run_broker(broker_port) as (mqtt_client, payloads),
        run_server(tmp_path) as (_, first_client),
    ):
        wait_until(lambda: get_online_node_ids() == ["küche"])
        with run_server(second_directory, "--state-dir", second_directory) as (_, second_client):
            wait_until(lambda: len(get_online_node_ids()) == 2)
            assert f"headctl/{get_online_node_ids()[1]}" in get_warnings_text(second_client)
            mqtt_client.publish("headctl/küche/set/stop", "")
            wait_until(lambda: get_status(first_client)["mode"] == "stopped")
            assert get_status(second_client)["mode"] != "stopped"
        wait_until(lambda: get_online_node_ids() == ["küche"])
    assert all(topic.isascii() for topic in payloads if topic.startswith("homeassistant"))
