"""Two Feetech or Dynamixel bus servos, with the ids 1 and 2."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from sim.devices.board import ServoChannels, compute_crc16

SERVO_IDS = (1, 2)
TICKS_PER_REVOLUTION = 4096
CENTRE_TICKS = 2048
DEG_PER_TICK = 360 / TICKS_PER_REVOLUTION
CONTROL_TABLE_BYTES = 256
READ_INSTRUCTION = 0x02
WRITE_INSTRUCTION = 0x03
SYNC_WRITE_INSTRUCTION = 0x83


class InstructionPacket(NamedTuple):
    servo_id: int
    instruction: int
    parameters: bytes


class ServoBus(ABC):
    """The control tables and instructions. A subclass gives a maker's addresses and framing."""

    address_bytes: int  # the size of an address or a length
    value_bytes: int  # the size of a position
    mode_register: tuple[int, int]  # the address, and the value for position control
    torque_address: int  # also the first address in RAM
    goal_address: int
    position_address: int
    fault_address: int
    limit_addresses: tuple[int, int]  # of the minimum and the maximum goal position

    def __init__(self, channels: ServoChannels) -> None:
        self._channels = channels
        self.is_powered = True
        self.eeprom_write_count = 0
        self.revolution_count = 0  # added to the reported position
        self.memory = {servo_id: bytearray(CONTROL_TABLE_BYTES) for servo_id in SERVO_IDS}
        mode_address, position_mode = self.mode_register
        for servo_id, memory in self.memory.items():
            memory[mode_address] = position_mode
            self.store_limits(servo_id, 0, TICKS_PER_REVOLUTION - 1)
        self.receive_buffer = b""

    @abstractmethod
    def encode_signed_ticks(self, ticks: int) -> int:
        """Return the unsigned register value of a position."""

    @abstractmethod
    def pop_packet(self) -> InstructionPacket | None:
        """Remove the first valid packet from `receive_buffer`, with any bytes before it."""

    @abstractmethod
    def encode_status_packet(self, servo_id: int, data: bytes) -> bytes: ...

    @abstractmethod
    def write_registers(self, memory: bytearray, address: int, data: bytes) -> None:
        """Store `data` in a control table, with the maker's side effects."""

    def reset(self) -> None:
        """Clear the RAM. The goal is then 0, so enabling torque first drives to the limit."""
        for memory in self.memory.values():
            memory[self.torque_address :] = bytes(CONTROL_TABLE_BYTES - self.torque_address)

    def store_limits(self, servo_id: int, *limits_ticks: int) -> None:
        for address, limit_ticks in zip(self.limit_addresses, limits_ticks, strict=True):
            self._write_value(self.memory[servo_id], address, limit_ticks)

    def clip_to_limits(self, memory: bytearray, ticks: int) -> int:
        """Clip `ticks` to the limits in `memory`. A maximum of 0 disables them."""
        low, high = (self._read_value(memory, address) for address in self.limit_addresses)
        return min(max(ticks, low), high) if high else ticks

    def handle_bytes(self, data: bytes) -> bytes:
        self.receive_buffer = self.receive_buffer + data if self.is_powered else b""
        reply = b""
        while packet := self.pop_packet():
            reply += self._execute_instruction(*packet)
        return reply

    def _read_value(self, memory: bytearray, address: int) -> int:
        return int.from_bytes(memory[address : address + self.value_bytes], "little")

    def _write_value(self, memory: bytearray, address: int, value: int) -> None:
        memory[address : address + self.value_bytes] = value.to_bytes(self.value_bytes, "little")

    def _execute_instruction(self, servo_id: int, instruction: int, parameters: bytes) -> bytes:
        address = int.from_bytes(parameters[: self.address_bytes], "little")
        payload = parameters[self.address_bytes :]
        length = int.from_bytes(payload[: self.address_bytes], "little")
        if instruction == SYNC_WRITE_INSTRUCTION:
            # Each entry is a servo id and `length` bytes of data.
            for start in range(self.address_bytes, len(payload), length + 1):
                self._handle_write(payload[start], address, payload[start + 1 : start + 1 + length])
        elif instruction == WRITE_INSTRUCTION:
            self._handle_write(servo_id, address, payload)
        if servo_id not in SERVO_IDS:
            return b""
        self._update_position(servo_id)
        data = b""
        if instruction == READ_INSTRUCTION:
            data = bytes(self.memory[servo_id][address : address + length])
        return self.encode_status_packet(servo_id, data)

    def _update_position(self, servo_id: int) -> None:
        angle_deg = self._channels.get_channel_angle_deg(SERVO_IDS.index(servo_id))
        ticks = round(CENTRE_TICKS + angle_deg / DEG_PER_TICK)
        value = self.encode_signed_ticks(ticks + TICKS_PER_REVOLUTION * self.revolution_count)
        self._write_value(self.memory[servo_id], self.position_address, value)

    def _handle_write(self, servo_id: int, address: int, data: bytes) -> None:
        if servo_id not in SERVO_IDS:
            return
        memory = self.memory[servo_id]
        if address < self.torque_address:
            self.eeprom_write_count += 1
        self.write_registers(memory, address, data)
        if memory[self.torque_address] and address in (self.torque_address, self.goal_address):
            ticks = self.clip_to_limits(memory, self._read_value(memory, self.goal_address))
            angle_deg = (ticks - CENTRE_TICKS) * DEG_PER_TICK
            self._channels.move_channel(SERVO_IDS.index(servo_id), angle_deg)


