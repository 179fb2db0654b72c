"""One connection to the MQTT broker, with the topics of one head name."""

import json
import math
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from headctl.service.home_assistant import DISCOVERY_PREFIX, build_discovery_payloads, get_device_id
from headctl.service.mqtt_commands import CommandForwarder

DEFAULT_PORT = 1883
DEFAULT_TLS_PORT = 8883
QOS_AT_LEAST_ONCE = 1
KEEP_ALIVE_INTERVAL_S = 10
MIN_RECONNECT_DELAY_S = 1
MAX_RECONNECT_DELAY_S = 4
RETAINED_MESSAGE_WAIT_S = 0.15  # from a subscription's acknowledgement to its retained messages
OFFLINE_PUBLISH_TIMEOUT_S = 0.5


def _get_node_id(name: str) -> str:
    return name.lower().replace(" ", "_")


class BrokerConnection:
    """A connection under one name. The last will has that name, so a rename needs a new one."""

    def __init__(
        self,
        url: str,
        name: str,
        fallback_name: str,
        head_id: str,
        command_forwarder: CommandForwarder,
    ) -> None:
        self.name = name
        self.node_id = _get_node_id(name)
        self.failure_reason: str | None = None  # completes "the MQTT broker HOST ..."
        self._base_topic = f"headctl/{self.node_id}"
        self._owner_topic = f"{self._base_topic}/owner"
        self._online_topic = f"{self._base_topic}/online"
        self._fallback_owner_topic = f"headctl/{_get_node_id(fallback_name)}/owner"
        self._head_id = head_id
        self._command_forwarder = command_forwarder
        self._lock = threading.Lock()
        # This head's retained messages at the broker, by topic.
        self._retained_payloads: dict[str, str] = {}
        # The last payloads on the `owner` and `online` topics, from any publisher.
        self._observed_payloads: dict[str, str] = {}
        self._subscribe_time_s = math.inf
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._start_client(url)

    @property
    def is_ready(self) -> bool:
        """True once subscribed for long enough to have received the retained messages."""
        return time.perf_counter() > self._subscribe_time_s + RETAINED_MESSAGE_WAIT_S

    @property
    def is_name_taken(self) -> bool:
        """True if another online head owns the name, or this head already owns its fallback."""
        owner_id = self._observed_payloads.get(self._owner_topic)
        if owner_id == self._head_id or self._owner_topic == self._fallback_owner_topic:
            return False
        is_online = self._observed_payloads.get(self._online_topic) == "online"
        has_fallback = self._observed_payloads.get(self._fallback_owner_topic) == self._head_id
        return has_fallback or (is_online and bool(owner_id))

    def close(self) -> None:
        """Publish `offline` and disconnect. After a clean disconnect there is no last will."""
        if self.is_ready and not self.is_name_taken:
            with suppress(RuntimeError):
                message_info = self._client.publish(
                    self._online_topic, "offline", QOS_AT_LEAST_ONCE, retain=True
                )
                message_info.wait_for_publish(OFFLINE_PUBLISH_TIMEOUT_S)
        self._client.disconnect()

    def publish_image(self, jpeg: bytes) -> None:
        self._client.publish(f"{self._base_topic}/picture", jpeg)

    def publish_status(self, status: dict[str, Any], has_picture: bool) -> None:
        """Publish the retained messages for `status`, the response of GET /v1/status."""
        state = {
            "present": "ON" if status["present"] else "OFF",
            "tracking": "OFF" if status["mode"] in ("stopped", "manual") else "ON",
            "mode": status["mode"],
            "target": status["target"],
        }
        self._update_retained_messages(
            {
                self._owner_topic: self._head_id,  # before `online`, which confirms it
                **build_discovery_payloads(self.node_id, self.name, status["presets"], has_picture),
                f"{self._base_topic}/state": json.dumps(state),
                self._online_topic: "online",
            }
        )

    def _update_retained_messages(self, payloads: dict[str, str]) -> None:
        """Publish each changed payload. Delete any other retained topic, with an empty payload."""
        with self._lock:
            previous_payloads = self._retained_payloads
            self._retained_payloads = dict(payloads)
        for topic, payload in (dict.fromkeys(previous_payloads, "") | payloads).items():
            if payload != previous_payloads.get(topic):
                self._client.publish(topic, payload, QOS_AT_LEAST_ONCE, retain=True)

    def _start_client(self, url: str) -> None:
        client = self._client
        broker = urlsplit(url)
        if broker.username:
            client.username_pw_set(unquote(broker.username), unquote(broker.password or ""))
        default_port = DEFAULT_PORT
        if broker.scheme == "mqtts":
            default_port = DEFAULT_TLS_PORT
            client.tls_set()
        client.will_set(self._online_topic, "offline", QOS_AT_LEAST_ONCE, retain=True)
        client.reconnect_delay_set(MIN_RECONNECT_DELAY_S, MAX_RECONNECT_DELAY_S)
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        client.on_subscribe = self._handle_subscribe
        client.on_message = self._handle_message
        client.connect_async(
            str(broker.hostname), broker.port or default_port, KEEP_ALIVE_INTERVAL_S
        )
        client.loop_start()

    def _handle_connect(
        self, client: Client, userdata: Any, flags: Any, reason_code: Any, properties: Any
    ) -> None:
        if reason_code.is_failure:
            self.failure_reason = (
                f"refuses the connection ({reason_code}): check the login in mqtt.url"
            )
            return
        with self._lock:
            self._retained_payloads = {}
            self._observed_payloads = {}
            self.failure_reason = None
        topics = [
            self._owner_topic,
            self._online_topic,
            f"{self._base_topic}/set/+",
            self._fallback_owner_topic,  # a duplicate, under the fallback name
            f"{DISCOVERY_PREFIX}/+/{get_device_id(self.node_id)}/#",
        ]
        client.subscribe([(topic, QOS_AT_LEAST_ONCE) for topic in dict.fromkeys(topics)])

    def _handle_connect_failure(self, *_: Any) -> None:
        self.failure_reason = (
            "cannot be reached: check that it runs, and its address and certificate"
        )

    def _handle_disconnect(self, *_: Any) -> None:
        self._subscribe_time_s = math.inf
        self.failure_reason = self.failure_reason or "has closed the connection"

    def _handle_subscribe(self, *_: Any) -> None:
        self._subscribe_time_s = time.perf_counter()

    def _handle_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        topic = message.topic
        if topic.startswith(f"{self._base_topic}/set/"):
            # A retained command would move the head again at each reconnection.
            if not (message.retain or self.is_name_taken):
                command_name = topic.rpartition("/")[2]
                self._command_forwarder.submit_command(command_name, bytes(message.payload))
            return
        payload = message.payload.decode(errors="replace")
        with self._lock:
            if not topic.startswith(DISCOVERY_PREFIX):
                self._observed_payloads[topic] = payload
                if payload == "offline":  # another head's last will: publish `online` again
                    self._retained_payloads.pop(topic, None)
            elif message.retain:  # an entity from an earlier run, which may need to be deleted
                self._retained_payloads.setdefault(topic, payload)
