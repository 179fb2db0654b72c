"""One line of text for each setpoint, over a serial port or UDP. The board need not reply."""

import re
import time
from typing import ClassVar

from firmware_bridge.servo.driver import (
    PWM_CENTRE_US,
    PWM_LIMITS_US,
    BytePort,
    DeviceStatus,
    DriverClass,
    Pair,
    ServoDriver,
    Wiring,
    compute_default_limits,
)
from firmware_bridge.transports.base import Transport
from firmware_bridge.transports.sockets import SocketTransport

JOINT_NAMES = ("pan", "tilt")
FIELD_PATTERN = re.compile(
    r"\{(?P<joint>pan|tilt)(?::(?P<width>0?[1-9])?(?:d|\.(?P<precision>[0-3])f)?)?\}",
    re.IGNORECASE,
)
ANY_FIELD_PATTERN = re.compile(r"\{\w*(:[^{}]*)?\}")
# Opening the port resets many boards, and their bootloader must receive no bytes.
BOOT_TIMEOUT_S = 2.0
READY_BANNER = b"headctl ready"  # headctl_text.ino prints this at each boot
DEFAULT_TEMPLATE = "{pan},{tilt}\n"


def _parse_template(wiring: Wiring) -> str:
    """Return `wiring.template` with a line ending, or raise ValueError if it is invalid."""
    if wiring.template is None or wiring.template == DEFAULT_TEMPLATE:
        return DEFAULT_TEMPLATE if len(wiring.channels) > 1 else "{pan}\n"
    # YAML expands these escapes only between double quotes.
    template = str(wiring.template).replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
    has_unknown_field = ANY_FIELD_PATTERN.search(FIELD_PATTERN.sub("0", template)) is not None
    if has_unknown_field or not template.isascii():
        raise ValueError(
            "wiring.template takes ASCII text, with fields such as {pan}, {tilt:03} or {pan:.1f}"
        )
    template_joints = {field["joint"].lower() for field in FIELD_PATTERN.finditer(template)}
    missing_joints = set(JOINT_NAMES[: len(wiring.channels)]) - template_joints
    if missing_joints:
        raise ValueError(
            f"wiring.template lacks {{{min(missing_joints)}}}; for one joint, set "
            "wiring.channels: [0]"
        )
    return template if template.endswith(("\n", "\r")) else f"{template}\n"


class TextDriver(ServoDriver[BytePort]):
    """Sends pulse widths in microseconds."""

    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(0, 1),
        baud=115200,
        centre=PWM_CENTRE_US,
        limits=PWM_LIMITS_US,
        template=DEFAULT_TEMPLATE,
    )
    channel_range: ClassVar[tuple[int, int]] = (0, 1)
    usage = "PORT or text:udp://HOST:PORT"
    _has_received_banner = False  # at the latest poll, so `start` need not wait for a boot

    @classmethod
    def create_transport(cls, address: str, wiring: Wiring) -> Transport:
        _parse_template(wiring)  # for validation only
        if address.lower().startswith("udp://"):
            return SocketTransport(address)
        return super().create_transport(address, wiring)

    @classmethod
    def get_class_for_unit(cls, unit: str) -> DriverClass:
        return DegreeTextDriver if unit == "deg" else TextDriver

    def start(self) -> None:
        self._template = _parse_template(self.wiring)
        is_udp = isinstance(self._port, SocketTransport) and self._port.name.startswith("udp:")
        is_booting = not (is_udp or self._has_received_banner)
        self._has_received_banner = False
        if is_booting:
            self._wait_for_banner()
        self._receive_buffer = b""

    def send_position(self, position: Pair) -> None:
        line = FIELD_PATTERN.sub(lambda field: self._format_field(field, position), self._template)
        self._port.write(line.encode())

    def poll_status(self) -> DeviceStatus:
        self._read_port(should_wait=False)
        self._has_received_banner = READY_BANNER in self._receive_buffer
        return DeviceStatus(has_restarted=self._has_received_banner)

    def _format_field(self, field: re.Match[str], position: Pair) -> str:
        """Return the text for one match of FIELD_PATTERN, rounded within the joint's limits."""
        precision = int(field["precision"] or 0)
        resolution = 10**-precision
        values = self.wiring.pad_to_pair(
            count * resolution for count in self.wiring.quantise_position(position, resolution)
        )
        index = JOINT_NAMES.index(field["joint"].lower())
        if len(self.wiring.channels) > 1:
            index = self.wiring.channels[index]  # channels (1, 0) swap the two fields
        return format(values[index], f"{field['width'] or ''}.{precision}f")

    def _wait_for_banner(self) -> None:
        self._receive_buffer = b""
        deadline_s = time.monotonic() + BOOT_TIMEOUT_S
        while time.monotonic() < deadline_s and READY_BANNER not in self._receive_buffer:
            self._read_port(should_wait=True)

    def _read_port(self, should_wait: bool) -> None:
        """Read into the buffer, keeping enough old bytes to find a banner split across reads."""
        data = self._port.read(should_wait=should_wait)
        self._receive_buffer = self._receive_buffer[-len(READY_BANNER) :] + data


class DegreeTextDriver(TextDriver):
    """Sends angles from 0 to 180 degrees, for `wiring.unit: deg`."""

    deg_per_unit: ClassVar[float] = 1.0
    position_range: ClassVar[Pair] = (0.0, 180.0)
    default_wiring: ClassVar[Wiring] = Wiring(
        channels=(0, 1),
        baud=115200,
        centre=(90, 90),
        limits=compute_default_limits((90, 90), deg_per_unit, position_range),
        template=DEFAULT_TEMPLATE,
    )
