"""The `capture` section of the settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from headctl.fields import StrictModel

FourCc = Annotated[str, Field(pattern="^[ -~]{4}$"), AfterValidator(str.upper)]


class CaptureSettings(StrictModel):
    """The video mode to request from a webcam. Streams and files keep their own mode."""

    width: int = Field(640, ge=16, le=4096)
    height: int = Field(480, ge=16, le=4096)
    fps: float = Field(30, gt=0, le=240)
    pixel_format: FourCc | None = "MJPG"
    exposure: float | None = None  # in the camera's native unit; None selects auto-exposure
