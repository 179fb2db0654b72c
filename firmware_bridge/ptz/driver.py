"""The PTZ driver interface. A driver runs in the relay, which resends commands and reconnects."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from firmware_bridge.servo.driver import Pair

SpeedSteps = tuple[int, int, int]  # pan, tilt and zoom; positive is right, up and in
STOP_STEPS: SpeedSteps = (0, 0, 0)


class PositionScale(NamedTuple):
    units_per_deg: Pair
    units_per_revolution: float = math.inf  # the period at which the pan position wraps
    model: str | None = None  # set if `units_per_deg` is exact for this model, not a lower bound


class PtzDriver(ABC):
    usage: ClassVar[str]  # the syntax after the driver's name in --servos
    speed_step_counts: ClassVar[SpeedSteps]  # the number of speeds of each axis
    refresh_interval_s: ClassVar[float] = math.inf  # a move must be resent this often
    has_stream: ClassVar[bool] = False
    name: str  # as in --servos, without the password
    # Until the camera reports its scale, this is a lower bound, so that limits are conservative.
    position_scale: PositionScale

    @abstractmethod
    def __init__(self, address: str, baud: int | None = None, profile: str | None = None) -> None:
        """Parse `address` without connecting. Raise ValueError if it is invalid."""

    @abstractmethod
    def open(self) -> str | None:
        """Connect, and return the URL of the camera's video stream, if it has one."""

    @abstractmethod
    def set_velocity(self, pan_tilt_steps: tuple[int, int] | None, zoom_step: int | None) -> None:
        """Send signed speed steps, and block until the camera accepts them or raise ServoError.

        None leaves those axes unchanged.
        """

    @abstractmethod
    def read_position(self, is_interrupted: Callable[[], bool] = bool) -> Pair | None:
        """Return (pan, tilt) in camera units, or None if the camera reports no position.

        The first call also sets `position_scale`. As soon as `is_interrupted()` is true, return
        None; the next call then receives the pending reply.
        """

    @abstractmethod
    def close(self) -> None: ...
