"""Run the HTTP server in a background thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from headctl.config.urls import quote_user_input

MAX_WEBSOCKET_MESSAGE_BYTES = 2**14
SHUTDOWN_TIMEOUT_S = 0.5  # a stalled viewer must not delay the exit


def create_listening_socket(host: str, port: int) -> socket.socket:
    """Bind the port. Call this first, so that a second instance fails before the head moves."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(
            f"cannot listen on {quote_user_input(host)} port {port} ({error.strerror}): "
            "if another headctl is running, stop it or choose another --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def run_http_server(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws_max_size=MAX_WEBSOCKET_MESSAGE_BYTES,
        proxy_headers=False,
        server_header=False,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=server.run, args=([listener],), name="headctl-service", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(SHUTDOWN_TIMEOUT_S)
