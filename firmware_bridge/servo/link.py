"""Run a servo driver on a thread: send only the latest setpoint, and reconnect after an error."""

import math
import threading
import time

from firmware_bridge.servo.driver import DriverClass, Pair, ServoError, Wiring
from firmware_bridge.transports.serial_port import PORT_ERRORS
from firmware_bridge.wake_signal import WakeSignal

STATUS_POLL_INTERVAL_S = 0.2
RECONNECT_INTERVAL_S = 0.2
CLOSE_TIMEOUT_S = 0.5
# The ramp back to the setpoint after a restart.
RESUME_SPEED_DEG_S = 90.0
RESUME_STEP_INTERVAL_S = 0.02
RESTART_WARNING_DURATION_S = 30.0
RESTART_MESSAGE = "the servos restarted: check servo power, and do not take it from USB"


def validate_wiring(driver_class: DriverClass, wiring: Wiring) -> None:
    """Raise a ValueError that names the setting if `wiring` is invalid for `driver_class`."""
    min_channel, max_channel = driver_class.channel_range
    valid_channels = {
        channel for channel in wiring.channels if min_channel <= channel <= max_channel
    }
    if len(wiring.channels) not in (1, 2) or len(valid_channels) != len(wiring.channels):
        raise ValueError(
            f"channels must be one or two different numbers from {min_channel} to {max_channel}"
        )
    if wiring.template is not None and driver_class.default_wiring.template is None:
        raise ValueError("wiring.template is for the `text` driver alone")
    min_position, max_position = driver_class.position_range
    for centre, (low, high) in zip(wiring.centre, wiring.limits, strict=True):
        if not min_position <= low < high <= max_position:
            raise ValueError(
                f"limits must be [low, high], within {min_position:g} to {max_position:g}"
            )
        if not low <= centre <= high:
            raise ValueError(f"centre {centre:g} lies outside the limits, {low:g} to {high:g}")


def compute_limits_deg(driver_class: DriverClass, wiring: Wiring) -> tuple[Pair, Pair]:
    """Return each joint's (low, high) about its centre, or (0, 0) for a missing joint."""
    deg_per_unit = driver_class.deg_per_unit
    pan_limits_deg, tilt_limits_deg = (
        ((low - centre) * deg_per_unit, (high - centre) * deg_per_unit)
        for centre, (low, high) in zip(wiring.centre, wiring.limits, strict=True)
    )
    if len(wiring.channels) > 1:
        return pan_limits_deg, tilt_limits_deg
    return pan_limits_deg, (0.0, 0.0)


