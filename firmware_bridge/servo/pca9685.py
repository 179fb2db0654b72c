"""A PCA9685 on I²C, as on the Adafruit, Waveshare and Arducam boards."""

import re
import struct
import time
from typing import ClassVar

from firmware_bridge.servo.driver import (
    PWM_CENTRE_US,
    DeviceStatus,
    Pair,
    ServoDriver,
    ServoError,
    Wiring,
)
from firmware_bridge.transports.i2c import I2cTransport, normalise_bus_name

MODE1_REGISTER = 0x00
MODE2_REGISTER = 0x01
FIRST_SUBADDRESS_REGISTER = 0x02
FIRST_CHANNEL_REGISTER = 0x06
PRESCALE_REGISTER = 0xFE
# MODE1 bits.
RESTART_BIT = 0x80
AUTO_INCREMENT_BIT = 0x20
SLEEP_BIT = 0x10
# MODE2 bits.
INVERT_BIT = 0x10
PUSH_PULL_BIT = 0x04

CHANNEL_COUNT = 16
ON_OFF_COUNTS = struct.Struct("<HH")  # one channel's registers
FULL_ON_OFF_BIT = 0x1000  # in a channel's ON or OFF count: always on, or always off
TICKS_PER_PERIOD = 4096
OSCILLATOR_MHZ = 25
OSCILLATOR_STARTUP_S = 0.001
PRESCALE_50_HZ = 121
SERVO_PRESCALE_RANGE = range(60, 153)  # 100 Hz down to 40 Hz

I2C_ADDRESS_RANGE = range(0x40, 0x80)
ALL_CALL_ADDRESS = 0x70
FACTORY_GROUP_ADDRESSES = (0xE2, 0xE4, 0xE8, 0xE0)  # from FIRST_SUBADDRESS_REGISTER on
MIN_GROUP_ADDRESS_MATCHES = 2
# With an oscillator error of ±8%, the true pulse widths stay within 1000–2000 µs.
DEFAULT_LIMITS_US = (1085.0, 1835.0)


def is_pca9685(port: I2cTransport) -> bool:
    """Identify the chip by its factory group addresses, which are seldom all changed."""
    match_count = sum(
        port.read(register)[0] == factory_address
        for register, factory_address in enumerate(
            FACTORY_GROUP_ADDRESSES, start=FIRST_SUBADDRESS_REGISTER
        )
    )
    return match_count >= MIN_GROUP_ADDRESS_MATCHES


def _parse_i2c_address(address_text: str) -> int:
    """Parse 0x40 from "0x40", from "40" as `i2cdetect` prints it, or from the decimal "64"."""
    if re.fullmatch("(?i)(0x)?[0-9a-f]{2}|1[0-9]{2}", address_text):
        is_decimal = address_text.isdecimal() and int(address_text) in I2C_ADDRESS_RANGE
        address = int(address_text, 10 if is_decimal else 16)
        if address in I2C_ADDRESS_RANGE and address != ALL_CALL_ADDRESS:
            return address
    raise ValueError("the I²C address must be from 0x40 to 0x7f, except the all-call address 0x70")


def _get_channel_register(channel: int) -> int:
    return FIRST_CHANNEL_REGISTER + ON_OFF_COUNTS.size * channel


