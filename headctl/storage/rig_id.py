"""The names and aliases that identify a rig. They are hashed, and never displayed."""

import os
import re
import socket
from ipaddress import ip_address
from itertools import product
from urllib.parse import urlsplit

from firmware_bridge.ptz.visca import DEFAULT_PORTS as VISCA_PORTS
from firmware_bridge.transports.serial_port import SERIAL_BY_ID_DIRECTORY, find_persistent_path
from headctl.config.schema import ONVIF, SIM, Config
from headctl.config.urls import is_stream_url
from headctl.vision.cameras.webcam import CAMERA_BY_ID_DIRECTORY

MAX_PORT_COUNT = 64  # a renumbered port is searched for among the numbers below this
I2C_DRIVERS = ("pca9685", "pimoroni")  # several heads may share one of these boards
STANDARD_PORTS = {*VISCA_PORTS.values(), 80}  # on one host, these all reach the same camera


def get_rig_names(config: Config) -> list[str]:
    """Return the names of this camera and servo combination, the most persistent first.

    File names are hashes of these strings, so their format must not change.
    """
    servo_names = [SIM]
    if config.servos != SIM:
        driver_name, _, port = config.servos_name.partition(":")
        servo_names = [f"{driver_name}:{name}" for name in _get_port_names(port)]
    variant = _get_rig_variant(config)
    name_pairs = product(_get_camera_names(config.camera), servo_names)
    return [f"{camera_name} {servo_name} {variant}" for camera_name, servo_name in name_pairs]


def _get_rig_variant(config: Config) -> object:
    """Return the settings that distinguish rigs with the same camera and servo address."""
    if config.servos == SIM:
        if config.sim.head == "ptz":
            return config.sim.head, config.sim.seed, config.sim.speeds
        return config.sim.head, config.sim.seed
    if config.ptz_driver_class:
        return config.wiring.units_per_deg
    return config.resolved_wiring.channels


def get_servo_names(config: Config) -> list[str]:
    """Return the names of the servo board, independent of the camera and the channels."""
    driver_name, _, port = config.servos_name.partition(":")
    if not port:
        return get_rig_names(config)
    return [f"{driver_name}:{name}" for name in _get_port_aliases(port)]


def get_channel_names(config: Config) -> list[str]:
    """Return a name for each channel of a board that heads may share; otherwise, none."""
    if config.servos.partition(":")[0] not in I2C_DRIVERS:
        return []
    return [
        f"{config.servos_name} channel {channel}" for channel in config.resolved_wiring.channels
    ]


def get_lock_keys(config: Config) -> list[str]:
    """Return keys such that two configs share one if they drive the same motors."""
    if config.servos == SIM:  # each process has its own simulator, but the files are shared
        return [f"{config.state_dir.resolve()} {get_rig_names(config)[0]}"]
    return get_channel_names(config) or [config.servos_name, *get_device_keys(config.servos_name)]


def get_device_keys(servos_name: str) -> set[str]:
    """Resolve the serial port or network address in `servos_name` to its current device keys."""
    endpoint = parse_endpoint(servos_name)
    if endpoint is None:
        port = servos_name.partition(":")[2]
        return {os.path.realpath(port) if os.path.islink(port) else port}
    host, port_number = endpoint
    port = "standard" if port_number in STANDARD_PORTS else str(port_number)
    return {f"{address} {port}" for address in resolve_host(host)}


def parse_endpoint(servos_name: str) -> tuple[str, int | None] | None:
    """Return the host and port of a network device; None for any other."""
    if "://" not in servos_name:
        return None
    parts = urlsplit(f"//{servos_name.partition('://')[2]}")
    return parts.hostname or "", parts.port


def resolve_host(host: str) -> set[str]:
    """Return `host`, and the addresses and other names that it is known to have."""
    try:
        addresses = {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except OSError:
        return {host}
    is_localhost = any(str(ip_address(address)) in ("127.0.0.1", "::1") for address in addresses)
    if is_localhost:
        return {host, *addresses, "localhost"}
    return {host, *addresses}


def _get_camera_names(camera: str) -> list[str]:
    if is_stream_url(camera):  # strip the credentials: a new password must not make a new rig
        url = re.sub(r"(?<=://).*@", "", camera, flags=re.DOTALL)
        return [re.sub(r"(?i)((?:pass|pwd|pw|token|key|auth|secret)\w*=)[^&;]*", r"\1***", url)]
    if camera in (SIM, ONVIF):
        return [camera]
    device_path = os.path.realpath(f"/dev/video{camera}" if camera.isdecimal() else camera)
    persistent_path = find_persistent_path(device_path, CAMERA_BY_ID_DIRECTORY)
    preferred_name = camera if persistent_path == device_path else persistent_path
    return [preferred_name, camera, device_path, device_path.removeprefix("/dev/video")]


def _get_port_aliases(port: str) -> list[str]:
    """Return the most persistent name of `port`, then `port` itself, then its device path."""
    device_path = os.path.realpath(port) if os.path.islink(port) else port
    persistent_path = find_persistent_path(device_path, SERIAL_BY_ID_DIRECTORY)
    preferred_name = port if persistent_path == device_path else persistent_path
    return [preferred_name, port, device_path]


def _get_port_names(port: str) -> list[str]:
    """Return the aliases of `port`, and the names that it may have had before a reconnection.

    With the same camera, a port name that differs only in its number counts as the same board,
    unless another device has that name now.
    """
    aliases = _get_port_aliases(port)
    if "//" in port:  # a different network port is a different device
        return aliases
    device_path = aliases[-1]
    prefixes = {name.rstrip("0123456789") for name in (port, device_path) if name[-1].isdecimal()}
    candidates = [f"{prefix}{number}" for prefix in prefixes for number in range(MAX_PORT_COUNT)]
    return aliases + [
        name
        for name in candidates
        if not os.path.exists(name) or os.path.realpath(name) == device_path
    ]
