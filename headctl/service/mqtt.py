"""A bridge between an MQTT broker and this process's REST routes.

The retained topic `headctl/NAME/owner` holds the id of the head that owns NAME. If another online
head owns the name, this head appends its own id to the name, and keeps that fallback from then on.
"""

import hashlib
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from headctl.config.schema import MqttSettings
from headctl.service.command_gate import StallMonitor
from headctl.service.mqtt_commands import CommandForwarder
from headctl.service.mqtt_connection import BrokerConnection

STATE_PUBLISH_INTERVAL_S = 0.2
IMAGE_PUBLISH_INTERVAL_S = 1.0
THREAD_JOIN_TIMEOUT_S = 1.0
log = logging.getLogger(__name__)


class MqttBridge:
    def __init__(
        self,
        settings: MqttSettings,
        service_url: str,
        token: str | None,
        stall_monitor: StallMonitor,
        set_warning: Callable[[str | None], None],
    ) -> None:
        assert settings.url
        self._settings = settings
        self._broker_url = settings.url.get_secret_value()
        self._set_warning = set_warning
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._rest_client = httpx.Client(
            base_url=f"{service_url}/v1", headers=headers, trust_env=False
        )
        self._command_forwarder = CommandForwarder(self._rest_client, stall_monitor)
        identity = f"{uuid.getnode()} {socket.gethostname()} {service_url}"
        self._head_id = hashlib.sha256(identity.encode()).hexdigest()[:8]
        self._fallback_name = f"{settings.name}-{self._head_id}"
        self._connection = self._create_connection(settings.name)
        self._next_image_time_s = 0.0
        self._shutdown_event = threading.Event()
        self._thread = threading.Thread(target=self._run_publish_loop, name="mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._shutdown_event.set()
        self._thread.join(THREAD_JOIN_TIMEOUT_S)
        self._connection.close()

    def _create_connection(self, name: str) -> BrokerConnection:
        return BrokerConnection(
            url=self._broker_url,
            name=name,
            fallback_name=self._fallback_name,
            head_id=self._head_id,
            command_forwarder=self._command_forwarder,
        )

    def _run_publish_loop(self) -> None:
        last_warning = None
        while not self._shutdown_event.wait(STATE_PUBLISH_INTERVAL_S):
            if self._connection.is_ready and self._connection.is_name_taken:
                self._connection.close()
                self._connection = self._create_connection(self._fallback_name)
            elif self._connection.is_ready:
                with suppress(httpx.HTTPError):
                    self._publish_state()
            warning = self._get_warning()
            if warning and warning != last_warning:
                log.warning("MQTT: %s.", warning)
            self._set_warning(warning)
            last_warning = warning

    def _get_warning(self) -> str | None:
        connection = self._connection
        if connection.failure_reason:
            hostname = urlsplit(self._broker_url).hostname
            return f"the MQTT broker {hostname} {connection.failure_reason}"
        if connection.name != self._settings.name:
            return (
                f"another head has the MQTT name {self._settings.name!r}, so this one's topics are "
                f"under headctl/{connection.node_id}: give each head its own mqtt.name"
            )
        return None

    def _publish_state(self) -> None:
        status = self._rest_client.get("status").raise_for_status().json()
        self._connection.publish_status(status, self._settings.picture)
        if self._settings.picture and time.monotonic() > self._next_image_time_s:
            self._next_image_time_s = time.monotonic() + IMAGE_PUBLISH_INTERVAL_S
            self._connection.publish_image(self._rest_client.get("snapshot.jpg").content)
