"""A board that runs headctl's text sketch. A line has one or two pulse widths, in µs."""

from sim.devices.board import ServoChannels, convert_pulse_to_deg

SERVO_COUNT = 2
READY_BANNER = b"headctl ready\r\n"
VALID_RANGE_US = (500, 2500)  # a line with a value outside this is ignored
OUTPUT_LIMITS_US = (1000, 2000)


def _is_valid_pulse(field: bytes) -> bool:
    return field.isdigit() and VALID_RANGE_US[0] <= int(field) <= VALID_RANGE_US[1]


class TextBoard:
    def __init__(self, channels: ServoChannels) -> None:
        self._channels = channels
        self.reset()

    def reset(self) -> None:
        self._receive_buffer = b""
        self._transmit_buffer = READY_BANNER

    def handle_bytes(self, data: bytes) -> bytes:
        *lines, self._receive_buffer = (self._receive_buffer + data).split(b"\n")
        for line in lines:
            self._handle_line(line)
        reply = self._transmit_buffer
        self._transmit_buffer = b""
        return reply

    def _handle_line(self, line: bytes) -> None:
        fields = line.strip(b"\r").split(b",")
        if len(fields) > SERVO_COUNT or not all(map(_is_valid_pulse, fields)):
            return
        low_us, high_us = OUTPUT_LIMITS_US
        for channel, field in enumerate(fields):
            pulse_us = min(max(int(field), low_us), high_us)
            self._channels.move_channel(channel, convert_pulse_to_deg(pulse_us))
