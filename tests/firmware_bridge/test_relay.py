"""The timing of the relay's watchdog, on an injected clock."""

import io
import sys

import pytest

from firmware_bridge.ptz.relay import Relay

TICK_S = 0.01


class FakeClockDriver:
    """Records each command. Time advances by `TICK_S` whenever the relay reads the clock."""

    refresh_interval_s = 10.0
    position_scale = None

    def __init__(self, on_tick):
        self.now_s = 0.0
        self.commands = []
        self._on_tick = on_tick

    def read_clock(self):
        self.now_s += TICK_S
        self._on_tick()
        return self.now_s

    def set_velocity(self, pan_tilt_steps, zoom_step):
        self.commands.append((self.now_s, pan_tilt_steps))

    def open(self):
        return None

    def read_position(self, is_interrupted=None):
        return None

    def close(self):
        pass


@pytest.mark.parametrize(("end_s", "max_stop_s"), [(0.2, 0.3), (1.5, 0.5)], ids=["killed", "hung"])
def test_relay_stops_camera_after_end_of_input_or_command_timeout(monkeypatch, end_s, max_stop_s):
    """Send one command at 0 s, and close the input at `end_s`."""
    pending_actions = []

    def close_input_when_due():
        if driver.now_s > end_s and pending_actions:
            pending_actions.pop()()

    driver = FakeClockDriver(close_input_when_due)
    relay = Relay(driver, driver.read_clock)
    pending_actions.append(relay.request_shutdown)
    monkeypatch.setattr(sys, "stdin", io.StringIO("24 9 0 0\n"))
    # Defer the shutdown that `read_commands` requests at the end of input, until `end_s`.
    monkeypatch.setattr(relay, "request_shutdown", lambda: None)
    relay.read_commands()
    relay.run()

    start_s = next(time_s for time_s, steps in driver.commands if steps == (24, 9))
    stop_s = next(
        time_s for time_s, steps in driver.commands if time_s > start_s and steps == (0, 0)
    )
    assert start_s < stop_s < max_stop_s
    assert driver.commands[-1][1] == (0, 0)
