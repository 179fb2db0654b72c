"""A VISCA camera, with the quirks that its makers' manuals and users describe."""

import math
import time
from dataclasses import dataclass
from typing import Protocol

from sim.optics import Pair
from sim.ptz import SpeedSteps

REQUEST_HEADER = b"\x81"
REPLY_HEADER = b"\x90"
TERMINATOR = b"\xff"
INQUIRY = 0x09
# Replies. The low nibble of ACK and COMPLETION is the slot.
ACK = 0x40
COMPLETION = 0x50
ERROR = 0x60
SYNTAX_ERROR = 0x02
BUFFER_FULL_ERROR = 0x03
COMMAND_SLOTS = frozenset({1, 2})  # "sockets" in the manuals
# The sign of the speed step, by direction code.
PAN_SIGNS = {1: -1, 2: 1, 3: 0}
TILT_SIGNS = {1: 1, 2: -1, 3: 0}
ZOOM_SIGNS = {0: 0, 2: 1, 3: -1}

# Sony's VISCA over IP header: payload type (2 bytes), payload length (2), sequence number (4).
SONY_HEADER_BYTES = 8
SONY_REPLY_TYPE = b"\x01\x11"
SONY_CONTROL_TYPE = b"\x02\x00"
SONY_CONTROL_REPLY_TYPE = b"\x02\x01"
SONY_RESET_ACK = b"\x01"
SONY_SEQUENCE_ERROR = b"\x0f\x01"


class PtzMotors(Protocol):
    def set_speed_steps(self, steps: SpeedSteps) -> None: ...
    def get_position_deg(self) -> Pair: ...


def _encode_nibbles(value: int, nibble_count: int) -> list[int]:
    """Return `value` in two's complement, most significant nibble first."""
    return [(value >> 4 * index) & 0xF for index in reversed(range(nibble_count))]


