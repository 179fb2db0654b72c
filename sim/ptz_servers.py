"""Serve a simulated PTZ camera over the transports of a real one."""

import select
import socket
import threading
from contextlib import suppress
from typing import Any

from sim.devices.board import Board
from sim.devices.onvif import OnvifCamera
from sim.devices.visca import PtzMotors, ViscaCamera
from sim.servers import READ_SIZE_BYTES, SerialPort

PTZ_KINDS = ("visca", "visca:tcp", "visca:udp", "visca:sony", "onvif")
POLL_INTERVAL_S = 0.01


class NetworkPort:
    """Serves `board` on loopback: over TCP, one client at a time, or over UDP for other schemes.

    With `has_fixed_reply_port`, replies go to the server's own port number. The server then binds
    127.0.0.2, so that the client can bind that number too.
    """

    def __init__(self, board: Board, scheme: str, has_fixed_reply_port: bool = False) -> None:
        self.board = board
        self._has_fixed_reply_port = has_fixed_reply_port
        self._is_tcp = scheme == "tcp"
        self._stop_event = threading.Event()
        host = "127.0.0.2" if has_fixed_reply_port else "127.0.0.1"
        self._socket = socket.socket(type=socket.SOCK_STREAM if self._is_tcp else socket.SOCK_DGRAM)
        self._socket.bind((host, 0))
        if self._is_tcp:
            self._socket.listen()
        self.path = f"{scheme}://{host}:{self._socket.getsockname()[1]}"
        self._thread = threading.Thread(
            target=self._serve_requests, name="sim-network", daemon=True
        )
        self._thread.start()

    def _serve_requests(self) -> None:
        """Poll the board even when no request arrives, so that it can send delayed replies."""
        active_socket = self._socket  # or the accepted connection, while there is a TCP client
        peer_address: Any = None
        while not self._stop_event.is_set():
            is_readable = bool(select.select([active_socket], [], [], POLL_INTERVAL_S)[0])
            if is_readable and self._is_tcp and active_socket is self._socket:
                active_socket = self._socket.accept()[0]
                active_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                continue
            request = b""
            if is_readable:
                with suppress(OSError):
                    request, peer_address = active_socket.recvfrom(READ_SIZE_BYTES)
            if peer_address and self._has_fixed_reply_port:
                peer_address = peer_address[0], self._socket.getsockname()[1]
            if is_readable and self._is_tcp and not request:  # the client disconnected
                active_socket.close()
                active_socket = self._socket
            elif reply := self.board.handle_bytes(request):
                self._send_reply(active_socket, reply, peer_address)
        active_socket.close()

    def _send_reply(self, active_socket: socket.socket, reply: bytes, peer_address: Any) -> None:
        with suppress(OSError):
            if self._is_tcp:
                active_socket.sendall(reply)
            else:
                active_socket.sendto(reply, peer_address)

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        self._socket.close()


def serve_ptz(
    kind: str, motors: PtzMotors, stream_url: str = "", **options: Any
) -> SerialPort | NetworkPort | OnvifCamera:
    """Start an emulator of `kind`, one of `PTZ_KINDS`, with `options` as its attributes.

    The value for --servos is the driver's name, a colon, and the returned server's `path`.
    """
    if kind == "onvif":
        onvif_camera = OnvifCamera(motors, stream_url)
        if unknown_names := options.keys() - set(dir(onvif_camera)):
            raise TypeError(f"OnvifCamera has no options {sorted(unknown_names)}")
        vars(onvif_camera).update(options)
        return onvif_camera
    has_fixed_reply_port = options.pop("has_fixed_reply_port", False)
    visca_camera = ViscaCamera(motors, has_sony_header=kind == "visca:sony", **options)
    scheme = kind.partition(":")[2]
    if scheme:
        return NetworkPort(visca_camera, scheme, has_fixed_reply_port)
    return SerialPort(visca_camera)
