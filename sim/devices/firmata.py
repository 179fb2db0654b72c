"""StandardFirmata, with servos on pins 9 and 10, and each board's port of the Servo library."""

import time
from typing import Literal

from sim.devices.board import CENTRE_PULSE_US, ServoChannels, convert_pulse_to_deg

SERVO_PINS = (9, 10)
COMMAND_BIT = 0x80
ANALOG_MESSAGE = 0xE0  # the low nibble is the pin
END_SYSEX = 0xF7
VERSION_REPLY = b"\xf9\x02\x05"
FIRMWARE_NAME_REPLY = b"\xf0\x79\x02\x05" + "StandardFirmata.ino".encode("utf-16-le") + b"\xf7"
BOOT_LOADER_TIMEOUT_S = 1.0
# The Servo library's constants.
DEFAULT_MIN_PULSE_US = 544
DEFAULT_MAX_PULSE_US = 2400
MAX_ANGLE_DEG = 180


def _decode_14_bits(lsb: int, msb: int) -> int:
    return lsb + 128 * msb


class Firmata:
    def __init__(
        self, channels: ServoChannels, model: Literal["uno", "mega", "uno-r4", "mbed"] = "uno"
    ) -> None:
        self._channels = channels
        self._model = model
        self.reset()

    def reset(self) -> None:
        self._limits_us: dict[int, tuple[int, int]] = {}  # by pin
        self._message = bytearray()
        self._transmit_buffer = VERSION_REPLY + FIRMWARE_NAME_REPLY
        self._boot_deadline_s = time.monotonic()
        if self._model == "mega":
            self._boot_deadline_s += BOOT_LOADER_TIMEOUT_S

    def handle_bytes(self, data: bytes) -> bytes:
        if time.monotonic() < self._boot_deadline_s:
            if data:  # any byte restarts the timeout of a Mega's boot loader
                self._boot_deadline_s = time.monotonic() + BOOT_LOADER_TIMEOUT_S
            return b""
        for byte in data:
            if byte & COMMAND_BIT and byte != END_SYSEX:
                self._message.clear()
            self._message.append(byte)
            if self._handle_message(list(self._message)):
                self._message.clear()
        reply = self._transmit_buffer
        self._transmit_buffer = b""
        return reply

    def _handle_message(self, message: list[int]) -> bool:
        """Execute or discard `message` and return True, or return False if it is incomplete."""
        match message:
            case [0xF9]:  # REPORT_VERSION
                self._transmit_buffer += VERSION_REPLY
            case [0xF0, 0x79, 0xF7]:  # REPORT_FIRMWARE
                self._transmit_buffer += FIRMWARE_NAME_REPLY
            case [0xF0, 0x70, pin, min_lsb, min_msb, max_lsb, max_msb, 0xF7]:  # SERVO_CONFIG
                self._attach_servo(
                    pin, _decode_14_bits(min_lsb, min_msb), _decode_14_bits(max_lsb, max_msb)
                )
            case [0xF0, 0x6F, pin, lsb, msb, 0xF7]:  # EXTENDED_ANALOG
                self._write_servo_value(pin, _decode_14_bits(lsb, msb))
            case [command, lsb, msb] if command & 0xF0 == ANALOG_MESSAGE:
                self._write_servo_value(command & 0x0F, _decode_14_bits(lsb, msb))
            case _:
                return not message[0] & COMMAND_BIT or message[-1] == END_SYSEX
        return True

    def _attach_servo(self, pin: int, min_pulse_us: int, max_pulse_us: int) -> None:
        self._limits_us[pin] = (
            self._compute_stored_limit_us(min_pulse_us, DEFAULT_MIN_PULSE_US),
            self._compute_stored_limit_us(max_pulse_us, DEFAULT_MAX_PULSE_US),
        )
        self._output_pulse(pin, CENTRE_PULSE_US)

    def _compute_stored_limit_us(self, limit_us: int, default_us: int) -> int:
        """Return the limit that takes effect when `limit_us` is requested.

        Most ports store the offset from `default_us` in a signed byte. Narrow limits overflow it.
        """
        if self._model == "uno-r4":
            return limit_us
        unit_us = 1 if self._model == "mbed" else 4
        offset = int((default_us - limit_us) / unit_us)
        stored_offset = (offset + 128) % 256 - 128
        return default_us - unit_us * stored_offset

    def _write_servo_value(self, pin: int, value: int) -> None:
        """Emulate `Servo.write`, whose `value` is an angle if small, and else a pulse width."""
        pulse_us = value
        if value < DEFAULT_MIN_PULSE_US or self._model == "uno-r4":
            low_us, high_us = self._limits_us.get(pin, (0, 0))
            pulse_us = low_us + (high_us - low_us) * min(value, MAX_ANGLE_DEG) // MAX_ANGLE_DEG
        self._output_pulse(pin, pulse_us)

    def _output_pulse(self, pin: int, pulse_us: int) -> None:
        if pin in self._limits_us and pin in SERVO_PINS:
            low_us, high_us = self._limits_us[pin]
            angle_deg = convert_pulse_to_deg(min(max(pulse_us, low_us), high_us))
            self._channels.move_channel(SERVO_PINS.index(pin), angle_deg)
