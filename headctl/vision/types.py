"""The image type, and the interfaces of a camera and a detector."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # height × width × BGR

MAX_FRAME_WIDTH_PX = 4096
MAX_FRAME_HEIGHT_PX = 2160


def check_frame_size(width: int, height: int) -> None:
    """Raise OSError if the pixel count exceeds the limit. Any aspect ratio is allowed."""
    if width * height > MAX_FRAME_WIDTH_PX * MAX_FRAME_HEIGHT_PX:
        raise OSError(
            f"the camera's frames are {width}×{height}, and the limit is "
            f"{MAX_FRAME_WIDTH_PX}×{MAX_FRAME_HEIGHT_PX}"
        )


class Camera(Protocol):
    """`open` and `read` raise OSError if the camera is unavailable. It is then reopened."""

    def open(self) -> None: ...
    def read(self) -> Image: ...
    def close(self) -> None: ...


class Detector(Protocol):
    def __call__(self, image: Image, /) -> Any:
        """Return `Sighting` objects, or (x1, y1, x2, y2) rows in pixels."""