@dataclass
class ViscaCamera:
    motors: PtzMotors
    units_per_deg: float = 14.4  # with 0, the position inquiry is rejected
    pan_nibbles: int = 4  # with five, left is positive, as on the BRC-H700
    tilt_nibbles: int = 4
    model_id: int | None = None  # Sony's; with None, the version inquiry is rejected
    max_speed_steps: tuple[int, int] = (24, 18)
    should_acknowledge: bool = True
    has_sony_header: bool = False
    slot_duration_s: float = 0.03  # a command occupies one of `COMMAND_SLOTS` for this long
    dead_time_s: float = 0.0  # every second request that comes this soon after a reply is dropped
    inquiry_delay_s: float = 0.0  # from an inquiry to its reply
    fixed_sequence: int | None = None  # in each reply, instead of the request's sequence number

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.speed_steps = [0, 0, 0]
        self.early_request_count = 0
        self._receive_buffer = b""
        self._sequence = 0
        self._busy_slots: dict[int, tuple[float, int]] = {}  # completion time, sequence number
        self._delayed_replies: list[tuple[float, bytes]] = []  # due time, packet
        self._last_reply_s = -math.inf

    def handle_bytes(self, data: bytes) -> bytes:
        if data and time.perf_counter() < self._last_reply_s + self.dead_time_s:
            self.early_request_count += 1
            if self.early_request_count % 2:
                data = b""
        replies = self._complete_commands()
        if self.has_sony_header and data:
            replies += self._process_sony_packet(data)
        else:
            replies += self._process_requests(data)
        while self._delayed_replies and time.monotonic() >= self._delayed_replies[0][0]:
            replies += self._delayed_replies.pop(0)[1]
        if replies:
            self._last_reply_s = time.perf_counter()
        return replies

    def _complete_commands(self) -> bytes:
        """Free the slots of finished commands, and return their completion replies."""
        replies = b""
        for slot, (completion_s, sequence) in list(self._busy_slots.items()):
            if time.monotonic() >= completion_s:
                replies += self._encode_packet([COMPLETION + slot], sequence)
                del self._busy_slots[slot]
        return replies

    def _process_sony_packet(self, packet: bytes) -> bytes:
        sequence = int.from_bytes(packet[4:SONY_HEADER_BYTES])
        if packet.startswith(SONY_CONTROL_TYPE):
            self._sequence = 0
            return self._add_sony_header(SONY_CONTROL_REPLY_TYPE, sequence, SONY_RESET_ACK)
        if sequence <= self._sequence:
            return self._add_sony_header(SONY_CONTROL_REPLY_TYPE, sequence, SONY_SEQUENCE_ERROR)
        self._sequence = sequence
        payload_length = packet[3]
        return self._process_requests(packet[SONY_HEADER_BYTES:][:payload_length])

    def _process_requests(self, data: bytes) -> bytes:
        """Return the replies to commands, and queue the replies to inquiries."""
        replies = b""
        *requests, self._receive_buffer = (self._receive_buffer + data).split(TERMINATOR)
        for request in requests:
            if not request.startswith(REQUEST_HEADER):
                continue
            reply_body = self._handle_message(list(request[1:]))
            if not reply_body:
                continue
            packet = self._encode_packet(reply_body, self._sequence)
            if request[1] == INQUIRY:
                self._delayed_replies.append((time.monotonic() + self.inquiry_delay_s, packet))
            else:
                replies += packet
        return replies

    def _add_sony_header(self, payload_type: bytes, sequence: int, payload: bytes) -> bytes:
        if self.fixed_sequence is not None:
            sequence = self.fixed_sequence
        return payload_type + len(payload).to_bytes(2) + sequence.to_bytes(4) + payload

    def _encode_packet(self, body: list[int], sequence: int) -> bytes:
        packet = REPLY_HEADER + bytes(body) + TERMINATOR
        if self.has_sony_header:
            return self._add_sony_header(SONY_REPLY_TYPE, sequence, packet)
        return packet

    def _handle_message(self, message: list[int]) -> list[int]:
        """Execute `message`, and return the body of the reply, which is empty for no reply."""
        pan_step, tilt_step, zoom_step = self.speed_steps
        max_pan_speed, max_tilt_speed = self.max_speed_steps
        match message:
            case [0x09, 0x06, 0x12] if self.units_per_deg:  # Pan-tiltPosInq
                return [COMPLETION, *self._encode_position()]
            case [0x09, 0x00, 0x02] if self.model_id is not None:  # CAM_VersionInq
                # Vendor id, model id, ROM revision, slot count.
                return [COMPLETION, 0x00, 0x01, *self.model_id.to_bytes(2), 0x01, 0x90, 0x02]
            case [0x01, 0x06, 0x01, pan_speed, tilt_speed, pan_direction, tilt_direction] if (
                pan_direction in PAN_SIGNS
                and tilt_direction in TILT_SIGNS
                and pan_speed <= max_pan_speed
                and tilt_speed <= max_tilt_speed
            ):  # Pan-tiltDrive
                pan_step = PAN_SIGNS[pan_direction] * pan_speed
                tilt_step = TILT_SIGNS[tilt_direction] * tilt_speed
            # CAM_Zoom: 00 stops, 2p zooms in and 3p zooms out, at the speed p from 0 to 7.
            case [0x01, 0x04, 0x07, code] if code == 0 or code & 0xE8 == 0x20:
                zoom_step = ZOOM_SIGNS[code >> 4] * (code % 8 + 1)
            case [0x01, 0x00, 0x01]:  # IF_Clear
                self._busy_slots.clear()
                return [COMPLETION]
            case _:
                return [ERROR, SYNTAX_ERROR]
        return self._start_command((pan_step, tilt_step, zoom_step))

    def _encode_position(self) -> list[int]:
        pan_units, tilt_units = (
            round(angle_deg * self.units_per_deg) for angle_deg in self.motors.get_position_deg()
        )
        if self.pan_nibbles != 4:
            pan_units = -pan_units
        return [
            *_encode_nibbles(pan_units, self.pan_nibbles),
            *_encode_nibbles(tilt_units, self.tilt_nibbles),
        ]

    def _start_command(self, steps: SpeedSteps) -> list[int]:
        """Apply `steps` if a slot is free, and return the body of the reply."""
        free_slots = COMMAND_SLOTS - self._busy_slots.keys()
        if not free_slots:
            return [ERROR, BUFFER_FULL_ERROR]
        slot = min(free_slots)
        self.speed_steps = list(steps)
        self._busy_slots[slot] = (time.monotonic() + self.slot_duration_s, self._sequence)
        self.motors.set_speed_steps(steps)
        return [ACK + slot] if self.should_acknowledge else []
