"""Start the web page, the REST routes and the MQTT bridge for a control loop."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from headctl.config.sources import validate_config
from headctl.runtime.factory import Application
from headctl.runtime.loop import Loop
from headctl.service.address import format_url, is_loopback
from headctl.service.app import create_app
from headctl.service.server import create_listening_socket, run_http_server

SERVE_SETTING_NAMES = ("host", "port", "token", "allowed_hosts", "mqtt")
GENERATED_TOKEN_BYTES = 24


@contextmanager
def serve(loop: Loop, **settings: Any) -> Iterator[str]:
    """Serve a running `loop` built from your own components, and yield the page's URL.

    `settings` may have host, port, token, allowed_hosts and mqtt, as in a config file.
    """
    if not hasattr(loop, "snapshot"):
        raise RuntimeError("start the loop first: `with Loop(...) as loop, serve(loop):`")
    unknown_names = sorted(settings.keys() - SERVE_SETTING_NAMES)
    if unknown_names:
        raise TypeError(
            f"serve() got unknown settings: {', '.join(unknown_names)}; "
            f"expected any of {', '.join(SERVE_SETTING_NAMES)}"
        )
    config = validate_config(settings)
    with create_listening_socket(config.host, config.port) as listener:
        config = config.model_copy(update={"follow": loop.snapshot.settings})
        with run_service(Application(config, custom_loop=loop), listener) as page_url:
            yield page_url


@contextmanager
def run_service(application: Application, listener: socket.socket) -> Iterator[str]:
    """Serve `application` on `listener`, and yield the page's URL.

    Off loopback, a token is required. If none is configured, one is generated and put in the URL.
    """
    config = application.config
    host, port = listener.getsockname()[:2]
    token = config.token.get_secret_value() if config.token else None
    service_url = format_url(host, port)
    page_url = service_url
    allowed_hosts = list(config.allowed_hosts)
    if not is_loopback(host):
        allowed_hosts += [config.host, socket.gethostname(), f"{socket.gethostname()}.local"]
        if not token:
            token = secrets.token_urlsafe(GENERATED_TOKEN_BYTES)
            page_url += f"/?token={token}"
    shutdown_event = threading.Event()
    with ExitStack() as stack:
        app = create_app(application, token, allowed_hosts, shutdown_event)
        stack.enter_context(run_http_server(app, listener))
        stack.callback(shutdown_event.set)
        if config.mqtt.url:
            from headctl.service.mqtt import MqttBridge

            def set_warning(warning: str | None) -> None:
                application.mqtt_warning = warning

            stall_monitor = app.state.context.command_gate.stall_monitor
            bridge = MqttBridge(config.mqtt, service_url, token, stall_monitor, set_warning)
            stack.enter_context(closing(bridge))
        yield page_url
