"""A VISCA driver, over a serial port, TCP or UDP, with or without Sony's packet header."""

import time
from collections.abc import Callable

from firmware_bridge.ptz.driver import PtzDriver
from firmware_bridge.ptz.visca_models import DEFAULT_SCALE, get_model_scale
from firmware_bridge.ptz.visca_transport import ViscaTransport
from firmware_bridge.servo.driver import Pair, ServoError
from firmware_bridge.transports.serial_port import SerialTransport
from firmware_bridge.transports.sockets import SocketTransport

DEFAULT_PORTS = {"tcp": 5678, "udp": 1259, "sony": 52381}
DEFAULT_BAUD = 9600

PAN_TILT_DRIVE_COMMAND = b"\x81\x01\x06\x01"
ZOOM_COMMAND = b"\x81\x01\x04\x07"
POSITION_INQUIRY = b"\x81\x09\x06\x12"
VERSION_INQUIRY = b"\x81\x09\x00\x02"
# Direction codes, by the sign of the speed step.
PAN_DIRECTIONS = {-1: 1, 1: 2, 0: 3}
TILT_DIRECTIONS = {1: 1, -1: 2, 0: 3}
ZOOM_STOP = 0x00
ZOOM_IN = 0x20  # the low nibble is the speed, from 0
ZOOM_OUT = 0x30

# The high nibble of a reply's second byte. The low nibble is one of the two command slots.
REPLY_TYPE_MASK = 0xF0
ACK_REPLY = 0x40
COMPLETION_REPLY = 0x50
ERROR_REPLY = 0x60
# The third byte of an error reply.
SYNTAX_ERROR = 0x02
BUFFER_FULL_ERROR = 0x03
NOT_EXECUTABLE_ERROR = 0x41
COMMAND_REPLY_BYTES = 3
ERROR_REPLY_BYTES = 4
VERSION_REPLY_BYTES = 10
PAN_NIBBLES_BY_REPLY_LENGTH = {11: 4, 12: 5, 13: 5}  # a position's other nibbles are the tilt

# One timeout for each attempt. A Sony replies within four frames, and every message is idempotent.
REPLY_TIMEOUTS_S = (0.2, 0.2, 0.3)
BUSY_RETRY_INTERVAL_S = 0.03
MAX_BUSY_ATTEMPTS = 30
# A rejected drive command is attributed to the pan speed if that exceeds the tilt's by this much.
PAN_SPEED_MARGIN_STEPS = 6


def _compute_sign(value: int) -> int:
    if value == 0:
        return 0
    return 1 if value > 0 else -1


def _encode_zoom_step(zoom_step: int) -> int:
    if zoom_step == 0:
        return ZOOM_STOP
    direction = ZOOM_OUT if zoom_step < 0 else ZOOM_IN
    return direction + abs(zoom_step) - 1


def _decode_signed_nibbles(nibbles: bytes) -> int:
    """Decode a big-endian two's complement integer from the low nibble of each byte."""
    value = int("".join(f"{byte & 0x0F:x}" for byte in nibbles), 16)
    bit_count = 4 * len(nibbles)
    is_negative = value >> (bit_count - 1)
    return value - (1 << bit_count) if is_negative else value


def _get_reply_type(reply: bytes) -> int:
    return reply[1] & REPLY_TYPE_MASK


def _is_rejection(reply: bytes) -> bool:
    """Return True if `reply` rejects the latest message.

    Any other error refers to an earlier command, which may be cancelled at any time.
    """
    return (
        _get_reply_type(reply) == ERROR_REPLY
        and len(reply) == ERROR_REPLY_BYTES
        and reply[2] in (SYNTAX_ERROR, BUFFER_FULL_ERROR, NOT_EXECUTABLE_ERROR)
    )


def _create_transport(address: str, baud: int | None) -> ViscaTransport:
    scheme, separator, host_and_port = address.partition("://")
    scheme = scheme.lower()
    if not address or address.startswith("//") or (separator and scheme not in DEFAULT_PORTS):
        raise ValueError("the address must be a serial port, or a tcp://, udp:// or sony:// URL")
    if not separator:
        return ViscaTransport(SerialTransport(address, baud or DEFAULT_BAUD), has_sony_header=False)
    is_sony = scheme == "sony"
    # A Sony camera may send its replies only to its own port number.
    port = SocketTransport(
        f"{scheme}://{host_and_port}", DEFAULT_PORTS[scheme], should_bind_peer_port=is_sony
    )
    return ViscaTransport(port, has_sony_header=is_sony)


