"""An Uno or Nano that runs headctl_servos.ino. That sketch documents the protocol."""

import struct
from binascii import crc_hqx
from collections.abc import Iterator
from typing import ClassVar

from firmware_bridge.servo.driver import (
    BOOT_TIMEOUTS_S,
    PWM_CENTRE_US,
    PWM_LIMITS_US,
    REPLY_TIMEOUTS_S,
    BytePort,
    DeviceStatus,
    Pair,
    ServoDriver,
    ServoError,
    Wiring,
    send_request,
)

SYNC_BYTE = 0xA5
PROTOCOL_VERSION = 1

HELLO_MESSAGE = 0
PAN_LIMITS_MESSAGE = 1
TILT_LIMITS_MESSAGE = 2
PINS_MESSAGE = 3
SETPOINT_MESSAGE = 4
BOOT_MESSAGE = 5
REPLY_FLAG = 0x80  # set in the message type of a reply

NO_PIN = 0
TICKS_PER_US = 2
FRAME_BODY = struct.Struct("<BBBHH")  # sync byte, version, message type and two values
CRC_BYTES = 2
CRC_INITIAL_VALUE = 0xFFFF
FRAME_BYTES = FRAME_BODY.size + CRC_BYTES


def _encode_crc(body: bytes) -> bytes:
    return crc_hqx(body, CRC_INITIAL_VALUE).to_bytes(CRC_BYTES, "little")


def encode_frame(message_type: int, first_value: int = 0, second_value: int = 0) -> bytes:
    body = FRAME_BODY.pack(SYNC_BYTE, PROTOCOL_VERSION, message_type, first_value, second_value)
    return body + _encode_crc(body)


def parse_frames(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (message type, first value, second value) for each valid frame, at any offset."""
    for offset in range(len(data) - FRAME_BYTES + 1):
        frame = data[offset : offset + FRAME_BYTES]
        body = frame[: FRAME_BODY.size]
        if body[0] != SYNC_BYTE or frame[FRAME_BODY.size :] != _encode_crc(body):
            continue
        _, version, message_type, first_value, second_value = FRAME_BODY.unpack(body)
        if version != PROTOCOL_VERSION:
            raise ServoError(
                f"the board uses protocol version {version}, and this headctl uses version "
                f"{PROTOCOL_VERSION}: upload the sketch from `headctl firmware`"
            )
        yield message_type, first_value, second_value


def _convert_to_ticks(pulses_us: Pair) -> tuple[int, int]:
    return round(pulses_us[0] * TICKS_PER_US), round(pulses_us[1] * TICKS_PER_US)


class ArduinoDriver(ServoDriver[BytePort]):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(9, 10), baud=115200, centre=PWM_CENTRE_US, limits=PWM_LIMITS_US
    )
    channel_range: ClassVar[tuple[int, int]] = (2, 19)

    def __init__(self, port: BytePort, wiring: Wiring) -> None:
        super().__init__(port, wiring)
        self._is_pwm_active = False

    def start(self) -> Pair | None:
        self._is_pwm_active = False
        self._send_request(HELLO_MESSAGE, timeouts_s=BOOT_TIMEOUTS_S)
        self._configure_board()
        pan_ticks, tilt_ticks = self._send_request(HELLO_MESSAGE)
        if not (pan_ticks and tilt_ticks):
            return None
        return pan_ticks / TICKS_PER_US, tilt_ticks / TICKS_PER_US

    def send_position(self, position: Pair) -> None:
        self._port.write(encode_frame(SETPOINT_MESSAGE, *_convert_to_ticks(position)))
        self._is_pwm_active = True

    def poll_status(self) -> DeviceStatus:
        receive_log = bytearray()
        pulses_ticks = self._send_request(HELLO_MESSAGE, receive_log=receive_log)
        # After a reboot the board ignores setpoints until it is configured again, so zero pulse
        # widths reveal a reboot even if the boot message was lost.
        has_pwm_stopped = self._is_pwm_active and pulses_ticks == (0, 0)
        has_boot_message = encode_frame(REPLY_FLAG | BOOT_MESSAGE) in receive_log
        return DeviceStatus(has_restarted=has_pwm_stopped or has_boot_message)

    def _configure_board(self) -> None:
        """Send the limits and then the pins, and check that each reply repeats the values."""
        pan_limits_ticks, tilt_limits_ticks = map(_convert_to_ticks, self.wiring.limits)
        pan_pin, tilt_pin, *_ = [*self.wiring.channels, NO_PIN]
        for message_type, values in (
            (PAN_LIMITS_MESSAGE, pan_limits_ticks),
            (TILT_LIMITS_MESSAGE, tilt_limits_ticks),
            (PINS_MESSAGE, (pan_pin, tilt_pin)),
        ):
            if self._send_request(message_type, values) != values:
                raise ServoError(
                    "the board rejected wiring.channels or wiring.limits: check them; one pin "
                    "alone needs the latest sketch from `headctl firmware`"
                )

    def _send_request(
        self,
        message_type: int,
        values: tuple[int, int] = (0, 0),
        timeouts_s: tuple[float, ...] = REPLY_TIMEOUTS_S,
        receive_log: bytearray | None = None,
    ) -> tuple[int, int]:
        """Return the two values of the reply, or raise ServoError after the last timeout."""

        def parse_reply(data: bytes) -> tuple[int, int] | None:
            for reply_type, first_value, second_value in parse_frames(data):
                if reply_type == REPLY_FLAG | message_type:
                    return first_value, second_value
            return None

        request = encode_frame(message_type, *values)
        reply = send_request(self._port, request, parse_reply, timeouts_s, receive_log)
        if reply is None:
            raise ServoError(
                "no answer from the board: upload the sketch from `headctl firmware`, check the "
                "baud rate (115200), and do not take servo power from USB"
            )
        return reply
