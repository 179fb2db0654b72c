"""Detect black, frozen and duplicate frames."""

from dataclasses import dataclass

from headctl.tuning import get_config
from headctl.vision.types import Image
from headctl_jit import ByteImage, compile_kernel

SAMPLE_WIDTH_PX = 160  # frames are subsampled by an integer stride, to at least this width


@dataclass(frozen=True)
class FrameValidatorConfig:
    black_threshold_levels: int = 24  # a frame whose brightest sample is below this is black
    # Sensor noise changes more of the pixels than this in every frame.
    min_changed_pixel_fraction: float = 0.05
    # After this many noisy frames with the head at rest, an exact repeat means a frozen camera.
    min_noisy_frame_count: int = 3
    invalid_frame_timeout_s: float = 0.5  # invalid frames for this long are a fault


class FrameValidator:
    """Compares each frame with the previous one.

    A noise-free source repeats a static scene exactly, and a frozen image may have a running
    timestamp overlay. Both only set `is_duplicate_frame`: the response to a commanded move
    distinguishes them later.
    """

    def __init__(self) -> None:
        self._config = get_config(FrameValidatorConfig)
        self.fault: str | None = None
        self.is_duplicate_frame = False
        self._previous_rows: Image | None = None  # a copy, since a camera may reuse its buffer
        self._last_valid_time_s: float | None = None
        self._noisy_frame_count = 0  # with the head at rest, since the last near-duplicate

    def validate_frame(self, image: Image, time_s: float, is_head_moving: bool = False) -> bool:
        """Return False if `image` is black or frozen. Update `fault` and `is_duplicate_frame`."""
        config = self._config
        stride = max(image.shape[1] // SAMPLE_WIDTH_PX, 1)
        rows = image[::stride].copy()
        previous_rows = self._previous_rows
        self._previous_rows = rows
        changed_fraction = 1.0
        has_size_changed = previous_rows is not None and previous_rows.shape != rows.shape
        if previous_rows is not None and not has_size_changed:
            changed_fraction = _measure_changed_fraction(
                previous_rows, rows, stride, config.min_changed_pixel_fraction
            )
        self.is_duplicate_frame = changed_fraction < config.min_changed_pixel_fraction

        fault = None
        if _is_black(rows, stride, config.black_threshold_levels):
            fault = "the picture is black: check the lens cap, the light and the exposure"
        elif changed_fraction == 0:
            if self._noisy_frame_count >= config.min_noisy_frame_count:
                fault = "the picture is frozen: check the camera"
        elif self.is_duplicate_frame:
            self._noisy_frame_count = 0
        elif not (is_head_moving or has_size_changed):
            self._noisy_frame_count += 1

        if fault is None or self._last_valid_time_s is None:
            self._last_valid_time_s = time_s
            self.fault = None
        elif time_s - self._last_valid_time_s > config.invalid_frame_timeout_s:
            self.fault = fault
        return fault is None


@compile_kernel
def _is_black(rows: ByteImage, stride: int, threshold_levels: int) -> bool:
    """Return True if every channel of each `stride`-th column is below `threshold_levels`."""
    row_count, width, channel_count = rows.shape
    for row in range(row_count):
        for column in range(0, width, stride):
            for channel in range(channel_count):
                if rows[row, column, channel] >= threshold_levels:
                    return False
    return True


@compile_kernel
def _measure_changed_fraction(
    previous_rows: ByteImage, rows: ByteImage, stride: int, sufficient_fraction: float
) -> float:
    """Return the fraction of the samples in each `stride`-th column that have changed.

    Counting stops once it reaches `sufficient_fraction`.
    """
    row_count, width, channel_count = rows.shape
    sample_count: int = row_count * len(range(0, width, stride)) * channel_count
    changed_count = 0
    for row in range(row_count):
        for column in range(0, width, stride):
            for channel in range(channel_count):
                changed_count += rows[row, column, channel] != previous_rows[row, column, channel]
        if changed_count / sample_count >= sufficient_fraction:
            break
    return changed_count / sample_count
