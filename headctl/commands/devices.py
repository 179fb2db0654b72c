"""`headctl devices`: list the connected devices, and suggest a command line."""

import shlex

from headctl.runtime import discovery
from headctl.runtime.discovery import Device


def print_devices() -> tuple[str | None, str | None]:
    """Print the discovered devices. Return the likeliest values of `--camera` and `--servos`."""
    cameras = discovery.discover_cameras()
    i2c_boards = discovery.discover_i2c_boards()
    serial_boards = discovery.discover_serial_boards()
    _print_device_list("Cameras (--camera)", cameras)
    _print_device_list("Serial ports (--servos)", serial_boards)
    _print_device_list("I²C boards (--servos)", i2c_boards)
    return (
        discovery.get_first_device_name(cameras),
        discovery.get_first_device_name(i2c_boards + serial_boards),
    )


def _print_device_list(title: str, devices: list[Device]) -> None:
    print(title)
    for name, detail in devices or [Device(None, "none found")]:
        print(f"  {name}  {detail}".rstrip() if name else f"  {detail}")


def print_suggested_command(camera: str | None, servos: str | None) -> None:
    command = ["headctl", "run"]
    if camera or servos:
        command += ["--camera", camera or "CAMERA"]
    if servos:
        command += ["--servos", servos]
    print(f"\nTry: {shlex.join(command)}")
    if servos:
        print("The head moves immediately. To set safe joint limits first, use `headctl init`.")
