"""Fake joints, and an in-memory serial port with a simulated clock, for emulated boards."""

import random

from firmware_bridge.servo.drivers import DRIVERS

I2C_DRIVER_NAMES = ["pca9685", "pimoroni"]
SERIAL_DRIVER_NAMES = [name for name in DRIVERS if name not in I2C_DRIVER_NAMES]
BIDIRECTIONAL_DRIVER_NAMES = [name for name in SERIAL_DRIVER_NAMES if name != "text"]
READ_DURATION_S = 0.002
MAX_CHUNK_BYTES = 9


def get_tolerance_deg(driver_name):
    """Return the position tolerance, which is wider for Firmata's coarse steps."""
    return 0.5 if driver_name == "firmata" else 0.1


class FakeJoints:
    """Joints that move instantly, and record each move as (channel, angle_deg)."""

    def __init__(self, pan_deg=0.0, tilt_deg=0.0):
        self.angles_deg = [pan_deg, tilt_deg]
        self.moves = []

    def move_channel(self, channel, angle_deg):
        self.angles_deg[channel] = angle_deg
        self.moves.append((channel, angle_deg))

    def get_channel_angle_deg(self, channel):
        return self.angles_deg[channel]


class FakeSerialPort:
    """Delivers replies in random chunks. It may echo requests, and corrupt or truncate replies.

    The class can also replace the `time` module: each blocking read advances `monotonic`.
    """

    now_s = 0.0

    def __init__(
        self, board, seed=0, has_echo=False, corruption_probability=0.0, drop_probability=0.0
    ):
        self.board = board
        self.has_echo = has_echo
        self.corruption_probability = corruption_probability
        self.drop_probability = drop_probability
        self._rng = random.Random(seed)
        self._receive_buffer = b""

    @classmethod
    def monotonic(cls):
        return cls.now_s

    def write(self, data):
        reply = bytearray(self.board.handle_bytes(data))
        if reply and self._rng.random() < self.corruption_probability:
            reply[self._rng.randrange(len(reply))] ^= self._rng.randrange(1, 256)
        if self._rng.random() < self.drop_probability:
            reply = reply[: self._rng.randrange(len(reply) + 1) // 2]
        if self.has_echo:
            self._receive_buffer += data
        self._receive_buffer += reply

    def read(self, should_wait=True):
        self._receive_buffer += self.board.handle_bytes(b"")
        if should_wait:
            FakeSerialPort.now_s += READ_DURATION_S
            byte_count = self._rng.randint(1, MAX_CHUNK_BYTES)
        else:
            byte_count = len(self._receive_buffer)
        data = self._receive_buffer[:byte_count]
        self._receive_buffer = self._receive_buffer[byte_count:]
        return data
