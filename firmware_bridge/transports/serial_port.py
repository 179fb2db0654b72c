"""A serial port whose writes are paced to its baud rate, so that no output queue builds up."""

import errno
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import serial

from firmware_bridge.transports.base import IN_USE_MESSAGE, ServoError, Transport

if sys.platform == "win32":
    PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import termios

    PORT_ERRORS = (OSError, termios.error)

SERIAL_BY_ID_DIRECTORY = Path("/dev/serial/by-id")
READ_TIMEOUT_S = 0.005
WRITE_TIMEOUT_S = 0.3
DRAIN_POLL_INTERVAL_S = 0.001
BITS_PER_BYTE = 10  # with the start and stop bits
ERRNO_MESSAGES = {
    errno.ENOENT: "there is no such port: check the cable, or list ports with `headctl devices`",
    errno.EACCES: "permission denied: on Linux, join the `dialout` group and log in again",
    errno.EAGAIN: IN_USE_MESSAGE,
    errno.EBUSY: IN_USE_MESSAGE,
}
# On Windows, pyserial quotes the cause in its message and sets no errno. Ports are exclusive there.
WINDOWS_ERRNOS = {"FileNotFoundError": errno.ENOENT, "PermissionError": errno.EBUSY}


def describe_open_error(error: Exception) -> str:
    """Return the cause of a failure to open a port, with a remedy if its errno is known."""
    quoted_errnos = (number for name, number in WINDOWS_ERRNOS.items() if name in str(error))
    error_number = getattr(error, "errno", None) or next(quoted_errnos, 0)
    return ERRNO_MESSAGES.get(error_number, str(error))


def find_persistent_path(path: str, by_id_directory: Path) -> str:
    """Return the symlink to `path` in `by_id_directory`, which stays valid after a replug.

    Return `path` itself if it is already a symlink, or if no symlink points to it.
    """
    if os.path.islink(path):
        return path
    for symlink in sorted(by_id_directory.glob("*")):
        if symlink.resolve() == Path(path).resolve():
            return str(symlink)
    return path


class SerialTransport(Transport):
    def __init__(self, path: str, baud: int) -> None:
        self.name = path
        self._path = path
        self._serial = serial.Serial(
            None, baud, timeout=READ_TIMEOUT_S, write_timeout=WRITE_TIMEOUT_S, exclusive=True
        )
        self._transmit_end_s = 0.0  # when the last written byte will have been transmitted

    @property
    def is_open(self) -> bool:
        return self._serial.is_open

    def open(self) -> None:
        self._path = find_persistent_path(self._path, SERIAL_BY_ID_DIRECTORY)
        self._serial.port = self._path
        try:
            self._serial.open()
        except (*PORT_ERRORS, ValueError) as error:
            raise ServoError(f"cannot open the port: {describe_open_error(error)}") from error
        # FTDI adapters buffer replies for 16 ms. Only Linux has this call, and not for every port.
        with suppress(*PORT_ERRORS, ValueError, AttributeError, NotImplementedError):
            self._serial.set_low_latency_mode(True)

    def drain_output(self) -> None:
        self._sleep_until_transmit_end()
        while self._serial.out_waiting:
            if time.perf_counter() > self._transmit_end_s + WRITE_TIMEOUT_S:
                raise ServoError(
                    f"the port is blocked: its output did not drain within {WRITE_TIMEOUT_S:g} s"
                )
            time.sleep(DRAIN_POLL_INTERVAL_S)

    def write(self, data: bytes) -> None:
        self._serial.write(data)
        duration_s = len(data) * BITS_PER_BYTE / self._serial.baudrate
        self._transmit_end_s = max(self._transmit_end_s, time.perf_counter()) + duration_s

    def read(self, should_wait: bool = True) -> bytes:
        """Return the received bytes. With `should_wait`, wait up to READ_TIMEOUT_S for one."""
        if should_wait:
            self._sleep_until_transmit_end()
        min_byte_count = 1 if should_wait else 0
        data = self._serial.read(max(self._serial.in_waiting, min_byte_count))
        if should_wait and not data and self.on_read_timeout:
            self.on_read_timeout()
        return data

    def close(self) -> None:
        with suppress(*PORT_ERRORS):
            # Discard queued output: closing would block on it, and send stale setpoints.
            if self._serial.is_open and self._serial.out_waiting:
                self._serial.reset_output_buffer()
        with suppress(*PORT_ERRORS):
            self._serial.close()

    def _sleep_until_transmit_end(self) -> None:
        remaining_s = self._transmit_end_s - time.perf_counter()
        if remaining_s > 0:
            time.sleep(remaining_s)
