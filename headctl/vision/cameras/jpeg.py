"""A JPEG that is decoded only at the sizes that are needed, and the cameras that supply one."""

from abc import ABC, abstractmethod

import cv2
import numpy as np

from headctl.vision.types import Image

# By reduction: the integer by which the decoder divides the width and the height.
DECODE_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
}


class Jpeg:
    """Any thread may use it. Two threads that need one size at once may both decode it."""

    def __init__(self, data: bytes, size_px: tuple[int, int], arrival_time_s: float) -> None:
        self.data = data
        self.size_px = size_px  # the width and height in its header
        self.arrival_time_s = arrival_time_s  # by time.perf_counter
        self._images: dict[int, Image | None] = {}  # by reduction

    def decode_image(self, reduction: int = 1) -> Image | None:
        """Return the image at 1 / `reduction` of its size, or None if the data is corrupt."""
        if reduction not in self._images:
            flags = DECODE_FLAGS[reduction] | cv2.IMREAD_IGNORE_ORIENTATION
            image = cv2.imdecode(np.frombuffer(self.data, np.uint8), flags)
            self._images[reduction] = None if image is None else np.asarray(image)
        return self._images[reduction]


def get_image(source: Image | Jpeg, reduction: int = 1) -> Image:
    """Return the pixels of `source`. `reduction` applies only to a JPEG."""
    if not isinstance(source, Jpeg):
        return source
    image = source.decode_image(reduction)
    if image is None:
        raise ValueError(f"a JPEG cannot be decoded at reduction={reduction}")
    return image


class JpegCamera(ABC):
    """The base of a `Camera` whose frames may arrive as JPEGs."""

    @abstractmethod
    def read_source(self, reduction: int) -> Image | Jpeg:
        """Return the next frame: a full-size image, or a JPEG that decodes at `reduction`."""

    def read(self) -> Image:
        return get_image(self.read_source(reduction=1))
