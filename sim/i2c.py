"""Emulates Linux's I²C driver under smbus2, so that a pseudo-terminal can act as a bus.

Usage: python -m sim.i2c MODULE [ARGUMENT ...]

`sim.devices.registers` defines the bytes of a transfer.
"""

import errno
import os
import runpy
import select
import sys
from typing import Any

# From linux/i2c-dev.h.
I2C_SLAVE = 0x0703
I2C_FUNCS = 0x0705
I2C_SMBUS = 0x0720
I2C_SMBUS_I2C_BLOCK_DATA = 8

ACK = b"\1"
REPLY_TIMEOUT_S = 2
MAX_REPLY_BYTES = 64

_addresses_by_descriptor: dict[int, int] = {}


def ioctl(descriptor: int, request: int, argument: Any) -> None:
    """Replace `fcntl.ioctl` for smbus2. Of the SMBus transfers, only I²C blocks are supported."""
    if request == I2C_SLAVE:
        _addresses_by_descriptor[descriptor] = argument
    elif request == I2C_SMBUS and argument.size == I2C_SMBUS_I2C_BLOCK_DATA:
        _transfer_block(descriptor, argument)
    elif request != I2C_FUNCS:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))


def _transfer_block(descriptor: int, transfer: Any) -> None:
    """Send `transfer`, an `i2c_smbus_ioctl_data`, and store any bytes read in its block."""
    block = transfer.data.contents.block
    byte_count = block[0]
    is_read = transfer.read_write
    header = [_addresses_by_descriptor[descriptor], is_read, transfer.command, byte_count]
    payload = [] if is_read else block[1 : byte_count + 1]
    os.write(descriptor, bytes(header + payload))
    is_readable = bool(select.select([descriptor], [], [], REPLY_TIMEOUT_S)[0])
    reply = os.read(descriptor, MAX_REPLY_BYTES) if is_readable else b""
    if reply[:1] != ACK:
        raise OSError(errno.EREMOTEIO, os.strerror(errno.EREMOTEIO))
    block[1 : len(reply)] = reply[1:]


if __name__ == "__main__":
    import smbus2.smbus2

    vars(smbus2.smbus2)["ioctl"] = ioctl
    sys.argv = sys.argv[1:]
    runpy.run_module(sys.argv[0], run_name="__main__")
