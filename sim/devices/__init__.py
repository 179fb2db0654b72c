"""Byte-level emulators of servo boards. They share no code with the drivers that they test."""

from collections.abc import Callable

from sim.devices.arduino import Arduino
from sim.devices.board import Board, ServoChannels
from sim.devices.buses import DynamixelBus, FeetechBus
from sim.devices.firmata import Firmata
from sim.devices.maestro import Maestro
from sim.devices.registers import Pca9685, PimoroniHat
from sim.devices.text import TextBoard

BOARDS: dict[str, Callable[[ServoChannels], Board]] = {
    "arduino": Arduino,
    "firmata": Firmata,
    "maestro": Maestro,
    "feetech": FeetechBus,
    "dynamixel": DynamixelBus,
    "pca9685": Pca9685,
    "pimoroni": PimoroniHat,
    "text": TextBoard,
}