class Pca9685Driver(ServoDriver[I2cTransport]):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(0, 1), baud=0, centre=PWM_CENTRE_US, limits=(DEFAULT_LIMITS_US, DEFAULT_LIMITS_US)
    )
    channel_range: ClassVar[tuple[int, int]] = (0, CHANNEL_COUNT - 1)
    usage = "BUS[:ADDRESS]"

    @classmethod
    def create_transport(cls, address: str, wiring: Wiring) -> I2cTransport:
        bus_name, _, i2c_address_text = address.partition(":")
        i2c_address = _parse_i2c_address(i2c_address_text.strip() or "0x40")
        name = f"{normalise_bus_name(bus_name)}:{i2c_address:#x}"
        return I2cTransport(name, i2c_address, wiring.channels)

    def start(self) -> Pair | None:
        self._is_pwm_active = False
        if not is_pca9685(self._port):
            raise ServoError("the chip at this address is not a PCA9685: see `headctl devices`")
        mode1 = (self._read_register(MODE1_REGISTER) & ~RESTART_BIT) | AUTO_INCREMENT_BIT
        self._write_register(MODE1_REGISTER, mode1)
        self._prescale = self._read_register(PRESCALE_REGISTER)
        is_servo_compatible = self._prescale in SERVO_PRESCALE_RANGE and self._has_servo_outputs()
        if not is_servo_compatible:
            self._check_other_channels_idle()
        if mode1 & SLEEP_BIT or not is_servo_compatible:
            self._configure_chip(mode1, is_servo_compatible)
        pulses_us = self.wiring.pad_to_pair(
            self._read_pulse_ticks(channel) * self._tick_us for channel in self.wiring.channels
        )
        return pulses_us if self.wiring.is_within_limits(pulses_us) else None

    def send_position(self, position: Pair) -> None:
        pulses_ticks = self.wiring.quantise_position(position, self._tick_us)
        for channel, pulse_ticks in zip(self.wiring.channels, pulses_ticks, strict=True):
            self._write_off_count(channel, pulse_ticks)
        self._is_pwm_active = True

    def poll_status(self) -> DeviceStatus:
        mode1 = self._read_register(MODE1_REGISTER)
        is_configured = (
            mode1 & (SLEEP_BIT | AUTO_INCREMENT_BIT) == AUTO_INCREMENT_BIT
            and self._read_register(PRESCALE_REGISTER) == self._prescale
            and self._has_servo_outputs()
        )
        if not is_configured:
            return DeviceStatus(has_restarted=True)
        first_channel = self.wiring.channels[0]
        has_pwm_stopped = self._is_pwm_active and not self._read_pulse_ticks(first_channel)
        return DeviceStatus(has_restarted=has_pwm_stopped)

    @property
    def _tick_us(self) -> float:
        return (self._prescale + 1) / OSCILLATOR_MHZ

    def _check_other_channels_idle(self) -> None:
        """Raise ServoError if reconfiguring the chip would change another program's output."""
        active_channels = [
            channel
            for channel in range(CHANNEL_COUNT)
            if channel not in self.wiring.channels and self._read_pulse_ticks(channel)
        ]
        if active_channels:
            raise ServoError(
                f"channel {active_channels[0]} is in use, and all channels share settings that do "
                "not suit servos (a rate outside 40–100 Hz, or inverted or open-drain outputs): "
                "set 50 Hz and push-pull outputs in its program, or cycle the board's power"
            )

    def _configure_chip(self, mode1: int, is_servo_compatible: bool) -> None:
        """Start the oscillator. Unless `is_servo_compatible`, first set 50 Hz and push-pull."""
        for channel in self.wiring.channels:  # stale counts would otherwise be output as pulses
            self._write_off_count(channel, FULL_ON_OFF_BIT)
        if not is_servo_compatible:
            # The prescaler is writable only in sleep mode.
            self._write_register(MODE1_REGISTER, mode1 | SLEEP_BIT)
            self._write_register(PRESCALE_REGISTER, PRESCALE_50_HZ)
            self._write_register(MODE2_REGISTER, PUSH_PULL_BIT)
            self._prescale = PRESCALE_50_HZ
        self._write_register(MODE1_REGISTER, mode1 & ~SLEEP_BIT)
        time.sleep(OSCILLATOR_STARTUP_S)

    def _has_servo_outputs(self) -> bool:
        """Return True if the outputs are push-pull and not inverted.

        Waveshare's demo exits with open-drain outputs, which cannot drive a servo's input.
        """
        return self._read_register(MODE2_REGISTER) & (INVERT_BIT | PUSH_PULL_BIT) == PUSH_PULL_BIT

    def _read_pulse_ticks(self, channel: int) -> int:
        """Return the pulse width, or 0 for a constant output, which no PWM rate affects."""
        data = self._port.read(_get_channel_register(channel), ON_OFF_COUNTS.size)
        on_count, off_count = ON_OFF_COUNTS.unpack(data)
        if (on_count | off_count) & FULL_ON_OFF_BIT:
            return 0
        return int(off_count - on_count) % TICKS_PER_PERIOD

    def _write_off_count(self, channel: int, off_count: int) -> None:
        self._port.write(_get_channel_register(channel), ON_OFF_COUNTS.pack(0, off_count))

    def _read_register(self, register: int) -> int:
        return self._port.read(register)[0]

    def _write_register(self, register: int, value: int) -> None:
        self._port.write(register, bytes([value]))
