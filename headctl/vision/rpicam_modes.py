"""Parse `rpicam-vid --list-cameras`, and choose a sensor mode.

Without `--mode`, `rpicam-vid` uses the sensor mode nearest the output size. At 640×480 that is
usually a crop of the sensor's centre, with about half the field of view.
"""

import re
from dataclasses import dataclass

from headctl.config.capture import CaptureSettings

CAMERA_PATTERN = re.compile(r"^(\d+) : (\S+)", re.MULTILINE)
FORMAT_PATTERN = re.compile(r"'[A-Z]+(\d+)\w*'")  # such as 'SRGGB10_CSI2P' or 'R8'
MODE_PATTERN = re.compile(r"(\d+)x(\d+) \[(\d+\.?\d*) fps - \(.*\)/(\d+)x(\d+) crop\]")
INVALID_CROP_SIZES_PX = (0, 65535)  # listed when `rpicam-vid` could not configure the camera
MIN_VIEW_FRACTION = 0.98  # of the widest view; some full-view modes omit a few columns


@dataclass(frozen=True)
class SensorMode:
    width_px: int
    height_px: int
    bit_depth: int
    max_fps: float
    crop_width_px: int  # the area that is read out, in unbinned sensor pixels
    crop_height_px: int


@dataclass(frozen=True)
class CsiCamera:
    index: int
    sensor: str
    modes: list[SensorMode]


def parse_cameras(listing: str) -> list[CsiCamera]:
    cameras: list[CsiCamera] = []
    bit_depth = None
    for line in listing.splitlines():
        if match := CAMERA_PATTERN.match(line):
            cameras.append(CsiCamera(int(match[1]), match[2], []))
        if match := FORMAT_PATTERN.search(line):
            bit_depth = int(match[1])
        if cameras and bit_depth and (match := MODE_PATTERN.search(line)):
            mode = SensorMode(
                width_px=int(match[1]),
                height_px=int(match[2]),
                bit_depth=bit_depth,
                max_fps=float(match[3]),
                crop_width_px=int(match[4]),
                crop_height_px=int(match[5]),
            )
            cameras[-1].modes.append(mode)
    return cameras


def choose_mode(modes: list[SensorMode], settings: CaptureSettings) -> str:
    """Return the value for `--mode`. `modes` must not be empty.

    In order of priority, the mode reaches `settings.fps`, has the widest view, needs no upscaling,
    has the fewest pixels, and has the greatest bit depth.
    """
    if any(mode.crop_width_px in INVALID_CROP_SIZES_PX for mode in modes):
        # Most sensors have a 2×2 binned mode of the whole area. `rpicam-vid` uses the nearest.
        largest_mode = max(modes, key=lambda mode: (mode.width_px * mode.height_px, mode.bit_depth))
        binned_size = f"{largest_mode.width_px // 2}:{largest_mode.height_px // 2}"
        return f"{binned_size}:{largest_mode.bit_depth}"

    def get_view_width_px(mode: SensorMode) -> float:
        """Return the width that remains after the crop to the output's aspect ratio."""
        return min(mode.crop_width_px, mode.crop_height_px * settings.width / settings.height)

    def get_cost(mode: SensorMode) -> tuple[float, int, int]:
        upscaling = max(settings.width / mode.width_px, settings.height / mode.height_px, 1.0)
        return upscaling, mode.width_px * mode.height_px, -mode.bit_depth

    required_fps = min(settings.fps, max(mode.max_fps for mode in modes))
    fast_modes = [mode for mode in modes if mode.max_fps >= required_fps]
    min_width_px = MIN_VIEW_FRACTION * max(map(get_view_width_px, fast_modes))
    wide_modes = [mode for mode in fast_modes if get_view_width_px(mode) >= min_width_px]
    best_mode = min(wide_modes, key=get_cost)
    return f"{best_mode.width_px}:{best_mode.height_px}:{best_mode.bit_depth}"
