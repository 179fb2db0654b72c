"""The registry of servo drivers, by their name in --servos."""

from firmware_bridge.servo.arduino import ArduinoDriver
from firmware_bridge.servo.driver import DriverClass
from firmware_bridge.servo.dynamixel import DynamixelDriver
from firmware_bridge.servo.feetech import FeetechDriver
from firmware_bridge.servo.firmata import FirmataDriver
from firmware_bridge.servo.maestro import MaestroDriver
from firmware_bridge.servo.pca9685 import Pca9685Driver
from firmware_bridge.servo.pimoroni import PimoroniDriver
from firmware_bridge.servo.text import TextDriver

DRIVERS: dict[str, DriverClass] = {
    "arduino": ArduinoDriver,
    "firmata": FirmataDriver,
    "maestro": MaestroDriver,
    "feetech": FeetechDriver,
    "dynamixel": DynamixelDriver,
    "pca9685": Pca9685Driver,
    "pimoroni": PimoroniDriver,
    "text": TextDriver,
}
