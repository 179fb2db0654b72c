"""A board that runs StandardFirmata.

Setpoints are sent as steps from 0 to 180, since an Uno R4 would interpret microseconds as degrees
and drive the servo to its end stop.
"""

import math
import re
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

ANALOG_MESSAGE = 0xE0
MAX_ANALOG_MESSAGE_PIN = 15  # higher pins need EXTENDED_ANALOG
START_SYSEX = 0xF0
END_SYSEX = 0xF7
EXTENDED_ANALOG = 0x6F
SERVO_CONFIG = 0x70
VERSION_REQUEST = b"\xf9"
VERSION_REPLY_PATTERN = re.compile(b"\xf9[\x01-\x7f][\x00-\x7f]")
BOOT_BANNER = b"\xf0\x79"  # starts the firmware name report, which is sent at each boot
BOOTLOADER_TIMEOUT_S = 2.0  # a Mega's bootloader does not start the sketch while it receives bytes
# The pulse widths for steps 0 and MAX_STEP. On mbed boards, a range narrower than
# MIN_PULSE_RANGE_US overflows into a wider one.
MAX_PULSE_RANGE_US = (544, 2400)
MIN_PULSE_RANGE_US = (672, 2276)
PULSE_RANGE_RESOLUTION_US = 4  # on an AVR
MAX_STEP = 180


def _encode_7bit_pair(value: int) -> list[int]:
    return [value & 0x7F, value >> 7]


def compute_pulse_range_us(limits_us: Pair) -> tuple[int, int]:
    """Return the narrowest range that contains `limits_us` and that every board can store."""
    low_us = PULSE_RANGE_RESOLUTION_US * math.floor(limits_us[0] / PULSE_RANGE_RESOLUTION_US)
    high_us = PULSE_RANGE_RESOLUTION_US * math.ceil(limits_us[1] / PULSE_RANGE_RESOLUTION_US)
    return min(low_us, MIN_PULSE_RANGE_US[0]), max(high_us, MIN_PULSE_RANGE_US[1])


def convert_pulse_to_step(pulse_us: float, limits_us: Pair) -> int:
    """Return the step nearest to `pulse_us` whose pulse width is within `limits_us`."""
    range_low_us, range_high_us = compute_pulse_range_us(limits_us)

    def compute_fractional_step(width_us: float) -> float:
        return (width_us - range_low_us) * MAX_STEP / (range_high_us - range_low_us)

    # The board truncates its pulse width to whole microseconds, so round the low limit up.
    min_step = math.ceil(compute_fractional_step(math.ceil(limits_us[0])))
    max_step = math.floor(compute_fractional_step(limits_us[1]))
    return min(max(round(compute_fractional_step(pulse_us)), min_step), max_step)


def encode_servo_config(pin: int, pulse_range_us: tuple[int, int]) -> bytes:
    low_bytes, high_bytes = map(_encode_7bit_pair, pulse_range_us)
    return bytes([START_SYSEX, SERVO_CONFIG, pin, *low_bytes, *high_bytes, END_SYSEX])


def encode_servo_write(pin: int, step: int) -> bytes:
    step_bytes = _encode_7bit_pair(step)
    if pin <= MAX_ANALOG_MESSAGE_PIN:
        return bytes([ANALOG_MESSAGE | pin, *step_bytes])
    return bytes([START_SYSEX, EXTENDED_ANALOG, pin, *step_bytes, END_SYSEX])


class FirmataDriver(ServoDriver[BytePort]):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(9, 10), baud=57600, centre=PWM_CENTRE_US, limits=PWM_LIMITS_US
    )
    position_range: ClassVar[Pair] = MAX_PULSE_RANGE_US
    channel_range: ClassVar[tuple[int, int]] = (0, 127)

    def __init__(self, port: BytePort, wiring: Wiring) -> None:
        super().__init__(port, wiring)
        self._is_configured = False
        self._has_rebooted = False

    def start(self) -> Pair | None:
        if not self._has_rebooted:  # send nothing until the bootloader has exited
            send_request(self._port, b"", VERSION_REPLY_PATTERN.search, (BOOTLOADER_TIMEOUT_S,))
        self._is_configured = False
        self._has_rebooted = False
        self._request_version(BOOT_TIMEOUTS_S)
        # After a boot, this second reply follows the banner, so the banner is consumed here.
        self._request_version(REPLY_TIMEOUTS_S)
        return None

    def send_position(self, position: Pair) -> None:
        message = b""
        for pin, pulse_us, limits_us in zip(
            self.wiring.channels, position, self.wiring.limits, strict=False
        ):
            # SERVO_CONFIG starts the pulses immediately, so it is sent with the first setpoint.
            if not self._is_configured:
                message += encode_servo_config(pin, compute_pulse_range_us(limits_us))
            message += encode_servo_write(pin, convert_pulse_to_step(pulse_us, limits_us))
        self._port.write(message)
        self._is_configured = True

    def poll_status(self) -> DeviceStatus:
        receive_log = self._request_version(REPLY_TIMEOUTS_S)
        self._has_rebooted = self._is_configured and BOOT_BANNER in receive_log
        return DeviceStatus(has_restarted=self._has_rebooted)

    def _request_version(self, timeouts_s: tuple[float, ...]) -> bytearray:
        """Return every byte received up to the version reply, or raise ServoError on timeout."""
        receive_log = bytearray()
        reply = send_request(
            self._port, VERSION_REQUEST, VERSION_REPLY_PATTERN.search, timeouts_s, receive_log
        )
        if reply is None:
            raise ServoError(
                "no answer from Firmata: upload StandardFirmata, check the baud rate (57600), and "
                "do not take servo power from USB"
            )
        return receive_log
