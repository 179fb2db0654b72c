"""Serve a simulated head over real hardware's transports: MJPEG over HTTP, and a serial port."""

import os
import select
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

from sim.devices.board import Board
from sim.live import SimCamera

JPEG_QUALITY = 85
MJPEG_PART_TEMPLATE = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
FRAME_TIMEOUT_S = 0.5
POLL_INTERVAL_S = 0.02
SHUTDOWN_POLL_INTERVAL_S = 0.05
READ_SIZE_BYTES = 4096
# Windows has none. On macOS, pyserial sets rates such as 1 Mbaud by an ioctl meant for real ports.
HAS_PSEUDO_TERMINALS = sys.platform == "linux"


class PseudoTerminal:
    """Serves `board` on the master side of a pseudo-terminal. `path` is the slave side."""

    def __init__(self, board: Board) -> None:
        import tty  # Windows has no such module

        self.board = board
        # Holding both sides open keeps the port valid between clients.
        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        os.set_blocking(self._master_fd, False)
        self.path = os.ttyname(self._slave_fd)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._serve_requests, name="sim-serial", daemon=True)
        self._thread.start()

    def _serve_requests(self) -> None:
        while not self._stop_event.is_set():
            is_readable = bool(select.select([self._master_fd], [], [], POLL_INTERVAL_S)[0])
            with suppress(BlockingIOError):  # drop unread replies, as a serial line does
                request = os.read(self._master_fd, READ_SIZE_BYTES) if is_readable else b""
                os.write(self._master_fd, self.board.handle_bytes(request))

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        os.close(self._master_fd)
        os.close(self._slave_fd)


class TcpSerialPort:
    """Serves `board` on a loopback TCP port, to one client at a time."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.path = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._accept_clients, name="sim-serial", daemon=True)
        self._thread.start()

    def _accept_clients(self) -> None:
        while not self._stop_event.is_set():
            if select.select([self._listener], [], [], POLL_INTERVAL_S)[0]:
                # A client that is killed resets its connection.
                with suppress(OSError), self._listener.accept()[0] as connection:
                    self._serve_client(connection)

    def _serve_client(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        while not self._stop_event.is_set():
            is_readable = bool(select.select([connection], [], [], POLL_INTERVAL_S)[0])
            request = connection.recv(READ_SIZE_BYTES) if is_readable else b""
            if is_readable and not request:
                return
            if reply := self.board.handle_bytes(request):
                with suppress(BlockingIOError):  # drop replies that the client does not read
                    connection.send(reply)

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        self._listener.close()


class SerialPort:
    """Serves `board` on a pseudo-terminal, or else over TCP. Drivers accept `path` either way."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self._server = PseudoTerminal(board) if HAS_PSEUDO_TERMINALS else TcpSerialPort(board)
        self.path = self._server.path

    def close(self) -> None:
        self._server.close()


class MjpegServer:
    """Streams `camera` at `url`, on loopback. A `port` of 0 selects a free port."""

    def __init__(self, camera: SimCamera, port: int = 0) -> None:
        self._camera = camera
        self._jpeg = b""
        self._frame_ready = threading.Condition()
        self._stop_event = threading.Event()
        stream_frames = self._stream_frames

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    stream_frames(self)

            def log_message(self, format: str, *args: object) -> None:
                """Suppress the request log."""

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/stream.mjpg"
        self._capture_thread = threading.Thread(
            target=self._capture_frames, name="sim-camera", daemon=True
        )
        self._capture_thread.start()
        threading.Thread(
            target=self._server.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True
        ).start()

    def _capture_frames(self) -> None:
        while not self._stop_event.is_set():
            image, arrival_s = self._camera.render_next_frame()
            _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            jpeg = encoded.tobytes()
            self._camera.wait_until(arrival_s)
            with self._frame_ready:
                self._jpeg = jpeg
                self._frame_ready.notify_all()

    def _stream_frames(self, handler: BaseHTTPRequestHandler) -> None:
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        while not self._stop_event.is_set():
            with self._frame_ready:
                jpeg = self._jpeg if self._frame_ready.wait(FRAME_TIMEOUT_S) else None
            if jpeg:
                handler.wfile.write(MJPEG_PART_TEMPLATE % (len(jpeg), jpeg))

    def close(self) -> None:
        self._stop_event.set()
        self._capture_thread.join()
        self._server.shutdown()
        self._server.server_close()
