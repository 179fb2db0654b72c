"""A UDP or TCP socket with the same interface as a serial port."""

import select
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from firmware_bridge.transports.base import ServoError, Transport
from firmware_bridge.transports.serial_port import READ_TIMEOUT_S

CONNECT_TIMEOUT_S = 2.0
WRITE_TIMEOUT_S = 0.3
RECEIVE_BUFFER_BYTES = 4096
MAX_READ_BYTES = 2**16  # `read` returns after this many, even if the peer keeps sending


class SocketTransport(Transport):
    def __init__(
        self, url: str, default_port: int | None = None, should_bind_peer_port: bool = False
    ) -> None:
        """Parse `url`, or raise ValueError. Any scheme but `tcp` selects UDP.

        With `should_bind_peer_port`, `open` binds the peer's port number locally, if it is free.
        """
        try:
            url_parts = urlsplit(url)
            port = default_port if url_parts.port is None else url_parts.port
            self._address = url_parts.hostname, port
            (url_parts.hostname or "").encode("idna")  # validates the host name
        except ValueError:
            self._address = None, None
        if not all(self._address) or "@" in url or url_parts.path.strip("/"):
            raise ValueError("the address needs a host, and a port from 1 to 65535")
        host = f"[{url_parts.hostname}]" if ":" in str(url_parts.hostname) else url_parts.hostname
        self.name = f"{url_parts.scheme}://{host}:{port}"
        self.bind_error: str | None = None  # why the peer's port number could not be bound
        self._is_tcp = url_parts.scheme == "tcp"
        self._should_bind_peer_port = should_bind_peer_port
        self._socket: socket.socket | None = None
        self._peer_address: tuple[Any, ...] = ()

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def open(self) -> None:
        socket_type = socket.SOCK_STREAM if self._is_tcp else socket.SOCK_DGRAM
        try:
            address_infos = socket.getaddrinfo(*self._address, type=socket_type)
            # Prefer IPv4, the lowest address family, since that is what boards support.
            family, *_, self._peer_address = min(address_infos, key=lambda info: info[0])
            self._socket = socket.socket(family, socket_type)
            if self._should_bind_peer_port:
                self._bind_peer_port(self._socket)
            if self._is_tcp:
                self._socket.settimeout(CONNECT_TIMEOUT_S)
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket.connect(self._peer_address)
            self._socket.settimeout(WRITE_TIMEOUT_S)
        except OSError as error:
            self.close()
            cause = error.strerror or error
            raise ServoError(
                f"cannot reach the device ({cause}): check its address and power"
            ) from error

    def _bind_peer_port(self, local_socket: socket.socket) -> None:
        peer_host, port = self._peer_address[:2]
        # A peer on loopback has bound that port itself, so the wildcard address is not free.
        local_host = "127.0.0.1" if peer_host.startswith("127.") else ""
        self.bind_error = None
        try:
            local_socket.bind((local_host, port))
        except OSError as error:
            self.bind_error = f"cannot bind UDP port {port} on this computer ({error.strerror})"

    def write(self, data: bytes) -> None:
        assert self._socket
        if self._is_tcp:
            self._socket.sendall(data)
        else:
            self._socket.sendto(data, self._peer_address)

    def read(self, should_wait: bool = True) -> bytes:
        """Return the peer's bytes. With `should_wait`, wait up to READ_TIMEOUT_S for one."""
        assert self._socket
        data = b""
        while len(data) <= MAX_READ_BYTES:
            timeout_s = READ_TIMEOUT_S if should_wait and not data else 0.0
            readable_sockets, _, _ = select.select([self._socket], [], [], timeout_s)
            if not readable_sockets:
                break
            chunk, sender_address = self._socket.recvfrom(RECEIVE_BUFFER_BYTES)
            if self._is_tcp and not chunk:
                raise ServoError("the device has closed the connection")
            if self._is_tcp or sender_address[0] == self._peer_address[0]:
                data += chunk
        if should_wait and not data and self.on_read_timeout:
            self.on_read_timeout()
        return data

    def close(self) -> None:
        with suppress(OSError):
            if self._socket:
                self._socket.close()
        self._socket = None
