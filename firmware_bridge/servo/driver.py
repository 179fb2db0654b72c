"""The servo driver interface. A driver implements one protocol.

Threads, clamping and reconnection belong to ServoLink.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from firmware_bridge.transports.base import ServoError as ServoError
from firmware_bridge.transports.base import Transport
from firmware_bridge.transports.serial_port import SerialTransport
from firmware_bridge.transports.sockets import SocketTransport

Pair = tuple[float, float]
ReplyT = TypeVar("ReplyT")
PortT = TypeVar("PortT")

DEFAULT_LIMIT_DEG = 45.0  # on each side of the centre
DEFAULT_LIMITS_DEG = (
    (-DEFAULT_LIMIT_DEG, DEFAULT_LIMIT_DEG),
    (-DEFAULT_LIMIT_DEG, DEFAULT_LIMIT_DEG),
)
PWM_DEG_PER_US = 0.09
PWM_CENTRE_US = (1500.0, 1500.0)
PWM_RANGE_US = (500.0, 2500.0)
# One timeout for each attempt at a request. After the last, the device counts as disconnected.
REPLY_TIMEOUTS_S = (0.04, 0.08, 0.12, 0.2)
BOOT_TIMEOUTS_S = (0.25,) * 20  # opening the port resets an Uno or a Nano


def compute_default_limits(
    centre: Pair, deg_per_unit: float, position_range: Pair
) -> tuple[Pair, Pair]:
    """Return `centre` ± DEFAULT_LIMIT_DEG in device units, clipped to `position_range`."""
    half_range = DEFAULT_LIMIT_DEG / deg_per_unit
    min_position, max_position = position_range
    pan_limits, tilt_limits = (
        (max(joint_centre - half_range, min_position), min(joint_centre + half_range, max_position))
        for joint_centre in centre
    )
    return pan_limits, tilt_limits


PWM_LIMITS_US = compute_default_limits(PWM_CENTRE_US, PWM_DEG_PER_US, PWM_RANGE_US)


@dataclass(frozen=True)
class Wiring:
    """How the servos are connected. Positions are in device units: pulse µs or encoder ticks."""

    channels: tuple[int, ...]  # one or two; with one, the second joint stays at its centre
    baud: int
    centre: Pair
    limits: tuple[Pair, Pair]  # (low, high) for each joint
    template: str | None = None  # the line format of the `text` driver

    def pad_to_pair(self, channel_positions: Iterable[float]) -> Pair:
        """Return (pan, tilt) from one position per channel. A missing tilt is its centre."""
        pan, tilt, *_ = [*channel_positions, self.centre[1]]
        return pan, tilt

    def is_within_limits(self, position: Pair) -> bool:
        return all(
            low <= value <= high for value, (low, high) in zip(position, self.limits, strict=True)
        )

    def quantise_position(self, position: Pair, resolution: float = 1.0) -> list[int]:
        """Return each channel's position as a count of `resolution`, rounded within its limits."""
        counts = []
        for value, (low, high), _ in zip(position, self.limits, self.channels, strict=False):
            min_count = math.ceil(low / resolution)
            max_count = math.floor(high / resolution)
            counts.append(min(max(round(value / resolution), min_count), max_count))
        return counts


@dataclass(frozen=True)
class DeviceStatus:
    has_restarted: bool = False  # the device has lost its setpoints, and needs `start` again
    warning: str | None = None


class BytePort(Protocol):
    def write(self, data: bytes) -> None: ...

    def read(self, should_wait: bool = True) -> bytes:
        """Return the received bytes. With `should_wait`, wait a few milliseconds for the first."""


class ServoDriver(ABC, Generic[PortT]):
    default_wiring: ClassVar[Wiring]
    deg_per_unit: ClassVar[float] = PWM_DEG_PER_US
    position_range: ClassVar[Pair] = PWM_RANGE_US  # the positions that the device accepts
    channel_range: ClassVar[tuple[int, int]]  # inclusive
    usage: ClassVar[str] = "PORT"  # the syntax after the driver's name in --servos

    def __init__(self, port: PortT, wiring: Wiring) -> None:
        self._port = port
        self.wiring = wiring  # `start` may narrow the limits to those stored in the device

    @classmethod
    def create_transport(cls, address: str, wiring: Wiring) -> Transport:
        """Return an unopened transport. Raise ValueError if `address` or `wiring` is invalid."""
        if address.lower().startswith("tcp://"):  # serial over TCP, as `headctl sim` serves it
            return SocketTransport(address)
        if not address or "://" in address:
            raise ValueError(
                "the address must be a serial port, such as /dev/ttyACM0 or COM3, or "
                "tcp://HOST:PORT"
            )
        return SerialTransport(address, wiring.baud)

    @classmethod
    def get_class_for_unit(cls, unit: str) -> type["ServoDriver[Any]"]:
        """Return the variant of this driver for `wiring.unit`, or raise ValueError."""
        raise ValueError("wiring.unit is for the `text` driver alone")

    @abstractmethod
    def start(self) -> Pair | None:
        """Initialise the servos without moving them. Return the position they hold, if any."""

    @abstractmethod
    def send_position(self, position: Pair) -> None:
        """Send a (pan, tilt) setpoint in device units."""

    @abstractmethod
    def poll_status(self) -> DeviceStatus:
        """Query the device, a few times a second. Raise ServoError if it does not respond."""


DriverClass = type[ServoDriver[Any]]


def send_request(
    port: BytePort,
    request: bytes,
    parse_reply: Callable[[bytes], ReplyT | None],
    timeouts_s: Iterable[float] = REPLY_TIMEOUTS_S,
    receive_log: bytearray | None = None,
) -> ReplyT | None:
    """Send `request` once per timeout, until `parse_reply` returns a reply. Otherwise return None.

    `parse_reply` gets only the bytes received since the latest attempt. Every byte, including
    stale ones, is appended to `receive_log`.
    """
    if receive_log is None:
        receive_log = bytearray()
    for timeout_s in timeouts_s:
        receive_log += port.read(should_wait=False)
        reply_offset = len(receive_log)
        deadline_s = time.monotonic() + timeout_s
        port.write(request)
        while True:
            receive_log += port.read()
            reply = parse_reply(bytes(receive_log[reply_offset:]))
            if reply is not None:
                return reply
            if time.monotonic() > deadline_s:
                break
    return None