class FeetechBus(ServoBus):
    """A packet is the header, id, length, instruction, parameters and an 8-bit checksum."""

    HEADER = b"\xff\xff"
    MIN_PACKET_BYTES = 6
    MAX_PACKET_BYTES = 40
    SIGN_BIT = 0x8000
    OVERLOAD_FAULT_BIT = 0x20

    address_bytes = 1
    value_bytes = 2
    mode_register = (33, 0)
    torque_address = 40
    goal_address = 42
    position_address = 56
    fault_address = 65
    limit_addresses = (9, 11)

    def encode_signed_ticks(self, ticks: int) -> int:
        return self.SIGN_BIT + abs(ticks) if ticks < 0 else ticks

    def pop_packet(self) -> InstructionPacket | None:
        while len(self.receive_buffer) >= self.MIN_PACKET_BYTES:
            buffer = self.receive_buffer
            size = 4 + buffer[3]
            is_size_valid = self.MIN_PACKET_BYTES <= size <= self.MAX_PACKET_BYTES
            if buffer.startswith(self.HEADER) and is_size_valid:
                if len(buffer) < size:
                    break
                if sum(buffer[2:size]) % 256 == 255:
                    self.receive_buffer = buffer[size:]
                    return InstructionPacket(
                        servo_id=buffer[2], instruction=buffer[4], parameters=buffer[5 : size - 1]
                    )
            self.receive_buffer = buffer[1:]
        return None

    def encode_status_packet(self, servo_id: int, data: bytes) -> bytes:
        body = bytes([servo_id, len(data) + 2, self.memory[servo_id][self.fault_address], *data])
        return self.HEADER + body + bytes([255 - sum(body) % 256])

    def write_registers(self, memory: bytearray, address: int, data: bytes) -> None:
        memory[address : address + len(data)] = data
        if address == self.goal_address:  # a new goal enables the torque and clears an overload
            memory[self.torque_address] = 1
            memory[self.fault_address] &= ~self.OVERLOAD_FAULT_BIT


class DynamixelBus(ServoBus):
    """Protocol 2.0: the header, id, 16-bit length, instruction, parameters and a CRC-16."""

    HEADER = b"\xff\xff\xfd\x00"
    UNSTUFFED_SEQUENCE = b"\xff\xff\xfd"
    STUFFED_SEQUENCE = b"\xff\xff\xfd\xfd"
    MIN_PACKET_BYTES = 10
    MAX_PACKET_BYTES = 60
    STATUS_INSTRUCTION = 0x55
    ALERT_BIT = 0x80
    # Overheating, an electrical fault and overload disable the torque until a reboot.
    SHUTDOWN_FAULT_MASK = 0x34

    address_bytes = 2
    value_bytes = 4
    mode_register = (11, 3)
    torque_address = 64
    goal_address = 116
    position_address = 132
    fault_address = 70
    limit_addresses = (52, 48)

    def encode_signed_ticks(self, ticks: int) -> int:
        return ticks % 2**32

    def pop_packet(self) -> InstructionPacket | None:
        while len(self.receive_buffer) >= self.MIN_PACKET_BYTES:
            buffer = self.receive_buffer
            size = 7 + int.from_bytes(buffer[5:7], "little")
            is_size_valid = self.MIN_PACKET_BYTES <= size <= self.MAX_PACKET_BYTES
            if buffer.startswith(self.HEADER) and is_size_valid:
                if len(buffer) < size:
                    break
                body = buffer[: size - 2]
                if self._encode_crc(body) == buffer[size - 2 : size]:
                    self.receive_buffer = buffer[size:]
                    return InstructionPacket(
                        servo_id=body[4],
                        instruction=body[7],
                        parameters=body[8:].replace(self.STUFFED_SEQUENCE, self.UNSTUFFED_SEQUENCE),
                    )
            self.receive_buffer = buffer[1:]
        return None

    def encode_status_packet(self, servo_id: int, data: bytes) -> bytes:
        error = self.ALERT_BIT if self.memory[servo_id][self.fault_address] else 0
        payload = bytes([self.STATUS_INSTRUCTION, error, *data])
        payload = payload.replace(self.UNSTUFFED_SEQUENCE, self.STUFFED_SEQUENCE)
        body = self.HEADER + bytes([servo_id, len(payload) + 2, 0]) + payload
        return body + self._encode_crc(body)

    def write_registers(self, memory: bytearray, address: int, data: bytes) -> None:
        value = int.from_bytes(data, "little")
        # A goal outside the limits is rejected.
        if address != self.goal_address or value == self.clip_to_limits(memory, value):
            memory[address : address + len(data)] = data
        if memory[self.fault_address] & self.SHUTDOWN_FAULT_MASK:
            memory[self.torque_address] = 0

    @staticmethod
    def _encode_crc(body: bytes) -> bytes:
        return compute_crc16(body, polynomial=0x8005, initial_value=0).to_bytes(2, "little")
