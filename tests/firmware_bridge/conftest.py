import pytest

from sim import i2c


@pytest.fixture(autouse=True)
def emulated_i2c_ioctl(monkeypatch):
    """Make smbus2 treat a pseudo-terminal as an I²C bus."""
    monkeypatch.setattr("smbus2.smbus2.ioctl", i2c.ioctl)
