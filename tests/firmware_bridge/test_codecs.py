"""The drivers' encoders and parsers, against the vendors' manuals and SDKs."""

from types import SimpleNamespace

import dynamixel_sdk
import pyfirmata2
import scservo_sdk
from hypothesis import example, given
from hypothesis import strategies as st

from firmware_bridge.servo import arduino, firmata, maestro
from firmware_bridge.servo.driver import Wiring
from firmware_bridge.servo.dynamixel import DynamixelDriver
from firmware_bridge.servo.feetech import FeetechDriver

SERVO_ID_STRATEGY = st.integers(0, 252)
POSITION_TICKS_STRATEGY = st.integers(0, 4095)


class SdkPort:
    """A port with the SDKs' method names, which records writes and returns a fixed reply."""

    is_using = False

    def __init__(self, reply=b""):
        self.written_bytes = b""
        self._unread_bytes = reply

    def write(self, packet):
        self.written_bytes += bytes(packet)
        return len(packet)

    writePort = write

    def readPort(self, byte_count):
        data = self._unread_bytes[:byte_count]
        self._unread_bytes = self._unread_bytes[byte_count:]
        return data

    def __getattr__(self, name):
        """Stub every other method. `isPacketTimeout` is true once the reply has been read."""
        return lambda *_: name == "isPacketTimeout" and not self._unread_bytes


def create_feetech_sync_write(port):
    return scservo_sdk.GroupSyncWrite(scservo_sdk.sms_sts(port), 42, 2)


def create_dynamixel_sync_write(port):
    return dynamixel_sdk.GroupSyncWrite(port, dynamixel_sdk.PacketHandler(2.0), 116, 4)


def test_encoders_match_reference_bytes():
    assert maestro.encode_set_target(2, 1500).hex(" ") == "84 02 70 2e"
    feetech_packet = FeetechDriver.encode_packet(1, 3, b"\x2a\x00\x08")
    assert feetech_packet.hex(" ") == "ff ff 01 05 03 2a 00 08 c4"
    assert DynamixelDriver.encode_packet(1, 1, b"").hex(" ") == "ff ff fd 00 01 03 00 01 19 4e"
    assert firmata.encode_servo_config(9, (544, 2400)).hex(" ") == "f0 70 09 20 04 60 12 f7"
    assert firmata.encode_servo_write(9, 1500).hex(" ") == "e9 5c 0b"


@given(
    st.lists(SERVO_ID_STRATEGY, min_size=2, max_size=2, unique=True),
    POSITION_TICKS_STRATEGY,
    POSITION_TICKS_STRATEGY,
)
def test_sync_write_packets_match_vendor_sdks(servo_ids, pan_ticks, tilt_ticks):
    wiring = Wiring(channels=tuple(servo_ids), baud=0, centre=(0, 0), limits=())
    for driver_class, create_sync_write in (
        (FeetechDriver, create_feetech_sync_write),
        (DynamixelDriver, create_dynamixel_sync_write),
    ):
        driver_port = SdkPort()
        driver_class(driver_port, wiring).send_position((pan_ticks, tilt_ticks))
        sdk_port = SdkPort()
        sync_write = create_sync_write(sdk_port)
        for servo_id, ticks in zip(servo_ids, (pan_ticks, tilt_ticks), strict=True):
            data = ticks.to_bytes(driver_class.goal_position_register.size, "little")
            sync_write.addParam(servo_id, list(data))
        sync_write.txPacket()
        assert driver_port.written_bytes == sdk_port.written_bytes


@given(SERVO_ID_STRATEGY, st.integers(0, 255), st.binary(min_size=1, max_size=8))
@example(1, 116, b"\xff\xff\xfd\x00")
def test_dynamixel_write_and_status_packets_match_vendor_sdk(servo_id, address, data):
    handler = dynamixel_sdk.PacketHandler(2.0)
    if b"\xff\xff\xfd" not in data:  # the SDK's own buffer is too small for byte stuffing
        port = SdkPort()
        handler.writeTxOnly(port, servo_id, address, len(data), list(data))
        write_packet = DynamixelDriver.encode_packet(servo_id, 3, bytes([address, 0]) + data)
        assert write_packet == port.written_bytes
    status_packet = DynamixelDriver.encode_packet(servo_id, 0x55, b"\x80" + data)
    assert handler.readRx(SdkPort(status_packet), servo_id, len(data)) == (list(data), 0, 0x80)
    parsed_packets = list(DynamixelDriver.parse_status_packets(b"\xff" + status_packet))
    assert parsed_packets == [(servo_id, 0x80, data)]


@given(SERVO_ID_STRATEGY, st.integers(0, 255), st.binary(min_size=1, max_size=8))
@example(1, 116, b"\xff\xff\xfd\x00")
def test_feetech_write_and_status_packets_match_vendor_sdk(servo_id, address, data):
    port = SdkPort()
    scservo_sdk.sms_sts(port).writeTxOnly(servo_id, address, len(data), list(data))
    assert FeetechDriver.encode_packet(servo_id, 3, bytes([address]) + data) == port.written_bytes
    status_packet = FeetechDriver.encode_packet(servo_id, 32, data)
    handler = scservo_sdk.sms_sts(SdkPort(status_packet))
    assert handler.readRx(servo_id, len(data)) == (list(data), 0, 32)
    assert next(FeetechDriver.parse_status_packets(b"\xff" + status_packet)) == (servo_id, 32, data)


@given(st.integers(2, 15), st.integers(544, 672), st.integers(2276, 2400), st.integers(0, 180))
def test_firmata_messages_match_pyfirmata2(pin, low_us, high_us, step):
    port = SdkPort()
    board = SimpleNamespace(sp=port)
    board.digital = [pyfirmata2.Pin(board, pin_number) for pin_number in range(16)]
    board.send_sysex = lambda *arguments: pyfirmata2.Board.send_sysex(board, *arguments)
    pyfirmata2.Board.servo_config(board, pin, low_us, high_us, step)
    config_message = firmata.encode_servo_config(pin, (low_us, high_us))
    assert config_message + firmata.encode_servo_write(pin, step) == port.written_bytes


def test_multi_turn_positions_wrap_to_one_revolution():
    assert DynamixelDriver.wrap_position_ticks((-2000) % 2**32) == 2096
    assert DynamixelDriver.wrap_position_ticks(4096 + 2048) == 2048
    assert FeetechDriver.wrap_position_ticks(0x8000 + 2000) == 2096
    assert FeetechDriver.wrap_position_ticks(4096 + 2048) == 2048


@given(st.binary(max_size=20), st.integers(0, 65535), st.integers(0, 71))
def test_arduino_parser_finds_frames_in_noise_and_rejects_bit_errors(noise, value, bit_index):
    frame = arduino.encode_frame(arduino.SETPOINT_MESSAGE, value, 3000)
    assert (arduino.SETPOINT_MESSAGE, value, 3000) in arduino.parse_frames(noise + frame + noise)
    corrupt_frame = (int.from_bytes(frame) ^ (1 << bit_index)).to_bytes(9)
    assert not list(arduino.parse_frames(corrupt_frame))
