"""A Pololu Maestro's Command Port, in the compact protocol, with servos on channels 0 and 1."""

from sim.devices.board import ServoChannels, convert_pulse_to_deg

SET_TARGET = 0x84
SET_SPEED = 0x87
SET_ACCELERATION = 0x89
GET_POSITION = 0x90
GET_MOVING_STATE = 0x93
GET_ERRORS = 0xA1
GO_HOME = 0xA2
COMMAND_LENGTHS = {
    SET_TARGET: 4,
    SET_SPEED: 4,
    SET_ACCELERATION: 4,
    GET_POSITION: 2,
    GET_MOVING_STATE: 1,
    GET_ERRORS: 1,
    GO_HOME: 1,
}
COMMAND_BIT = 0x80
CHANNEL_COUNT = 6
SERVO_COUNT = 2
FACTORY_LIMITS_QUARTER_US = (992 * 4, 2000 * 4)
PROTOCOL_ERROR = 1 << 4


class Maestro:
    def __init__(self, channels: ServoChannels) -> None:
        self._channels = channels
        self.is_usb_dual_port = True  # the factory's serial mode ignores the Command Port
        self.reset()

    def reset(self) -> None:
        self.targets = [0] * CHANNEL_COUNT  # in quarter-microseconds; 0 is no pulse
        self.error_flags = 0
        self._command_buffer = bytearray()

    def handle_bytes(self, data: bytes) -> bytes:
        if not self.is_usb_dual_port:
            return b""
        reply = b""
        for byte in data:
            if byte & COMMAND_BIT and self._command_buffer:  # the previous command is truncated
                self._discard_command()
            self._command_buffer.append(byte)
            command = self._command_buffer[0]
            if command not in COMMAND_LENGTHS:
                self._discard_command()
            elif len(self._command_buffer) == COMMAND_LENGTHS[command]:
                reply += self._execute_command(*self._command_buffer)
                self._command_buffer.clear()
        return reply

    def _discard_command(self) -> None:
        self.error_flags |= PROTOCOL_ERROR
        self._command_buffer.clear()

    def _execute_command(self, command: int, channel: int = 0, lsb: int = 0, msb: int = 0) -> bytes:
        if channel >= len(self.targets):
            self.error_flags |= PROTOCOL_ERROR
        elif command == SET_TARGET:
            self._set_target(channel, lsb + 128 * msb)
        elif command == GET_POSITION:
            return self.targets[channel].to_bytes(2, "little")
        elif command == GET_MOVING_STATE:
            return b"\0"
        elif command == GET_ERRORS:
            reply = self.error_flags.to_bytes(2, "little")
            self.error_flags = 0
            return reply
        return b""

    def _set_target(self, channel: int, target_quarter_us: int) -> None:
        if not target_quarter_us:
            self.targets[channel] = 0
            return
        low, high = FACTORY_LIMITS_QUARTER_US
        self.targets[channel] = min(max(target_quarter_us, low), high)
        if channel < SERVO_COUNT:
            self._channels.move_channel(channel, convert_pulse_to_deg(self.targets[channel] / 4))
