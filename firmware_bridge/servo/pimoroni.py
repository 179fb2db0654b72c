"""The Pimoroni Pan-Tilt HAT, on I²C. The driver preserves the HAT's LED settings."""

from typing import ClassVar

from firmware_bridge.servo.driver import DeviceStatus, Pair, ServoDriver, Wiring
from firmware_bridge.transports.i2c import I2cTransport, normalise_bus_name

I2C_ADDRESS = 0x15
CONFIG_REGISTER = 0x00
PULSE_REGISTERS = {1: 0x01, 2: 0x03}  # by channel
PULSE_REGISTER_BYTES = 2
MAX_TRANSFER_ATTEMPTS = 10  # as in Pimoroni's library: the HAT's microcontroller is often busy
DEFAULT_LIMITS_US = (1012.5, 1887.5)


class PimoroniDriver(ServoDriver[I2cTransport]):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(1, 2),
        baud=0,
        centre=(1450.0, 1450.0),
        limits=(DEFAULT_LIMITS_US, DEFAULT_LIMITS_US),
    )
    position_range: ClassVar[Pair] = (575.0, 2325.0)
    deg_per_unit: ClassVar[float] = 180 / 1750
    channel_range: ClassVar[tuple[int, int]] = (1, 2)
    usage = "BUS"

    @classmethod
    def create_transport(cls, address: str, wiring: Wiring) -> I2cTransport:
        bus_name = normalise_bus_name(address or "1")
        return I2cTransport(bus_name, I2C_ADDRESS, wiring.channels, MAX_TRANSFER_ATTEMPTS)

    def start(self) -> Pair | None:
        pulses_us = self.wiring.pad_to_pair(map(self._read_pulse_us, self.wiring.channels))
        self._is_pwm_active = False
        if self._is_output_enabled() and self.wiring.is_within_limits(pulses_us):
            return pulses_us
        return None

    def send_position(self, position: Pair) -> None:
        pulses_us = self.wiring.quantise_position(position)
        for channel, pulse_us in zip(self.wiring.channels, pulses_us, strict=True):
            data = pulse_us.to_bytes(PULSE_REGISTER_BYTES, "little")
            self._port.write(PULSE_REGISTERS[channel], data)
        # Enable the outputs last, or a servo would first jump to its stale pulse width.
        if not self._is_pwm_active:
            config_bits = self._port.read(CONFIG_REGISTER)[0]
            self._port.write(CONFIG_REGISTER, bytes([config_bits | self._enable_mask]))
            self._is_pwm_active = True

    def poll_status(self) -> DeviceStatus:
        return DeviceStatus(has_restarted=not self._is_output_enabled() and self._is_pwm_active)

    @property
    def _enable_mask(self) -> int:
        """The bits of CONFIG_REGISTER that enable `wiring.channels`."""
        return sum(1 << (channel - 1) for channel in self.wiring.channels)

    def _is_output_enabled(self) -> bool:
        return self._port.read(CONFIG_REGISTER)[0] & self._enable_mask == self._enable_mask

    def _read_pulse_us(self, channel: int) -> float:
        data = self._port.read(PULSE_REGISTERS[channel], PULSE_REGISTER_BYTES)
        return int.from_bytes(data, "little")
