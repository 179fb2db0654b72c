"""`headctl firmware`: export a packaged Arduino sketch."""

from importlib.resources import files
from pathlib import Path

# For each driver: the sketch's name, and the end of the upload instruction.
SKETCHES = {
    "arduino": ("headctl_servos", "an Uno or Nano. For any other board, add `--servos text`"),
    "text": ("headctl_text", "your board, after setting its pins and limits"),
}


def write_sketch(output_directory: Path, driver_name: str) -> None:
    """Write the sketch for `driver_name`. Raise OSError rather than overwrite a modified copy."""
    name, upload_hint = SKETCHES[driver_name]
    source_code = (files("firmware_bridge") / "sketches" / name / f"{name}.ino").read_bytes()
    # The Arduino IDE requires a directory with the same name as the sketch.
    path = output_directory / name / f"{name}.ino"
    if path.exists() and path.read_bytes() != source_code:
        raise OSError(f"{path} exists and differs, so it was not overwritten: choose another DIR")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source_code)
    print(f"Open {path} in the Arduino IDE, and upload it to {upload_hint}.")
