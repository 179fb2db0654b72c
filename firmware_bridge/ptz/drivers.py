"""The registry of PTZ drivers, by their name in --servos."""

from firmware_bridge.ptz.driver import PtzDriver
from firmware_bridge.ptz.onvif import OnvifDriver
from firmware_bridge.ptz.visca import ViscaDriver

PTZ_DRIVERS: dict[str, type[PtzDriver]] = {"visca": ViscaDriver, "onvif": OnvifDriver}
