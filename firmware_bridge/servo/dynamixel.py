"""Dynamixel X servos, Protocol 2.0. The XL-320 has other registers, and is not supported."""

import re
import struct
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

# A packet is: header, id, length, instruction, parameters, CRC. The length counts the last three.
HEADER = b"\xff\xff\xfd\x00"
ID_AND_LENGTH = struct.Struct("<BH")
CRC_FIELD = struct.Struct("<H")
CRC_POLYNOMIAL = 0x8005
INSTRUCTION_OFFSET = len(HEADER) + ID_AND_LENGTH.size
# 0x55 is the status instruction. The group captures the id and the length.
STATUS_HEADER_PATTERN = re.compile(HEADER + b"(?=(...)\x55)", re.DOTALL)
MIN_STATUS_LENGTH = 4  # instruction, error byte and CRC
# Byte stuffing keeps the header out of a payload.
UNSTUFFED_SEQUENCE = b"\xff\xff\xfd"
STUFFED_SEQUENCE = b"\xff\xff\xfd\xfd"


def compute_crc16(data: bytes) -> int:
    """Return the CRC with CRC_POLYNOMIAL, most significant bit first, and initial value 0."""
    crc = 0
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc <<= 1
            if crc > 0xFFFF:
                crc = (crc ^ CRC_POLYNOMIAL) & 0xFFFF
    return crc


class DynamixelDriver(BusServoDriver):
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(1, 2), baud=57600, centre=CENTRE_TICKS, limits=DEFAULT_LIMITS_TICKS
    )
    field_size_bytes = 2
    mode_register = Register(11, 1)
    position_mode = 3
    torque_enable_register = Register(64, 1)
    goal_position_register = Register(116, 4)
    present_position_register = Register(132, 4)
    fault_register = Register(70, 1)
    fault_names: ClassVar[dict[int, str]] = {
        1: "a bad voltage",
        4: "overheating",
        8: "an encoder fault",
        16: "an electrical fault",
        32: "overload",
    }
    limit_registers = Register(52, 4), Register(48, 4)
    # Clear the bus watchdog: once it has tripped, the servo rejects setpoints.
    startup_register_values: ClassVar[dict[Register, int]] = {Register(98, 1): 0}

    @staticmethod
    def encode_packet(servo_id: int, instruction: int, parameters: bytes) -> bytes:
        payload = (bytes([instruction]) + parameters).replace(UNSTUFFED_SEQUENCE, STUFFED_SEQUENCE)
        body = HEADER + ID_AND_LENGTH.pack(servo_id, len(payload) + CRC_FIELD.size) + payload
        return body + CRC_FIELD.pack(compute_crc16(body))

    @staticmethod
    def parse_status_packets(data: bytes) -> Iterator[StatusPacket]:
        for match in STATUS_HEADER_PATTERN.finditer(data):
            servo_id, length = ID_AND_LENGTH.unpack(match[1])
            packet_size = INSTRUCTION_OFFSET + length
            packet = data[match.start() : match.start() + packet_size]
            if length < MIN_STATUS_LENGTH or len(packet) != packet_size:
                continue
            body = packet[: -CRC_FIELD.size]
            if packet.endswith(CRC_FIELD.pack(compute_crc16(body))):
                payload = body[INSTRUCTION_OFFSET + 1 :]
                payload = payload.replace(STUFFED_SEQUENCE, UNSTUFFED_SEQUENCE)
                yield StatusPacket(servo_id, error_bits=payload[0], data=payload[1:])

    @staticmethod
    def wrap_position_ticks(raw_position: int) -> int:
        return raw_position % TICKS_PER_REVOLUTION
