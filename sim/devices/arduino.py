"""An Uno that runs headctl's binary sketch, with servos on pins 9 and 10.

A frame is the header, a message type, two 16-bit values and a CRC-16/CCITT-FALSE. Numbers are
little-endian, and pulse widths are in ticks of 0.5 µs.
"""

import struct

from sim.devices.board import ServoChannels, compute_crc16, convert_pulse_to_deg

SERVO_PINS = (9, 10)
HEADER = b"\xa5\x01"  # sync byte, protocol version
FRAME = struct.Struct("<2sBHHH")
HELLO, PAN_LIMITS, TILT_LIMITS, PINS, GOAL, BOOT = range(6)
REPLY_FLAG = 0x80
TICKS_PER_US = 2
MIN_PULSE_TICKS = 1000
MAX_PULSE_TICKS = 5000


def _compute_frame_crc(body: bytes) -> int:
    return compute_crc16(body, polynomial=0x1021, initial_value=0xFFFF)


def _encode_reply(message_type: int, values: list[int]) -> bytes:
    body = HEADER + struct.pack("<BHH", REPLY_FLAG + message_type, *values)
    return body + _compute_frame_crc(body).to_bytes(2, "little")


class Arduino:
    def __init__(self, channels: ServoChannels) -> None:
        self._channels = channels
        self.reset()

    def reset(self) -> None:
        self._limits_ticks = [[0, 0], [0, 0]]
        self._pins = [0, 0]
        self._pulses_ticks = [0, 0]
        self._receive_window = bytes(FRAME.size)
        self._transmit_buffer = _encode_reply(BOOT, [0, 0])

    def handle_bytes(self, data: bytes) -> bytes:
        for byte in data:
            self._receive_window = self._receive_window[1:] + bytes([byte])
            header, message_type, *values, crc = FRAME.unpack(self._receive_window)
            if header == HEADER and crc == _compute_frame_crc(self._receive_window[:-2]):
                self._execute_command(message_type, values)
        reply = self._transmit_buffer
        self._transmit_buffer = b""
        return reply

    def _execute_command(self, message_type: int, values: list[int]) -> None:
        """Apply a command if it is valid. The reply holds the values now in force."""
        if message_type == HELLO:
            self._transmit_buffer += _encode_reply(HELLO, self._pulses_ticks)
        elif message_type in (PAN_LIMITS, TILT_LIMITS):
            joint = message_type - PAN_LIMITS
            if MIN_PULSE_TICKS <= values[0] <= values[1] <= MAX_PULSE_TICKS:
                self._limits_ticks[joint] = values
            self._transmit_buffer += _encode_reply(message_type, self._limits_ticks[joint])
        elif message_type == PINS:
            if all(high_ticks for _, high_ticks in self._limits_ticks):
                self._pins = values
            self._transmit_buffer += _encode_reply(PINS, self._pins)
        elif message_type == GOAL and self._pins[0]:
            self._output_pulses(values)

    def _output_pulses(self, requested_ticks: list[int]) -> None:
        for joint, pin in enumerate(self._pins):
            low_ticks, high_ticks = self._limits_ticks[joint]
            self._pulses_ticks[joint] = min(max(requested_ticks[joint], low_ticks), high_ticks)
            if pin in SERVO_PINS:
                angle_deg = convert_pulse_to_deg(self._pulses_ticks[joint] / TICKS_PER_US)
                self._channels.move_channel(SERVO_PINS.index(pin), angle_deg)
