"""Discover the cameras and servo boards on this machine, without moving or configuring them."""

import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from firmware_bridge.servo import pca9685, pimoroni
from firmware_bridge.transports.i2c import ENABLE_I2C_HINT, I2cTransport, normalise_bus_name
from firmware_bridge.transports.serial_port import SERIAL_BY_ID_DIRECTORY, find_persistent_path
from headctl.vision.cameras.rpicam import list_cameras
from headctl.vision.cameras.webcam import CAMERA_BY_ID_DIRECTORY, can_open_webcam, get_open_advice

DEVICE_DIRECTORY = Path("/dev")
VIDEO_SYSFS_DIRECTORY = Path("/sys/class/video4linux")
I2C_SYSFS_DIRECTORY = Path("/sys/class/i2c-dev")
MAX_WEBCAM_COUNT = 6
SCANNED_PCA9685_ADDRESS_COUNT = 16
# A Raspberry Pi's built-in video nodes provide no frames that OpenCV can use.
EXCLUDED_VIDEO_NODE_PREFIXES = ("bcm2835", "unicam", "rp1-cfe", "pispbe", "rpivid", "rpi-hevc")
# These buses connect displays, memory modules and other system devices, which must not be probed.
EXCLUDED_I2C_BUS_KEYWORDS = ("smbus", "ddc", "hdmi", "gmbus", "aux", "nvidia", "amdgpu", "mux")
# A Pi names its HDMI buses after their register addresses: first the Pi 4's, then the Pi 5's.
PI_HDMI_BUSES = ("fef0", "107d5082")
# Keyed by (vendor id, product id), where None matches any product. A generic USB serial adapter
# does not identify the board, so it has several candidates, the likeliest first.
DRIVERS_BY_USB_ID: dict[tuple[int, int | None], tuple[str, ...]] = {
    (0x1FFB, None): ("maestro",),
    (0x2341, None): ("arduino", "text", "firmata"),
    (0x2A03, None): ("arduino", "text", "firmata"),
    (0x1A86, 0x7523): ("arduino", "text", "firmata", "feetech"),
    (0x1A86, 0x55D3): ("feetech",),
    (0x0403, 0x6014): ("dynamixel",),
    (0x0403, 0x6001): ("arduino", "firmata", "dynamixel"),
    (0x10C4, 0xEA60): ("text",),  # the adapter on most ESP32 boards
    (0x303A, None): ("text",),
    (0x2E8A, None): ("text",),
}


class Device(NamedTuple):
    name: str | None  # a value for --camera or --servos; None if `detail` is only a message
    detail: str


def get_candidate_drivers(vendor_id: int | None, product_id: int | None) -> tuple[str, ...]:
    vendor_drivers = DRIVERS_BY_USB_ID.get((vendor_id or 0, None), ())
    return DRIVERS_BY_USB_ID.get((vendor_id or 0, product_id), vendor_drivers)


def discover_cameras() -> list[Device]:
    if sys.platform != "linux":  # other systems identify a camera only by its index
        indices = [index for index in range(MAX_WEBCAM_COUNT) if can_open_webcam(index)]
        if not indices:
            return [Device(None, f"cannot open any webcam: {get_open_advice()}")]
        return [Device(str(index), "") for index in indices]
    cameras = [Device(f"rpicam:{csi.index}", f"CSI, {csi.sensor}") for csi in list_cameras()]
    for node in sorted(VIDEO_SYSFS_DIRECTORY.glob("video*")):
        name = (node / "name").read_text().strip()
        # Only a device's first node provides frames.
        is_first_node = (node / "index").read_text().strip() == "0"
        if is_first_node and not name.startswith(EXCLUDED_VIDEO_NODE_PREFIXES):
            path = find_persistent_path(f"/dev/{node.name}", CAMERA_BY_ID_DIRECTORY)
            cameras.append(Device(path, name))
    return cameras


def discover_serial_boards() -> list[Device]:
    from serial.tools.list_ports import comports  # this import fails under Wine 8

    boards = []
    for port in sorted(comports()):
        path = find_persistent_path(port.device, SERIAL_BY_ID_DIRECTORY)
        driver_names = get_candidate_drivers(port.vid, port.pid)
        if not driver_names:
            boards.append(Device(None, f"{path}  {port.description}; driver unknown"))
            continue
        detail = port.description
        if len(driver_names) > 1:
            detail += f"; or the driver {' or '.join(driver_names[1:])}"
        boards.append(Device(f"{driver_names[0]}:{path}", detail))
    return boards


def discover_i2c_boards() -> list[Device]:
    if sys.platform != "linux":
        return [Device(None, "I²C boards work on Linux only")]
    bus_paths = [
        path for path in sorted(DEVICE_DIRECTORY.glob("i2c-*")) if _is_gpio_header_bus(path.name)
    ]
    if not bus_paths:
        return [Device(None, f"there is no I²C bus: {ENABLE_I2C_HINT}")]
    return [board for path in bus_paths for board in _scan_i2c_bus(normalise_bus_name(str(path)))]


def _is_gpio_header_bus(node_name: str) -> bool:
    name_path = I2C_SYSFS_DIRECTORY / node_name / "name"
    adapter_name = name_path.read_text().lower() if name_path.exists() else ""
    excluded_keywords = (*EXCLUDED_I2C_BUS_KEYWORDS, *PI_HDMI_BUSES)
    return not any(keyword in adapter_name for keyword in excluded_keywords)


def _scan_i2c_bus(bus_name: str) -> list[Device]:
    boards = []
    pca9685_addresses = pca9685.I2C_ADDRESS_RANGE[:SCANNED_PCA9685_ADDRESS_COUNT]
    for address in (pimoroni.I2C_ADDRESS, *pca9685_addresses):
        with closing(I2cTransport(bus_name, address)) as transport:
            try:
                transport.open()
            except OSError as error:
                return [Device(None, f"bus {bus_name}: {error}")]
            with suppress(OSError):  # no device acknowledges this address
                if address == pimoroni.I2C_ADDRESS and transport.read(pimoroni.CONFIG_REGISTER):
                    boards.append(Device(f"pimoroni:{bus_name}", "likely a Pan-Tilt HAT"))
                elif pca9685.is_pca9685(transport):
                    boards.append(Device(f"pca9685:{bus_name}:{address:#x}", "a PCA9685"))
    return boards


def get_first_device_name(devices: list[Device]) -> str | None:
    return next((device.name for device in devices if device.name), None)
