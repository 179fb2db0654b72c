"""The interfaces and helpers that the emulated boards share."""

from typing import Protocol

CENTRE_PULSE_US = 1500
DEG_PER_US = 0.09


class ServoChannels(Protocol):
    """The servos that a board drives. Angles are nominal degrees."""

    def move_channel(self, channel: int, angle_deg: float) -> None: ...
    def get_channel_angle_deg(self, channel: int) -> float: ...


class Board(Protocol):
    def handle_bytes(self, data: bytes) -> bytes:
        """Consume `data` from the host, which may be split at any byte, and return the reply."""

    def reset(self) -> None:
        """Emulate a power cycle."""


def convert_pulse_to_deg(pulse_us: float) -> float:
    return (pulse_us - CENTRE_PULSE_US) * DEG_PER_US


def compute_crc16(data: bytes, polynomial: int, initial_value: int) -> int:
    """Compute a non-reflected CRC-16 by polynomial long division of the whole message."""
    divisor = 0x10000 | polynomial
    remainder = (int.from_bytes(data, "big") << 16) ^ (initial_value << 8 * len(data))
    while remainder.bit_length() >= divisor.bit_length():
        remainder ^= divisor << (remainder.bit_length() - divisor.bit_length())
    return remainder