class ServoLink:
    """A connection to one or two servos. Setpoints are in nominal degrees about the centre."""

    def __init__(self, kind: DriverClass, path: str, wiring: Wiring | None = None) -> None:
        """Create a driver of class `kind` for the address `path`, without connecting."""
        wiring = wiring or kind.default_wiring
        validate_wiring(kind, wiring)
        self.fault: str | None = None  # set while setpoints cannot be delivered
        self.warning: str | None = None
        self._transport = kind.create_transport(path, wiring)
        self._driver = kind(self._transport, wiring)
        self._setpoint_deg: Pair | None = None
        # After a driver start, this is the position that the servos hold, or None with no torque.
        self._sent_setpoint_deg: Pair | None = None
        self._sent_position = wiring.centre  # the last setpoint after clamping, in device units
        self._is_holding = False
        self._last_restart_s = -math.inf
        self._wake_signal = WakeSignal()
        self._close_event = threading.Event()
        self._thread = threading.Thread(
            target=self._run_connection_loop, name="headctl-servos", daemon=True
        )

    @property
    def limits_deg(self) -> tuple[Pair, Pair]:
        return compute_limits_deg(type(self._driver), self._driver.wiring)

    def start(self) -> Pair | None:
        """Connect, or raise ServoError. Return the angles that the servos hold, if any."""
        try:
            self._transport.open()
            self._start_driver()
        except PORT_ERRORS as error:
            self._transport.close()
            raise ServoError(self._describe_error(error)) from error
        self._thread.start()
        return self._sent_setpoint_deg

    def move(self, goal_deg: Pair) -> None:
        """Replace the setpoint with `goal_deg`, without blocking."""
        if not all(map(math.isfinite, goal_deg)):
            raise ValueError(f"goal_deg must be finite, not {goal_deg}")
        self._setpoint_deg = (goal_deg[0], goal_deg[1])
        self._is_holding = False
        self._wake_signal.set()

    def hold(self) -> Pair | None:
        """Return the setpoint. Until the next `move`, do not restore it after a servo restart."""
        self._is_holding = True
        return self._setpoint_deg or self._sent_setpoint_deg

    def close(self) -> None:
        """Disconnect. The torque stays enabled, since the camera would otherwise drop."""
        self._close_event.set()
        self._wake_signal.set()
        if self._thread.is_alive():
            self._thread.join(CLOSE_TIMEOUT_S)

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, ServoError):
            cause = str(error)
        elif isinstance(error, PORT_ERRORS):
            cause = f"the port was lost ({error})"
        else:
            cause = repr(error)
        return f"servos on {self._transport.name}: {cause}"

    def _start_driver(self) -> None:
        held_position = self._driver.start()
        centre = self._driver.wiring.centre
        if held_position is None:
            self._sent_position = centre
            self._sent_setpoint_deg = None
            return
        self._sent_position = held_position
        self._sent_setpoint_deg = (
            (held_position[0] - centre[0]) * self._driver.deg_per_unit,
            (held_position[1] - centre[1]) * self._driver.deg_per_unit,
        )

    def _run_connection_loop(self) -> None:
        while not self._close_event.is_set():
            try:
                if not self._transport.is_open:
                    self._transport.open()
                    self._restart_driver()
                self._run_command_loop()
            except Exception as error:
                self.fault = self._describe_error(error)
                self._transport.close()
                self._close_event.wait(RECONNECT_INTERVAL_S)
        self._transport.close()

    def _run_command_loop(self) -> None:
        next_poll_s = 0.0
        while not self._close_event.is_set():
            self._wake_signal.wait(STATUS_POLL_INTERVAL_S / 2)
            # The previous write has normally ended by now, so this seldom sleeps.
            self._transport.drain_output()
            self._send_latest_setpoint()
            # A poll that directly follows a setpoint has a whole frame period in which to finish.
            if time.monotonic() >= next_poll_s:
                self._poll_status()
                next_poll_s = time.monotonic() + STATUS_POLL_INTERVAL_S

    def _get_unsent_setpoint_deg(self) -> Pair | None:
        """Return the setpoint unless it was sent. Identity is compared, so each `move` counts."""
        setpoint_deg = self._setpoint_deg
        return None if setpoint_deg is self._sent_setpoint_deg else setpoint_deg

    def _send_latest_setpoint(self) -> None:
        if setpoint_deg := self._get_unsent_setpoint_deg():
            self._send_setpoint(setpoint_deg)

    def _poll_status(self) -> None:
        """Poll the driver, and keep sending setpoints while its reply is pending."""
        self._transport.on_read_timeout = self._send_latest_setpoint
        try:
            status = self._driver.poll_status()
        finally:
            self._transport.on_read_timeout = None
        if status.has_restarted:
            self._last_restart_s = time.monotonic()
            self.fault = self._describe_error(ServoError(RESTART_MESSAGE))
            self._restart_driver()
        is_restart_recent = time.monotonic() - self._last_restart_s < RESTART_WARNING_DURATION_S
        self.warning = status.warning or (RESTART_MESSAGE if is_restart_recent else None)

    def _restart_driver(self) -> None:
        """Start the driver and ramp to the setpoint, since unpowered servos may have sagged."""
        self._start_driver()
        while setpoint_deg := self._get_unsent_setpoint_deg():
            if self._is_holding or self._close_event.is_set():
                self._setpoint_deg = None
            else:
                self._send_ramp_step(setpoint_deg)
        self.fault = None

    def _send_ramp_step(self, setpoint_deg: Pair) -> None:
        """Advance toward `setpoint_deg` by one interval at RESUME_SPEED_DEG_S."""
        pan_deg, tilt_deg = self._sent_setpoint_deg or setpoint_deg
        distance_deg = math.dist((pan_deg, tilt_deg), setpoint_deg)
        fraction = RESUME_SPEED_DEG_S * RESUME_STEP_INTERVAL_S / (distance_deg + 1e-9)
        if fraction >= 1:
            self._send_setpoint(setpoint_deg)
            return
        pan_deg += fraction * (setpoint_deg[0] - pan_deg)
        tilt_deg += fraction * (setpoint_deg[1] - tilt_deg)
        self._send_setpoint((pan_deg, tilt_deg))
        time.sleep(RESUME_STEP_INTERVAL_S)

    def _send_setpoint(self, setpoint_deg: Pair) -> None:
        """Convert `setpoint_deg` to device units, clamp it and send it.

        The limits are widened to include the previous position, so a servo that starts outside
        them can move in gradually, but never farther out.
        """
        wiring = self._driver.wiring
        self._sent_setpoint_deg = setpoint_deg
        positions = []
        for angle_deg, centre, (low, high), previous_position in zip(
            setpoint_deg, wiring.centre, wiring.limits, self._sent_position, strict=True
        ):
            position = centre + angle_deg / self._driver.deg_per_unit
            min_position = min(low, previous_position)
            max_position = max(high, previous_position)
            positions.append(min(max(position, min_position), max_position))
        self._sent_position = (positions[0], positions[1])
        self._driver.send_position(self._sent_position)
