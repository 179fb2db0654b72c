"""Register access to one chip on a Linux I²C bus."""

import errno
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from firmware_bridge.transports.base import IN_USE_MESSAGE, ServoError, Transport

if TYPE_CHECKING:
    from smbus2 import SMBus

ResultT = TypeVar("ResultT")
RETRY_INTERVAL_S = 0.01
LOCK_BYTES_PER_ADDRESS = 16  # each channel of a chip locks one byte of the bus's device file
ENABLE_I2C_HINT = "on a Raspberry Pi, enable I²C with `sudo raspi-config nonint do_i2c 0`"
ERRNO_MESSAGES = {
    errno.ENOENT: f"there is no such bus: {ENABLE_I2C_HINT}",
    errno.EACCES: "permission denied: join the `i2c` group and log in again",
    errno.ENOTTY: "the path is not an I²C bus",
    errno.EAGAIN: IN_USE_MESSAGE,
}


def normalise_bus_name(bus_name: str) -> str:
    """Return "1" for "1", "i2c-1" or "/dev/i2c-1", and any other absolute path unchanged."""
    bus_name = bus_name.strip()
    if match := re.fullmatch(r"(?:(?:/dev/)?i2c-)?([0-9]{1,3})", bus_name):
        return str(int(match[1]))
    if not bus_name.startswith("/"):
        raise ValueError("the bus must be a number, which is 1 on a Raspberry Pi, or a path")
    return bus_name


class I2cTransport(Transport):
    def __init__(
        self, name: str, address: int, channels: Iterable[int] = (), max_attempts: int = 1
    ) -> None:
        """Describe the chip at `address`. `name` is BUS or BUS:ADDRESS.

        `open` locks `channels` against other headctl processes. Each transfer is tried up to
        `max_attempts` times.
        """
        self.name = name
        self._address = address
        self._channels = channels
        self._max_attempts = max_attempts
        self._bus: SMBus | None = None

    @property
    def is_open(self) -> bool:
        return self._bus is not None

    def open(self) -> None:
        bus_name = self.name.partition(":")[0]
        try:
            import fcntl

            from smbus2 import SMBus
        except ImportError:
            raise ServoError("I²C boards work on Linux only") from None
        self._bus = SMBus()
        try:
            self._bus.open(int(bus_name) if bus_name.isdecimal() else bus_name)
            for channel in self._channels:
                lock_offset = LOCK_BYTES_PER_ADDRESS * self._address + channel
                fcntl.lockf(self._bus.fd or 0, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, lock_offset)
        except OSError as error:
            self.close()
            cause = ERRNO_MESSAGES.get(error.errno or 0, error.strerror)
            raise ServoError(f"cannot open the I²C bus: {cause}") from error

    def close(self) -> None:
        with suppress(OSError):
            if self._bus:
                self._bus.close()
        self._bus = None

    def read(self, register: int, byte_count: int = 1) -> bytes:
        values = self._run_transfer(
            lambda bus: bus.read_i2c_block_data(self._address, register, byte_count)
        )
        return bytes(values)

    def write(self, register: int, data: bytes) -> None:
        self._run_transfer(
            lambda bus: bus.write_i2c_block_data(self._address, register, list(data))
        )

    def _run_transfer(self, transfer: Callable[["SMBus"], ResultT]) -> ResultT:
        """Call `transfer` with retries, and raise ServoError if the last attempt fails."""
        assert self._bus
        for _ in range(self._max_attempts - 1):
            with suppress(OSError):
                return transfer(self._bus)
            time.sleep(RETRY_INTERVAL_S)
        try:
            return transfer(self._bus)
        except OSError as error:
            if error.errno == errno.EBUSY:
                hint = "a kernel driver has claimed the address"
            else:
                hint = "check the board's power, its SDA and SCL wires, and its address"
            raise ServoError(
                f"no response at I²C address {self._address:#x} ({error.strerror}): {hint}"
            ) from error
