"""A Pololu Maestro, through the compact protocol on its Command Port."""

import struct
from typing import ClassVar

from firmware_bridge.servo.driver import (
    PWM_CENTRE_US,
    PWM_LIMITS_US,
    BytePort,
    DeviceStatus,
    Pair,
    ServoDriver,
    ServoError,
    Wiring,
    send_request,
)

SET_TARGET_COMMAND = 0x84
GET_POSITION_COMMAND = 0x90
TICKS_PER_US = 4
TARGET_TOLERANCE_US = 1
# Between two consecutive readings, summed over the channels. It is not zero because, with a speed
# limit set on the board, a pulse width may still be changing.
MAX_READING_DIFFERENCE_TICKS = 40
NO_REPLY_MESSAGE = (
    "no Maestro answers: check its cable, set its serial mode to USB Dual Port in the Maestro "
    "Control Center, and use the Command Port"
)


def encode_set_target(channel: int, pulse_us: float) -> bytes:
    pulse_ticks = round(pulse_us * TICKS_PER_US)
    return bytes([SET_TARGET_COMMAND, channel, pulse_ticks & 0x7F, pulse_ticks >> 7])


class MaestroDriver(ServoDriver[BytePort]):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(0, 1), baud=115200, centre=PWM_CENTRE_US, limits=PWM_LIMITS_US
    )
    position_range: ClassVar[Pair] = (400.0, 2800.0)
    channel_range: ClassVar[tuple[int, int]] = (0, 23)

    def __init__(self, port: BytePort, wiring: Wiring) -> None:
        super().__init__(port, wiring)
        self._targets_us: Pair | None = None
        # (channel, pulse_us) of each output that differed from its target at the previous poll.
        self._off_target_pulses: set[tuple[int, float]] = set()
        self._warning: str | None = None

    def start(self) -> Pair | None:
        pulses_us = self._read_pulses_us()
        self._targets_us = None
        self._warning = None
        return pulses_us if self.wiring.is_within_limits(pulses_us) else None

    def send_position(self, position: Pair) -> None:
        self._port.write(b"".join(map(encode_set_target, self.wiring.channels, position)))
        self._targets_us = position

    def poll_status(self) -> DeviceStatus:
        targets_us = self._targets_us  # copied first, since `move` may run during the read
        pulses_us = self._read_pulses_us()
        if targets_us is None:
            return DeviceStatus()
        self._detect_clipping(pulses_us, targets_us)
        has_pulses = any(pulses_us[: len(self.wiring.channels)])
        return DeviceStatus(has_restarted=not has_pulses, warning=self._warning)

    def _detect_clipping(self, pulses_us: Pair, targets_us: Pair) -> None:
        """Set the warning if a pulse width is off target and unchanged since the previous poll.

        The board clips to its stored limits silently. A speed-limited pulse width keeps changing.
        """
        off_target_pulses = {
            (channel, pulse_us)
            for channel, pulse_us, target_us in zip(
                self.wiring.channels, pulses_us, targets_us, strict=False
            )
            if pulse_us and abs(pulse_us - target_us) > TARGET_TOLERANCE_US
        }
        for channel, pulse_us in off_target_pulses & self._off_target_pulses:
            self._warning = (
                f"the Maestro clips channel {channel} at {pulse_us:g} µs: widen its Min and Max in "
                "the Maestro Control Center, or narrow wiring.limits"
            )
        self._off_target_pulses = off_target_pulses

    def _read_pulses_us(self) -> Pair:
        """Return the output pulse widths. Replies have no checksum, so compare two readings."""
        channels = self.wiring.channels
        request = b"".join(bytes([GET_POSITION_COMMAND, channel]) for channel in channels) * 2
        reading_format = struct.Struct(f"<{len(channels)}H")

        def parse_reply(data: bytes) -> Pair | None:
            reply = data.rpartition(request)[2]  # skips an echo of the request
            if len(reply) != 2 * reading_format.size:
                return None
            first_reading, second_reading = reading_format.iter_unpack(reply)
            difference_ticks = sum(
                abs(first_ticks - second_ticks)
                for first_ticks, second_ticks in zip(first_reading, second_reading, strict=True)
            )
            if difference_ticks > MAX_READING_DIFFERENCE_TICKS:
                return None
            return self.wiring.pad_to_pair(ticks / TICKS_PER_US for ticks in second_reading)

        pulses_us = send_request(self._port, request, parse_reply)
        if pulses_us is None:
            raise ServoError(NO_REPLY_MESSAGE)
        return pulses_us
