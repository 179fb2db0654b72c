"""An RTSP camera on loopback: H.264 over RTP (RFC 6184), by TCP or UDP. It needs PyAV."""

import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from http.client import parse_headers
from itertools import count
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Literal

import av

from sim.devices.digest import check_authorization, make_challenge
from sim.scene import Image

PAYLOAD_TYPE = 96
CLOCK_HZ = 90_000
MAX_PAYLOAD_BYTES = 1400
KEY_FRAME_INTERVAL_S = 1.0
SHUTDOWN_POLL_INTERVAL_S = 0.05
# Version, marker and payload type, sequence number, timestamp, SSRC.
RTP_HEADER = struct.Struct(">BBHII")
RTP_VERSION_2 = 0x80
RTP_MARKER_BIT = 0x80
RTP_SSRC = 1
# FU-A fragmentation units.
FRAGMENT_TYPE = 28
FRAGMENT_START = 0x80
FRAGMENT_END = 0x40
NAL_FLAGS_MASK = 0xE0
NAL_TYPE_MASK = 0x1F
SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 0.0.0.0\r\nt=0 0\r\n"
    f"m=video 0 RTP/AVP {PAYLOAD_TYPE}\r\na=rtpmap:{PAYLOAD_TYPE} H264/{CLOCK_HZ}\r\n"
    f"a=fmtp:{PAYLOAD_TYPE} packetization-mode=1\r\na=control:video\r\n"
)


@dataclass(eq=False)
class Session:
    connection: socket.socket
    udp_port: int | None = None  # with None, RTP is interleaved on `connection`
    key_frame_due_s: float = 0.0