class ViscaDriver(PtzDriver):
    usage = ":PORT, or visca:tcp://HOST, visca:udp://HOST or visca:sony://HOST"
    speed_step_counts = (24, 20, 8)

    def __init__(self, address: str, baud: int | None = None, profile: str | None = None) -> None:
        self._transport = _create_transport(address, baud)
        self.name = f"visca:{self._transport.port.name}"
        self.position_scale = DEFAULT_SCALE
        self._max_pan_speed, self._max_tilt_speed = self.speed_step_counts[:2]
        self._has_acknowledged = False
        self._has_replied = False
        self._has_position_support: bool | None = None  # None until the first inquiry
        self._position: Pair | None = None  # received, and not yet returned
        self._inquiry_sent_s: float | None = None  # when the pending position inquiry was sent
        self._timeout_count = 0  # of consecutive position inquiries

    def open(self) -> None:
        self._transport.open()
        if not self._has_position_support:
            self._has_position_support = None  # test again on each connection
        self._position = None
        self._reset_inquiry()

    def close(self) -> None:
        self._transport.port.close()

    def set_velocity(self, pan_tilt_steps: tuple[int, int] | None, zoom_step: int | None) -> None:
        if pan_tilt_steps is not None:
            self._send_pan_tilt_drive(*pan_tilt_steps)
        if zoom_step is not None:
            # The result is ignored, since a camera with no zoom may reject the command.
            self._send_command(ZOOM_COMMAND + bytes([_encode_zoom_step(zoom_step)]))

    def _send_pan_tilt_drive(self, pan_step: int, tilt_step: int) -> None:
        """Send the drive command, and lower the maximum speeds until the camera accepts it."""
        pan_direction = PAN_DIRECTIONS[_compute_sign(pan_step)]
        tilt_direction = TILT_DIRECTIONS[_compute_sign(tilt_step)]
        while True:
            pan_speed = max(min(abs(pan_step), self._max_pan_speed), 1)
            tilt_speed = max(min(abs(tilt_step), self._max_tilt_speed), 1)
            parameters = bytes([pan_speed, tilt_speed, pan_direction, tilt_direction])
            if self._send_command(PAN_TILT_DRIVE_COMMAND + parameters):
                return
            if max(pan_speed, tilt_speed) == 1:
                raise ServoError("the camera does not support VISCA's pan-tilt drive command")
            self._lower_max_speeds(pan_speed, tilt_speed)

    def _lower_max_speeds(self, pan_speed: int, tilt_speed: int) -> None:
        """Lower a maximum after these speeds were rejected. Pan has at least as many as tilt."""
        if tilt_speed > pan_speed - PAN_SPEED_MARGIN_STEPS:
            self._max_tilt_speed = max(tilt_speed - 1, 1)
        else:
            self._max_pan_speed = max(pan_speed - 1, 1)
        if tilt_speed == 1:
            self._max_pan_speed = min(self._max_pan_speed, pan_speed - 1)

    def read_position(self, is_interrupted: Callable[[], bool] = bool) -> Pair | None:
        if self._has_position_support is None:
            self._identify_camera()
        while self._has_position_support and self._position is None and not is_interrupted():
            if self._inquiry_sent_s is None:
                self._send_message(POSITION_INQUIRY)
                self._inquiry_sent_s = time.monotonic()
            if any(map(_is_rejection, self._receive_replies())):
                self._reset_inquiry()
                break
            self._check_inquiry_timeout()
        position = self._position
        self._position = None
        return position

    def _reset_inquiry(self) -> None:
        self._inquiry_sent_s = None
        self._timeout_count = 0

    def _check_inquiry_timeout(self) -> None:
        """Abandon an overdue position inquiry, and raise ServoError if it was the last attempt."""
        if self._inquiry_sent_s is None:
            return
        if time.monotonic() <= self._inquiry_sent_s + REPLY_TIMEOUTS_S[self._timeout_count]:
            return
        self._transport.invalidate_sequence()
        self._inquiry_sent_s = None
        self._timeout_count += 1
        if self._timeout_count == len(REPLY_TIMEOUTS_S):
            raise ServoError("the camera has stopped answering: check its power and its cable")

    def _identify_camera(self) -> None:
        """Test whether the camera reports its position, and set `position_scale` from its model.

        These inquiries block, since a rejection does not identify the message that it refers to.
        """
        position_reply = self._send_request(
            POSITION_INQUIRY,
            lambda reply: len(reply) in PAN_NIBBLES_BY_REPLY_LENGTH,
            timeouts_s=REPLY_TIMEOUTS_S + REPLY_TIMEOUTS_S,
        )
        self._has_position_support = position_reply is not None and not (
            _is_rejection(position_reply) and position_reply[2] == SYNTAX_ERROR
        )
        if not self._has_position_support:
            return
        version_reply = self._send_request(
            VERSION_INQUIRY, lambda reply: len(reply) == VERSION_REPLY_BYTES
        )
        if version_reply and not _is_rejection(version_reply):
            self.position_scale = get_model_scale(
                vendor_id=int.from_bytes(version_reply[2:4]),
                model_id=int.from_bytes(version_reply[4:6]),
            )

    def _send_command(self, command: bytes) -> bool:
        """Return True once `command` is accepted, or False for a syntax error.

        Retry while the camera is busy. Raise ServoError if it stays busy or does not reply.
        """
        for _ in range(MAX_BUSY_ATTEMPTS):
            reply = self._send_request(command, self._is_acceptance)
            if reply is None:
                raise ServoError(self._describe_timeout())
            self._has_replied = True
            reply_type = _get_reply_type(reply)
            if reply_type == ACK_REPLY:
                self._has_acknowledged = True
            if reply_type != ERROR_REPLY:
                return True
            if reply[2] == SYNTAX_ERROR:
                return False
            # Both command slots are in use, or the camera is moving to a preset.
            time.sleep(BUSY_RETRY_INTERVAL_S)
        raise ServoError(
            "the camera refuses to move: it is on standby, or another controller is driving it"
        )

    def _is_acceptance(self, reply: bytes) -> bool:
        """Return True for an ACK, or for a completion from a camera that sends no ACKs.

        From any other camera, a completion may refer to an earlier command.
        """
        if len(reply) != COMMAND_REPLY_BYTES:
            return False
        if _get_reply_type(reply) == COMPLETION_REPLY:
            return not self._has_acknowledged
        return _get_reply_type(reply) == ACK_REPLY

    def _send_request(
        self,
        message: bytes,
        is_expected_reply: Callable[[bytes], bool],
        timeouts_s: tuple[float, ...] = REPLY_TIMEOUTS_S,
    ) -> bytes | None:
        """Send `message` once per timeout. Return the expected reply, a rejection, or None."""
        for timeout_s in timeouts_s:
            self._send_message(message)
            deadline_s = time.monotonic() + timeout_s
            while time.monotonic() < deadline_s:
                for reply in self._receive_replies():
                    if is_expected_reply(reply) or _is_rejection(reply):
                        return reply
            self._transport.invalidate_sequence()
        return None

    def _send_message(self, message: bytes) -> None:
        earlier_replies = self._transport.send_message(message)
        self._store_position(earlier_replies)

    def _receive_replies(self) -> list[bytes]:
        replies = self._transport.receive_replies()
        self._store_position(replies)
        return replies

    def _store_position(self, replies: list[bytes]) -> None:
        """Store the last position in `replies`. One may arrive during any exchange."""
        for reply in replies:
            if reply[1] == COMPLETION_REPLY and len(reply) in PAN_NIBBLES_BY_REPLY_LENGTH:
                tilt_index = 2 + PAN_NIBBLES_BY_REPLY_LENGTH[len(reply)]
                self._position = (
                    _decode_signed_nibbles(reply[2:tilt_index]),
                    _decode_signed_nibbles(reply[tilt_index:-1]),
                )
                self._reset_inquiry()

    def _describe_timeout(self) -> str:
        port = self._transport.port
        if isinstance(port, SocketTransport) and port.bind_error and not self._has_replied:
            return (
                f"{port.bind_error}, and a Sony camera replies only to that port: close the "
                "program that holds it, such as OBS's PTZ plugin or another headctl"
            )
        return (
            "the camera does not answer: check its power, that its VISCA address is 1, "
            "and wiring.baud or the URL scheme"
        )
