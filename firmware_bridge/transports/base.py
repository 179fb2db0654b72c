"""The interface of a serial port, I²C bus or socket, and the errors that drivers raise."""

from abc import ABC, abstractmethod
from collections.abc import Callable

IN_USE_MESSAGE = "the device is in use: close the other program, or the other headctl"
FIRST_LOGIN_RETRY_DELAY_S = 300.0
LOGIN_BACKOFF_FACTOR = 3.0
MAX_LOGIN_BACKOFF_EXPONENT = 2


class ServoError(OSError):
    """The device is missing or does not respond. The message says what to check."""


class SettingError(ServoError):
    """The device contradicts a setting, so no retry can succeed."""


class LoginError(SettingError):
    """A camera has rejected the credentials. Many lock every user out after a few failures."""


def get_login_retry_delay_s(failure_count: int) -> float:
    """Return the backoff after `failure_count` consecutive failures: 5, 15, then 45 minutes."""
    exponent = min(failure_count - 1, MAX_LOGIN_BACKOFF_EXPONENT)
    return FIRST_LOGIN_RETRY_DELAY_S * LOGIN_BACKOFF_FACTOR**exponent


class Transport(ABC):
    """A connection to one device. It can be reopened after `close`."""

    name: str  # the device's address, in canonical form
    # Called when a blocking read returns no data, at which point the caller may write.
    on_read_timeout: Callable[[], None] | None = None

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def drain_output(self) -> None:
        """Block until all written bytes have been transmitted."""
