"""Register-level emulators of I²C servo boards.

`sim.i2c` sends each transfer as: the address, 1 to read or 0 to write, the register, a byte count,
and any bytes to write. The reply is `ACK` and any bytes read, or `NACK` if no chip responds.
"""

from abc import ABC, abstractmethod

from sim.devices.board import ServoChannels, convert_pulse_to_deg

ACK = b"\1"
NACK = b"\0"
HEADER_BYTES = 4
REGISTER_COUNT = 256
SERVO_COUNT = 2  # on the first outputs


class I2cChip(ABC):
    """A register file. A subclass defines the outputs, and may override the register access."""

    address: int

    def __init__(self, channels: ServoChannels) -> None:
        self._channels = channels
        self._receive_buffer = b""
        self.memory = bytearray(REGISTER_COUNT)
        self.busy_transfer_count = 0  # this many further transfers get `NACK`
        self.reset()

    @abstractmethod
    def get_pulse_widths_us(self) -> list[float]:
        """Return the pulse width at each output, or 0 where there is no pulse."""

    def is_auto_increment_enabled(self) -> bool:
        return True

    def write_register(self, register: int, value: int) -> None:
        self.memory[register] = value

    def convert_pulse_to_deg(self, pulse_us: float) -> float:
        return convert_pulse_to_deg(pulse_us)

    def reset(self) -> None:
        self.memory[:] = bytes(REGISTER_COUNT)

    def handle_bytes(self, data: bytes) -> bytes:
        self._receive_buffer += data
        if len(self._receive_buffer) < HEADER_BYTES:
            return b""
        address, is_read, register, byte_count = self._receive_buffer[:HEADER_BYTES]
        payload = self._receive_buffer[HEADER_BYTES:]
        if not is_read and len(payload) < byte_count:
            return b""
        self._receive_buffer = b""
        if address != self.address or self.busy_transfer_count:
            self.busy_transfer_count = max(self.busy_transfer_count - 1, 0)
            return NACK
        return ACK + self.handle_transfer(register, byte_count, None if is_read else payload)

    def handle_transfer(self, first_register: int, byte_count: int, payload: bytes | None) -> bytes:
        """Write `payload`, or if it is None, return `byte_count` bytes from `first_register`."""
        increment = 1 if self.is_auto_increment_enabled() else 0
        registers = [
            (first_register + index * increment) % REGISTER_COUNT for index in range(byte_count)
        ]
        if payload is None:
            return bytes(self.memory[register] for register in registers)
        previous_pulses_us = self.get_pulse_widths_us()
        for register, value in zip(registers, payload, strict=True):
            self.write_register(register, value)
        for channel, pulse_us in enumerate(self.get_pulse_widths_us()[:SERVO_COUNT]):
            if pulse_us and pulse_us != previous_pulses_us[channel]:
                self._channels.move_channel(channel, self.convert_pulse_to_deg(pulse_us))
        return b""


class Pca9685(I2cChip):
    # Registers. Each output has four, from LED0: its ON and OFF counts, little-endian.
    MODE1 = 0
    MODE2 = 1
    LED0 = 6
    LED_END = 70
    ALL_LED = 250
    PRE_SCALE = 254
    REGISTERS_PER_OUTPUT = 4
    # Bits of MODE1.
    RESTART = 0x80
    AUTO_INCREMENT = 0x20
    SLEEP = 0x10
    # Bits of MODE2.
    INVERT = 0x10
    PUSH_PULL = 0x04

    OUTPUT_COUNT = 16
    TICKS_PER_PERIOD = 4096

    address = 0x40
    oscillator_mhz = 25.0

    def reset(self) -> None:
        super().reset()
        power_on_values = "11 04 e2 e4 e8 e0" + "00 00 00 10" * self.OUTPUT_COUNT
        self.memory[: self.LED_END] = bytes.fromhex(power_on_values)
        self.memory[self.PRE_SCALE] = 30

    def apply_open_drain_quirk(self, pulses_us: tuple[float, float]) -> None:
        """Set the registers as Waveshare's demo leaves them on exit.

        The chip is awake at 50 Hz, and channels 0 and 1 keep the counts for `pulses_us`. MODE2 is
        0, so the outputs are open-drain and no pulse reaches a servo.
        """
        period_us = 20000
        self.memory[self.MODE1] = 0
        self.memory[self.MODE2] = 0
        self.memory[self.PRE_SCALE] = 121
        for channel, pulse_us in enumerate(pulses_us):
            register = self.LED0 + self.REGISTERS_PER_OUTPUT * channel
            off_ticks = int(pulse_us * self.TICKS_PER_PERIOD / period_us)
            self.memory[register : register + 2] = bytes(2)
            self.memory[register + 2 : register + 4] = off_ticks.to_bytes(2, "little")

    def is_auto_increment_enabled(self) -> bool:
        return bool(self.memory[self.MODE1] & self.AUTO_INCREMENT)

    def write_register(self, register: int, value: int) -> None:
        if self.ALL_LED <= register < self.ALL_LED + self.REGISTERS_PER_OUTPUT:
            first_register = self.LED0 + register - self.ALL_LED
            for output_register in range(first_register, self.LED_END, self.REGISTERS_PER_OUTPUT):
                self.memory[output_register] = value
        elif register == self.MODE1:
            self.memory[register] = value & ~self.RESTART
        elif register != self.PRE_SCALE or self.memory[self.MODE1] & self.SLEEP:
            self.memory[register] = value  # PRE_SCALE is writable only in sleep mode

    def get_pulse_widths_us(self) -> list[float]:
        # An open-drain output cannot drive a servo's input high.
        if not self.memory[self.MODE2] & self.PUSH_PULL:
            return [0.0] * self.OUTPUT_COUNT
        divider = self.memory[self.PRE_SCALE] + 1
        return [
            self._get_pulse_ticks(register) * divider / self.oscillator_mhz
            for register in range(self.LED0, self.LED_END, self.REGISTERS_PER_OUTPUT)
        ]

    def _get_pulse_ticks(self, register: int) -> int:
        """Return the high time of the output whose counts start at `register`."""
        on_ticks = int.from_bytes(self.memory[register : register + 2], "little")
        off_ticks = int.from_bytes(self.memory[register + 2 : register + 4], "little")
        is_constant = max(on_ticks, off_ticks) >= self.TICKS_PER_PERIOD  # fully on or fully off
        if is_constant or self.memory[self.MODE1] & self.SLEEP:
            return 0
        pulse_ticks = (off_ticks - on_ticks) % self.TICKS_PER_PERIOD
        if pulse_ticks and self.memory[self.MODE2] & self.INVERT:
            return self.TICKS_PER_PERIOD - pulse_ticks
        return pulse_ticks


class PimoroniHat(I2cChip):
    CONFIG_REGISTER = 0  # bits 0 and 1 enable the servos
    PULSE_REGISTERS = (1, 3)  # 16 bits each, little-endian, in µs
    PULSE_RANGE_US = (575, 2325)  # for −90° and 90°

    address = 0x15

    def convert_pulse_to_deg(self, pulse_us: float) -> float:
        low_us, high_us = self.PULSE_RANGE_US
        return (pulse_us - low_us) / (high_us - low_us) * 180 - 90

    def get_pulse_widths_us(self) -> list[float]:
        pulses_us: list[float] = []
        for channel, register in enumerate(self.PULSE_REGISTERS):
            is_enabled = self.memory[self.CONFIG_REGISTER] & (1 << channel)
            pulse_us = int.from_bytes(self.memory[register : register + 2], "little")
            pulses_us.append(pulse_us if is_enabled else 0)
        return pulses_us