@dataclass
class RtspCamera:
    read_frame: Callable[[], Image]  # blocks until the next frame is due
    password: str | None = None  # of the user `admin`
    # The reply to a SETUP for TCP. "refused" is status 461, and "mismatched" is a UDP transport,
    # as Yoosee cameras give.
    tcp_handling: Literal["accepted", "refused", "mismatched"] = "accepted"
    key_frame_delay_s: float = 0.0  # from PLAY; earlier frames cannot be decoded

    def __post_init__(self) -> None:
        self.failed_login_count = 0
        self.first_key_frame_s: float | None = None  # on the `time.perf_counter` clock
        self._sessions: list[Session] = []  # replaced, not mutated: the encoder thread reads it
        self._sequence_numbers = count()
        self._stop_event = threading.Event()
        self._udp_socket = socket.socket(type=socket.SOCK_DGRAM)
        self._udp_socket.bind(("127.0.0.1", 0))
        serve_client = self._serve_client

        class Handler(StreamRequestHandler):
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(OSError):
                    serve_client(self)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.url = f"rtsp://127.0.0.1:{self._server.server_address[1]}/live"
        self._encoder_thread = threading.Thread(target=self._stream_frames, daemon=True)
        self._encoder_thread.start()
        threading.Thread(
            target=self._server.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True
        ).start()

    def close(self) -> None:
        self._stop_event.set()
        self._encoder_thread.join()
        self._server.shutdown()
        self._server.server_close()
        self._udp_socket.close()

    def _serve_client(self, handler: StreamRequestHandler) -> None:
        session = Session(handler.connection)
        try:
            while first_byte := handler.rfile.read(1):
                if first_byte == b"$":  # discard an interleaved RTCP report
                    report_length = int.from_bytes(handler.rfile.read(3)[1:])
                    handler.rfile.read(report_length)
                    continue
                method = (first_byte + handler.rfile.readline()).decode().split()[0]
                headers = parse_headers(handler.rfile)
                reply = self._handle_request(method, dict(headers), session)
                status, _, remainder = reply.partition("\r\n")
                handler.wfile.write(
                    f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{remainder}".encode()
                )
                if method == "PLAY" and status.startswith("200"):
                    session.key_frame_due_s = time.perf_counter() + self.key_frame_delay_s
                    self._sessions = [*self._sessions, session]
        finally:
            self._sessions = [other for other in self._sessions if other is not session]

    def _handle_request(self, method: str, headers: dict[str, str], session: Session) -> str:
        """Return the reply, from its status code on and without the CSeq header."""
        if not self._authenticate_request(method, headers.get("Authorization", "")):
            return f"401 Unauthorized\r\nWWW-Authenticate: {make_challenge()}\r\n\r\n"
        if method == "DESCRIBE":
            headers_text = f"Content-Type: application/sdp\r\nContent-Length: {len(SDP)}"
            return f"200 OK\r\n{headers_text}\r\n\r\n{SDP}"
        if method == "SETUP":
            return self._handle_setup(headers["Transport"], session)
        return "200 OK\r\nSession: 1\r\n\r\n"

    def _authenticate_request(self, method: str, authorization: str) -> bool:
        """Return whether the request is allowed. Missing credentials are not a failed login."""
        if self.password is None or method == "OPTIONS":
            return True
        is_valid = check_authorization(authorization, method, "admin", self.password)
        if authorization and not is_valid:
            self.failed_login_count += 1
        return is_valid

    def _handle_setup(self, transport: str, session: Session) -> str:
        server_port = self._udp_socket.getsockname()[1]
        server_port_parameter = f"server_port={server_port}-{server_port + 1}"
        client_port_match = re.search(r"client_port=(\d+)", transport)
        if client_port_match:
            session.udp_port = int(client_port_match[1])
            transport += f";{server_port_parameter}"
        elif self.tcp_handling == "refused":
            return "461 Unsupported Transport\r\n\r\n"
        elif self.tcp_handling == "mismatched":
            transport = f"RTP/AVP;unicast;{server_port_parameter}"
        return f"200 OK\r\nSession: 1\r\nTransport: {transport}\r\n\r\n"

    def _stream_frames(self) -> None:
        encoder = _create_encoder(self.read_frame())
        start_s = time.perf_counter()
        is_first_frame = True
        while not self._stop_event.is_set():
            bgr_frame = av.VideoFrame.from_ndarray(self.read_frame(), "bgr24")
            frame = bgr_frame.reformat(format="yuv420p")
            now_s = time.perf_counter()
            sessions = self._sessions
            timestamp = round((now_s - start_s) * CLOCK_HZ)
            frame.pts = timestamp
            for session in sessions:
                if now_s > session.key_frame_due_s:
                    frame.pict_type = av.video.frame.PictureType.I
                    self._record_key_frame(session, now_s)
            access_unit = b"".join(map(bytes, encoder.encode(frame)))
            if not is_first_frame:  # the encoder's first frame is always a key frame
                self._send_access_unit(sessions, access_unit, timestamp)
            is_first_frame = False

    def _record_key_frame(self, session: Session, now_s: float) -> None:
        session.key_frame_due_s = now_s + max(self.key_frame_delay_s, KEY_FRAME_INTERVAL_S)
        if self.first_key_frame_s is None:
            self.first_key_frame_s = now_s

    def _send_access_unit(
        self, sessions: list[Session], access_unit: bytes, timestamp: int
    ) -> None:
        payloads = list(_packetize_access_unit(access_unit))
        for index, payload in enumerate(payloads):
            marker = RTP_MARKER_BIT if index == len(payloads) - 1 else 0
            sequence_number = next(self._sequence_numbers) % 2**16
            header = RTP_HEADER.pack(
                RTP_VERSION_2, marker | PAYLOAD_TYPE, sequence_number, timestamp % 2**32, RTP_SSRC
            )
            for session in sessions:
                self._send_packet(session, header + payload)

    def _send_packet(self, session: Session, packet: bytes) -> None:
        with suppress(OSError):
            if session.udp_port:
                self._udp_socket.sendto(packet, ("127.0.0.1", session.udp_port))
            else:
                session.connection.sendall(b"$\0" + len(packet).to_bytes(2) + packet)


def _create_encoder(image: Image) -> av.VideoCodecContext:
    """Return a low-latency H.264 encoder for frames of the size of `image`."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, CLOCK_HZ)
    encoder.options = {
        "preset": "ultrafast",
        "tune": "zerolatency",
        "g": "9999",  # the key frame interval: long, since the caller forces key frames
        "threads": "1",
    }
    return encoder


def _packetize_access_unit(access_unit: bytes) -> Iterator[bytes]:
    """Split at start codes, and fragment each NAL unit that exceeds `MAX_PAYLOAD_BYTES`."""
    for nal_unit in filter(None, re.split(b"\0?\0\0\1", access_unit)):
        if len(nal_unit) <= MAX_PAYLOAD_BYTES:
            yield nal_unit
            continue
        indicator = (nal_unit[0] & NAL_FLAGS_MASK) | FRAGMENT_TYPE
        for offset in range(1, len(nal_unit), MAX_PAYLOAD_BYTES):
            header = nal_unit[0] & NAL_TYPE_MASK
            if offset == 1:
                header |= FRAGMENT_START
            if offset + MAX_PAYLOAD_BYTES >= len(nal_unit):
                header |= FRAGMENT_END
            yield bytes([indicator, header]) + nal_unit[offset : offset + MAX_PAYLOAD_BYTES]
