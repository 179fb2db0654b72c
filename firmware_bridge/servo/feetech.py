"""Feetech STS servos. The SCS series differs in byte order and range, and is not supported."""

import re
from collections.abc import Iterator
from typing import ClassVar

from firmware_bridge.servo.bus import (
    CENTRE_TICKS,
    DEFAULT_LIMITS_TICKS,
    TICKS_PER_REVOLUTION,
    BusServoDriver,
    Register,
    StatusPacket,
)
from firmware_bridge.servo.driver import Wiring

# A packet is: header, id, length, instruction or error byte, parameters, checksum. The length
# counts the last three.
HEADER = b"\xff\xff"
ID_AND_LENGTH_BYTES = 2
# The groups capture the id, and a length of at least 2. The lookahead finds overlapping matches.
PACKET_START_PATTERN = re.compile(b"(?=\xff\xff([^\xff])([^\0\1]))")
SIGN_BIT = 0x8000  # positions are in sign-magnitude form


class FeetechDriver(BusServoDriver):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(1, 2), baud=1_000_000, centre=CENTRE_TICKS, limits=DEFAULT_LIMITS_TICKS
    )
    field_size_bytes = 1
    mode_register = Register(33, 1)
    position_mode = 0
    torque_enable_register = Register(40, 1)
    goal_position_register = Register(42, 2)
    present_position_register = Register(56, 2)
    fault_register = Register(65, 1)
    fault_names: ClassVar[dict[int, str]] = {
        1: "a bad voltage",
        2: "a sensor fault",
        4: "overheating",
        8: "too much current",
        32: "overload",
    }
    limit_registers = Register(9, 2), Register(11, 2)
    # Another program may have left other values in these.
    startup_register_values: ClassVar[dict[Register, int]] = {
        Register(41, 1): 254,  # maximum acceleration
        Register(46, 2): 0,  # no speed limit
    }

    @staticmethod
    def encode_packet(servo_id: int, instruction: int, parameters: bytes) -> bytes:
        body = bytes([servo_id, len(parameters) + 2, instruction]) + parameters
        checksum = ~sum(body) & 0xFF
        return HEADER + body + bytes([checksum])

    @staticmethod
    def parse_status_packets(data: bytes) -> Iterator[StatusPacket]:
        for match in PACKET_START_PATTERN.finditer(data):
            servo_id = match[1][0]
            body_size = ID_AND_LENGTH_BYTES + match[2][0]
            body_offset = match.start() + len(HEADER)
            body = data[body_offset : body_offset + body_size]
            if len(body) == body_size and sum(body) & 0xFF == 0xFF:
                yield StatusPacket(servo_id, error_bits=body[2], data=body[3:-1])

    @staticmethod
    def wrap_position_ticks(raw_position: int) -> int:
        signed_ticks = SIGN_BIT - raw_position if raw_position & SIGN_BIT else raw_position
        return signed_ticks % TICKS_PER_REVOLUTION
