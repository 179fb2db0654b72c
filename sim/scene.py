"""Scene content: backgrounds, camera-fixed overlays and target sprites.

A sprite is a square BGRA image with premultiplied alpha.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from sim.motions import Motion, make_handheld_motion

Image = NDArray[np.uint8]
Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the image

ROOM_PX_PER_DEG = 6
SPRITE_SIZE_PX = 192
RED_BGR = (35, 35, 215)
CLOCK_BOX = (0.02, 0.02, 0.62, 0.09)
ROBOT_BOX = (0.0, 0.68, 0.42, 1.0)
PANEL_COUNT = 420
BOLT_COUNT = 45


@dataclass(frozen=True)
class Scene:
    is_blank: bool = False  # a wall with no texture
    is_furnished: bool = False  # a room, instead of plain panels
    has_clock_overlay: bool = False  # burned into the image
    has_robot_part: bool = False  # in view, and fixed to the camera
    base_motion: Motion = lambda time_s: (0.0, 0.0)  # the yaw and pitch of the head's base
    is_frozen: bool = False  # the camera repeats one frame, though its clock overlay advances


SCENES = {
    "room": Scene(is_furnished=True),
    "blank": Scene(is_blank=True),
    "clock": Scene(is_furnished=True, has_clock_overlay=True),
    "robot": Scene(is_furnished=True, has_robot_part=True),
    "moving-base": Scene(is_furnished=True, base_motion=make_handheld_motion(0)),
}


def make_panel_panorama(seed: int, is_blank: bool = False) -> Image:
    """Return a panorama of random panels, near grey so that a colour detector matches none."""
    rng = np.random.default_rng(seed)
    width = 360 * ROOM_PX_PER_DEG
    height = 180 * ROOM_PX_PER_DEG
    gradient_bgr = np.linspace(175, 85, height)[:, None, None] * (1.06, 1, 0.94)
    panorama = np.repeat(gradient_bgr.astype(np.uint8), width, axis=1)
    for _ in range(0 if is_blank else PANEL_COUNT):
        left, top, panel_width, panel_height = rng.integers(
            (0, 0, 15, 15), (width, height, 90, 90)
        ).tolist()
        colour_bgr = gradient_bgr[top, 0] * rng.uniform(0.7, 1.25) + rng.uniform(-8, 8, 3)
        bottom_right = left + panel_width, top + panel_height
        cv2.rectangle(panorama, (left, top), bottom_right, colour_bgr.tolist(), cv2.FILLED)
    return np.asarray(cv2.GaussianBlur(panorama, (3, 3), 0))


def draw_clock(image: Image, time_s: float) -> None:
    """Draw a timestamp in `CLOCK_BOX`, in white with a black outline."""
    height, width = image.shape[:2]
    text = f"2030-01-01 12:{int(time_s // 60) % 60:02}:{int(time_s) % 60:02} CAM 1"
    origin_px = round(CLOCK_BOX[0] * width), round(0.85 * CLOCK_BOX[3] * height)
    font_scale = width / 760
    for colour_bgr, thickness_px in (((0, 0, 0), 5), ((255, 255, 255), 2)):
        cv2.putText(
            image, text, origin_px, cv2.FONT_HERSHEY_SIMPLEX, font_scale, colour_bgr, thickness_px
        )


def draw_robot_part(image: Image) -> None:
    """Draw a dark plate with bolts in `ROBOT_BOX`. Its features are stronger than the room's."""
    height, width = image.shape[:2]
    plate = image[round(ROBOT_BOX[1] * height) :, : round(ROBOT_BOX[2] * width)]
    plate[:] = 55
    bolt_radius_px = max(width // 130, 1)
    for x_px, y_px in np.random.default_rng(0).random((BOLT_COUNT, 2)) * plate.shape[1::-1]:
        cv2.circle(plate, (round(x_px), round(y_px)), bolt_radius_px, (200, 200, 200), cv2.FILLED)


def ball(colour_bgr: tuple[int, int, int] = RED_BGR) -> Image:
    """Return the sprite of a uniform disc."""
    sprite = np.zeros((SPRITE_SIZE_PX, SPRITE_SIZE_PX, 4), np.uint8)
    y_px, x_px = np.indices(sprite.shape[:2]) - (SPRITE_SIZE_PX - 1) / 2
    sprite[np.hypot(x_px, y_px) < SPRITE_SIZE_PX / 2 - 1] = (*colour_bgr, 255)
    return sprite


def make_marker_sprite(marker_id: int = 0, dictionary_id: int = cv2.aruco.DICT_4X4_50) -> Image:
    """Return the sprite of an ArUco marker with a white border."""
    dictionary = cv2.aruco.getPredefinedDictionary(dictionary_id)
    marker = cv2.aruco.generateImageMarker(dictionary, marker_id, SPRITE_SIZE_PX * 3 // 4)
    padded_marker = np.pad(marker, SPRITE_SIZE_PX // 8, constant_values=255)
    return make_image_sprite(np.dstack([padded_marker] * 3))


def make_image_sprite(image: Image) -> Image:
    """Pad a BGR `image` to a square sprite. Its centre is the target's position."""
    height, width = image.shape[:2]
    size_px = max(height, width)
    sprite = np.zeros((size_px, size_px, 4), np.uint8)
    top = (size_px - height) // 2
    left = (size_px - width) // 2
    sprite[top : top + height, left : left + width] = cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)
    return sprite
