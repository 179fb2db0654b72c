"""VISCA framing and pacing: plain messages, or Sony's packets with sequence numbers."""

import math
import re
import struct
import time

from firmware_bridge.transports.serial_port import SerialTransport
from firmware_bridge.transports.sockets import SocketTransport

TERMINATOR = b"\xff"
INQUIRY_BYTE = 0x09  # the second byte of an inquiry
# A version reply has 10 bytes, and may contain 0x90. In any other reply, 0x90 starts a new one.
REPLY_PATTERN = re.compile(rb"\x90\x50[^\xff]{7}\xff|\x90[\x40-\x6f][^\xff\x90]*\xff")
MAX_REPLY_BYTES = 16
MAX_COMMAND_REPLY_BYTES = 4  # an ACK, a completion or an error

SONY_HEADER = struct.Struct(">HHI")  # payload type, payload length, sequence number
COMMAND_TYPE = 0x0100
INQUIRY_TYPE = 0x0110
REPLY_TYPE = 0x0111
CONTROL_TYPE = 0x0200
CONTROL_REPLY_TYPE = 0x0201
RESET_PAYLOAD = b"\x01"
SEQUENCE_ERROR_PAYLOAD = b"\x0f\x01"

REPLY_GAP_S = 0.008  # a Sony drops requests that arrive within 3 ms of its last reply
MAX_GAP_WAIT_S = 0.05  # a camera that transmits continuously must not block a stop
RESET_TIMEOUT_S = 0.1


class ViscaTransport:
    def __init__(self, port: SocketTransport | SerialTransport, has_sony_header: bool) -> None:
        self.port = port
        self._has_sony_header = has_sony_header
        self._receive_buffer = b""
        self._replies: list[bytes] = []
        self._last_receive_s = -math.inf
        self._sequence = 0  # of the latest message
        self._command_sequence = 0  # of the latest message that was not an inquiry
        self._is_sequence_valid = False
        self._has_sequence_echo = False  # some cameras put the same number in every reply

    def open(self) -> None:
        self.port.open()
        self._receive_buffer = b""
        self._replies = []
        self._is_sequence_valid = False
        if self._has_sony_header:
            self._reset_sequence()

    def invalidate_sequence(self) -> None:
        """Reset the sequence number before the next message, in case the camera has restarted."""
        self._is_sequence_valid = False

    def send_message(self, message: bytes) -> list[bytes]:
        """Frame and send `message`. Return the unread replies to earlier messages."""
        if self._has_sony_header and not self._is_sequence_valid:
            self._reset_sequence()
        self._wait_for_gap()
        earlier_replies = self._pop_replies()
        packet = message + TERMINATOR
        if self._has_sony_header:
            self._sequence += 1
            payload_type = INQUIRY_TYPE if message[1] == INQUIRY_BYTE else COMMAND_TYPE
            if payload_type == COMMAND_TYPE:
                self._command_sequence = self._sequence
            packet = SONY_HEADER.pack(payload_type, len(packet), self._sequence) + packet
        self.port.write(packet)
        return earlier_replies

    def receive_replies(self) -> list[bytes]:
        """Return the unread replies, after waiting a few milliseconds at most."""
        self._read_port(should_wait=True)
        return self._pop_replies()

    def _pop_replies(self) -> list[bytes]:
        replies = self._replies
        self._replies = []
        return replies

    def _wait_for_gap(self) -> None:
        """Wait until nothing has been received for REPLY_GAP_S, or for MAX_GAP_WAIT_S at most."""
        deadline_s = time.perf_counter() + MAX_GAP_WAIT_S
        while True:
            self._read_port(should_wait=False)
            remaining_s = min(self._last_receive_s + REPLY_GAP_S, deadline_s) - time.perf_counter()
            if remaining_s <= 0:
                return
            time.sleep(remaining_s)

    def _reset_sequence(self) -> None:
        self._wait_for_gap()
        self._sequence = 0
        self._command_sequence = 0
        self.port.write(SONY_HEADER.pack(CONTROL_TYPE, len(RESET_PAYLOAD), 0) + RESET_PAYLOAD)
        deadline_s = time.perf_counter() + RESET_TIMEOUT_S
        while not self._is_sequence_valid and time.perf_counter() < deadline_s:
            self._read_port(should_wait=True)
        self._is_sequence_valid = True  # some cameras do not reply to a reset

    def _read_port(self, should_wait: bool) -> None:
        data = self.port.read(should_wait)
        if not data:
            return
        self._last_receive_s = time.perf_counter()
        self._receive_buffer += self._unwrap_packets(data) if self._has_sony_header else data
        self._replies += REPLY_PATTERN.findall(self._receive_buffer)
        incomplete_reply = self._receive_buffer.rpartition(TERMINATOR)[2]
        self._receive_buffer = incomplete_reply[-MAX_REPLY_BYTES:]

    def _unwrap_packets(self, data: bytes) -> bytes:
        """Return the concatenated reply payloads of Sony's packets, and handle control replies.

        Replies to earlier commands are dropped, since they could pass for the latest one's ACK.
        """
        payloads = b""
        while len(data) > SONY_HEADER.size:
            payload_type, length, sequence = SONY_HEADER.unpack_from(data)
            packet_size = SONY_HEADER.size + length
            payload = data[SONY_HEADER.size : packet_size]
            data = data[packet_size:]
            if sequence == self._sequence and sequence > 1:
                self._has_sequence_echo = True
            is_stale = (
                self._has_sequence_echo
                and sequence < self._command_sequence
                and length <= MAX_COMMAND_REPLY_BYTES
            )
            if payload_type == CONTROL_REPLY_TYPE:
                self._is_sequence_valid = payload != SEQUENCE_ERROR_PAYLOAD
            elif payload_type == REPLY_TYPE and not is_stale:
                payloads += payload
        return payloads
