"""The base of the Feetech and Dynamixel drivers: registers on a half-duplex bus, and start-up."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple

from firmware_bridge.servo.driver import (
    REPLY_TIMEOUTS_S,
    BytePort,
    DeviceStatus,
    Pair,
    ServoDriver,
    ServoError,
    Wiring,
    compute_default_limits,
    send_request,
)

READ_INSTRUCTION = 0x02
WRITE_INSTRUCTION = 0x03
SYNC_WRITE_INSTRUCTION = 0x83
BROADCAST_ID = 0xFE
# Both vendors use these fault bits.
VOLTAGE_FAULT_BIT = 1
OVERLOAD_FAULT_BIT = 32

TICKS_PER_REVOLUTION = 4096
CENTRE_TICKS = (2048.0, 2048.0)
POSITION_TOLERANCE_TICKS = 12
MAX_WRITE_ATTEMPTS = 3
ECHO_HISTORY_LENGTH = 16  # the number of recent requests that are filtered out of received data


class Register(NamedTuple):
    address: int
    size: int  # in bytes


class StatusPacket(NamedTuple):
    servo_id: int
    error_bits: int
    data: bytes


class BusServoDriver(ServoDriver[BytePort]):
    """Servos whose channels are their bus ids. The driver writes RAM registers, never EEPROM."""

    deg_per_unit: ClassVar[float] = 360 / TICKS_PER_REVOLUTION
    position_range: ClassVar[Pair] = (0.0, TICKS_PER_REVOLUTION - 1.0)
    channel_range: ClassVar[tuple[int, int]] = (0, 252)

    field_size_bytes: ClassVar[int]  # of an address or length field
    mode_register: ClassVar[Register]
    position_mode: ClassVar[int]  # the value of `mode_register` for position control
    torque_enable_register: ClassVar[Register]
    goal_position_register: ClassVar[Register]
    present_position_register: ClassVar[Register]
    fault_register: ClassVar[Register]
    fault_names: ClassVar[dict[int, str]]  # by bit mask
    limit_registers: ClassVar[tuple[Register, Register]]  # low, high
    startup_register_values: ClassVar[dict[Register, int]]

    @staticmethod
    @abstractmethod
    def encode_packet(servo_id: int, instruction: int, parameters: bytes) -> bytes: ...

    @staticmethod
    @abstractmethod
    def parse_status_packets(data: bytes) -> Iterator[StatusPacket]:
        """Yield each complete status packet with a valid checksum, at any offset in `data`."""

    @staticmethod
    @abstractmethod
    def wrap_position_ticks(raw_position: int) -> int:
        """Convert a raw position, which may count revolutions, to ticks within one revolution."""

    def __init__(self, port: BytePort, wiring: Wiring) -> None:
        super().__init__(port, wiring)
        self._recent_requests: deque[bytes] = deque(maxlen=ECHO_HISTORY_LENGTH)
        self._fault_bits = dict.fromkeys(wiring.channels, 0)
        self._requested_limits = wiring.limits
        self._poll_count = 0

    def start(self) -> Pair | None:
        """Validate every servo before writing to any, then hold each at its present position."""
        servo_ids = self.wiring.channels
        positions_ticks = []
        limits_ticks = list(self._requested_limits)
        for joint, servo_id in enumerate(servo_ids):
            position_ticks, limits_ticks[joint] = self._validate_servo(
                servo_id, self._requested_limits[joint]
            )
            positions_ticks.append(position_ticks)
        self.wiring = replace(self.wiring, limits=(limits_ticks[0], limits_ticks[1]))
        for servo_id, position_ticks in zip(servo_ids, positions_ticks, strict=True):
            if not self._is_overloaded(servo_id):
                self._hold_position(servo_id, position_ticks)
        return self.wiring.pad_to_pair(positions_ticks)

    def send_position(self, position: Pair) -> None:
        register = self.goal_position_register
        setpoint_data = b""
        for servo_id, ticks in zip(self.wiring.channels, position, strict=False):
            if not self._is_overloaded(servo_id):  # a new setpoint would overload it again
                setpoint_data += bytes([servo_id]) + round(ticks).to_bytes(register.size, "little")
        if setpoint_data:
            parameters = self._encode_fields(register.address, register.size) + setpoint_data
            self._port.write(self.encode_packet(BROADCAST_ID, SYNC_WRITE_INSTRUCTION, parameters))

    def poll_status(self) -> DeviceStatus:
        """Poll one servo per call, alternately, to keep the latency of setpoints low."""
        self._poll_count += 1
        servo_id = self.wiring.channels[-1 if self._poll_count % 2 else 0]
        # The overload bit is latched: only `start` clears it, and so re-enables setpoints.
        latched_bits = self._fault_bits[servo_id] & OVERLOAD_FAULT_BIT
        fault_bits = self._read_register(servo_id, self.fault_register)
        self._fault_bits[servo_id] = fault_bits | latched_bits
        has_overload_cleared = bool(latched_bits & ~fault_bits)
        # After a loss of servo power, the torque is disabled.
        has_restarted = has_overload_cleared or not self._is_torque_enabled(servo_id)
        warnings = filter(None, map(self._describe_faults, self._fault_bits))
        return DeviceStatus(has_restarted=has_restarted, warning="; ".join(warnings) or None)

    def _validate_servo(self, servo_id: int, requested_limits: Pair) -> tuple[int, Pair]:
        """Return the servo's position, and `requested_limits` narrowed to its stored limits.

        All are in ticks. Raise ServoError if it is unsafe to enable the torque.
        """
        self._check_mode_and_faults(servo_id)
        low, high = (self._read_register(servo_id, register) for register in self.limit_registers)
        if high == 0:  # Feetech's encoding of "no limits"
            high = TICKS_PER_REVOLUTION - 1
        position_ticks = self._read_stable_position_ticks(servo_id)
        stored_limits_text = f"its stored limits, {low} to {high}"
        # Outside its stored limits, the servo would jump on any setpoint.
        if not low - POSITION_TOLERANCE_TICKS <= position_ticks <= high + POSITION_TOLERANCE_TICKS:
            raise ServoError(
                f"servo {servo_id} is at {position_ticks}, outside {stored_limits_text}: turn it "
                "inside by hand, or widen them in its maker's tool"
            )
        limits = max(low, requested_limits[0]), min(high, requested_limits[1])
        if limits[0] >= limits[1]:
            raise ServoError(f"wiring.limits for servo {servo_id} lie outside {stored_limits_text}")
        return min(max(position_ticks, low), high), limits

    def _check_mode_and_faults(self, servo_id: int) -> None:
        """Record the fault bits. Raise ServoError for a wrong mode or a shutdown after a fault."""
        if self._read_register(servo_id, self.mode_register) != self.position_mode:
            raise ServoError(
                f"servo {servo_id} is not in position mode: set that in its maker's tool"
            )
        self._fault_bits[servo_id] = self._read_register(servo_id, self.fault_register)
        shutdown_bits = self._fault_bits[servo_id] & ~VOLTAGE_FAULT_BIT
        if shutdown_bits and not self._is_torque_enabled(servo_id):
            raise ServoError(
                f"{self._describe_faults(servo_id)}; it has shut down until its power is cycled"
            )

    def _read_stable_position_ticks(self, servo_id: int) -> int:
        """Read the position twice, since a corrupt reply can pass a one-byte checksum."""
        first_ticks, second_ticks = (
            self.wrap_position_ticks(self._read_register(servo_id, self.present_position_register))
            for _ in range(2)
        )
        if abs(first_ticks - second_ticks) > POSITION_TOLERANCE_TICKS:
            raise ServoError(
                f"servo {servo_id} reported position {first_ticks} and then {second_ticks}: it is "
                "being moved, or its replies are corrupt"
            )
        return second_ticks

    def _hold_position(self, servo_id: int, position_ticks: int) -> None:
        """Write `position_ticks` as the setpoint, and only then enable the torque."""
        for register, value in self.startup_register_values.items():
            self._write_register(servo_id, register, value)
        for register, value in (
            (self.goal_position_register, position_ticks),
            (self.torque_enable_register, 1),
        ):
            if not self._write_register(servo_id, register, value):
                message = f"servo {servo_id} rejected value {value} for register {register.address}"
                faults = self._describe_faults(servo_id)
                raise ServoError(f"{message}; {faults}" if faults else message)

    def _is_overloaded(self, servo_id: int) -> bool:
        return bool(self._fault_bits[servo_id] & OVERLOAD_FAULT_BIT)

    def _is_torque_enabled(self, servo_id: int) -> bool:
        return bool(self._read_register(servo_id, self.torque_enable_register))

    def _describe_faults(self, servo_id: int) -> str | None:
        fault_bits = self._fault_bits[servo_id]
        names = " and ".join(name for bit, name in self.fault_names.items() if fault_bits & bit)
        hint = ": free it, and cycle its power" if self._is_overloaded(servo_id) else ""
        return f"servo {servo_id} reports {names}{hint}" if names else None

    def _encode_fields(self, *values: int) -> bytes:
        return b"".join(value.to_bytes(self.field_size_bytes, "little") for value in values)

    def _send_request(
        self, servo_id: int, request: bytes, reply_size: int, timeouts_s: tuple[float, ...]
    ) -> StatusPacket | None:
        """Return the servo's status packet with `reply_size` data bytes, or None on timeout."""

        def parse_reply(data: bytes) -> StatusPacket | None:
            # Some adapters echo requests, and an echo can parse as a status packet.
            for recent_request in self._recent_requests:
                data = data.replace(recent_request, b"")
            for packet in self.parse_status_packets(data):
                if packet.servo_id == servo_id and len(packet.data) == reply_size:
                    return packet
            return None

        self._recent_requests.append(request)
        return send_request(self._port, request, parse_reply, timeouts_s)

    def _read_register(self, servo_id: int, register: Register) -> int:
        parameters = self._encode_fields(register.address, register.size)
        request = self.encode_packet(servo_id, READ_INSTRUCTION, parameters)
        reply = self._send_request(servo_id, request, register.size, REPLY_TIMEOUTS_S)
        if reply is None:
            raise ServoError(
                f"servo {servo_id} does not answer: check servo power, the baud rate "
                f"({self.wiring.baud}) and the ids (every new servo has id 1)"
            )
        return int.from_bytes(reply.data, "little")

    def _write_register(self, servo_id: int, register: Register, value: int) -> bool:
        """Write `value`, and return True if it reads back: acknowledgements may be disabled."""
        parameters = self._encode_fields(register.address) + value.to_bytes(register.size, "little")
        request = self.encode_packet(servo_id, WRITE_INSTRUCTION, parameters)
        for _ in range(MAX_WRITE_ATTEMPTS):
            self._send_request(servo_id, request, reply_size=0, timeouts_s=REPLY_TIMEOUTS_S[:1])
            if self._read_register(servo_id, register) == value:
                return True
        return False


def compute_default_limits_ticks(centre_ticks: Pair) -> tuple[Pair, Pair]:
    return compute_default_limits(
        centre_ticks, BusServoDriver.deg_per_unit, BusServoDriver.position_range
    )


DEFAULT_LIMITS_TICKS = compute_default_limits_ticks(CENTRE_TICKS)
