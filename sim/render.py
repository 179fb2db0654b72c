"""Render the simulated camera's images."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from sim.head import SimFrame, SimHead, Target
from sim.optics import Array, Optics, Pair
from sim.room import RoomPanorama
from sim.scene import ROOM_PX_PER_DEG, Image, draw_clock, draw_robot_part, make_panel_panorama

RAY_GRID_SIZE = (16, 12)  # columns and rows of traced rays; other pixels are interpolated
NOISE_STD_LEVELS = 2.0
NOISE_PERIOD = 200_003  # the noise buffer repeats after this many samples
NOISE_OFFSET_COUNT = 9999
MAX_BLUR_SAMPLES = 6
BLUR_SAMPLE_SPACING_PX = 1.5
MIN_TEXELS_PER_PX = 0.55  # scales the panorama, so that a long lens still shows fine detail
MIN_SPRITE_SIZE_PX = 4
SPRITE_MARGIN_PX = 2
FINITE_DIFFERENCE_STEP_DEG = 0.01


class SensorNoise:
    """Adds Gaussian noise from a random offset in a buffer: sampling each frame is too slow."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        # OpenCV adds arrays of one type several times faster than signed noise to unsigned levels.
        self._positive_noise = np.zeros(0, np.uint8)
        self._negative_noise = np.zeros(0, np.uint8)

    def __call__(self, image: Image) -> Image:
        buffer_length = image.size + NOISE_OFFSET_COUNT
        if len(self._positive_noise) < buffer_length:
            samples = np.rint(self._rng.normal(0, NOISE_STD_LEVELS, NOISE_PERIOD))
            self._positive_noise = np.resize(samples.clip(0).astype(np.uint8), buffer_length)
            self._negative_noise = np.resize((-samples).clip(0).astype(np.uint8), buffer_length)
        offset = self._rng.integers(NOISE_OFFSET_COUNT)
        window = slice(offset, offset + image.size)
        noisy_image = cv2.add(image, self._positive_noise[window].reshape(image.shape))
        cv2.subtract(noisy_image, self._negative_noise[window].reshape(image.shape), noisy_image)
        return np.asarray(noisy_image)


class Renderer:
    """Renders a `SimFrame` as a BGR image. `sprites` has one entry for each of `head.targets`."""

    def __init__(self, head: SimHead, sprites: Sequence[Image], seed: int = 0) -> None:
        self.sprites = list(sprites)
        self._head = head
        if head.scene.is_furnished:
            panorama = RoomPanorama(ROOM_PX_PER_DEG, seed).image
        else:
            panorama = make_panel_panorama(seed, head.scene.is_blank)
        # `cv2.remap` is twice as fast on four channels as on three.
        self._panorama = cv2.cvtColor(panorama, cv2.COLOR_BGR2BGRA)
        self._panorama_px_per_deg = max(
            ROOM_PX_PER_DEG, MIN_TEXELS_PER_PX * head.spec.optics.px_per_deg
        )
        self._add_noise = SensorNoise(seed)
        self._last_image: Image | None = None

    def __call__(self, frame: SimFrame) -> Image:
        scene = self._head.scene
        if self._last_image is None or not scene.is_frozen:
            self._last_image = self._render_scene(frame)
        image = self._last_image.copy()
        if scene.has_clock_overlay:
            draw_clock(image, frame.time_s)
        return image

    def _render_scene(self, frame: SimFrame) -> Image:
        head = self._head
        image = self._render_background(frame)
        # A rendered target is detected more precisely than a real one, so its position is noisy.
        for target, offset_px, row_delay_s in head.sample_detections(frame):
            self._draw_target(image, frame, target, offset_px, row_delay_s)
        if head.scene.has_robot_part:
            draw_robot_part(image)
        return self._add_noise(image)

    def _render_background(self, frame: SimFrame) -> Image:
        """Sample the panorama, with lens distortion, rolling shutter and motion blur."""
        optics = self._head.get_optics(frame)
        xs_px, ys_px = _make_ray_grid_px(optics.width, optics.height)
        poses_deg = frame.extrapolate_pose_deg(self._head.compute_row_delay_s(ys_px))
        azimuths_deg, elevations_deg = optics.unproject_point((xs_px, ys_px), poses_deg)
        panorama_height, panorama_width = self._panorama.shape[:2]
        source_xs_px = panorama_width / 2 + azimuths_deg * self._panorama_px_per_deg
        source_ys_px = panorama_height / 2 - elevations_deg * self._panorama_px_per_deg
        image = cv2.remap(
            self._panorama,
            _upsample_ray_grid(source_xs_px, optics),
            _upsample_ray_grid(source_ys_px, optics),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_WRAP,
        )
        image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        blur_px = optics.project_direction(
            frame.pose_deg, frame.extrapolate_pose_deg(frame.exposure_s)
        )
        # An odd size keeps the box filter centred.
        kernel_size = [min(round(abs(length_px)), optics.width // 4) | 1 for length_px in blur_px]
        return np.asarray(cv2.blur(image, kernel_size) if max(kernel_size) > 1 else image)

    def _draw_target(
        self, image: Image, frame: SimFrame, target: Target, offset_px: Pair, row_delay_s: float
    ) -> None:
        """Draw `target` at `offset_px` from the centre, blurred by its motion in the exposure."""
        head = self._head
        optics = head.get_optics(frame)
        end_px = head.compute_offset_px(target, frame, row_delay_s + 0.5 * frame.exposure_s)
        start_px = head.compute_offset_px(target, frame, row_delay_s - 0.5 * frame.exposure_s)
        _draw_sprite(
            image,
            sprite=self.sprites[head.targets.index(target)],
            centre_px=np.add(offset_px, ((optics.width - 1) / 2, (optics.height - 1) / 2)),
            edges_px=_project_sprite_edges_px(optics, frame, target),
            blur_px=np.subtract(end_px, start_px),
        )


@cache
def _make_ray_grid_px(width: int, height: int) -> tuple[Array, Array]:
    """Return the x and y of each traced ray, from the image centre."""
    column_count, row_count = RAY_GRID_SIZE
    # The grid has a border of one cell, since `cv2.resize` does not extrapolate.
    xs_px, ys_px = np.meshgrid(
        (np.arange(-0.5, column_count + 1) / column_count - 0.5) * width,
        (np.arange(-0.5, row_count + 1) / row_count - 0.5) * height,
    )
    return xs_px, ys_px


def _upsample_ray_grid(grid: Array, optics: Optics) -> NDArray[np.float32]:
    """Interpolate `grid` to one value per pixel, and crop its border."""
    cell_width_px = optics.width / RAY_GRID_SIZE[0]
    cell_height_px = optics.height / RAY_GRID_SIZE[1]
    values = cv2.resize(grid.astype(np.float32), None, fx=cell_width_px, fy=cell_height_px)
    top = round(cell_height_px)
    left = round(cell_width_px)
    return np.asarray(values[top : top + optics.height, left : left + optics.width])


def _project_sprite_edges_px(optics: Optics, frame: SimFrame, target: Target) -> Array:
    """Return the sprite's horizontal and vertical edge vectors, as columns of a 2 × 2 matrix."""
    step_deg = FINITE_DIFFERENCE_STEP_DEG
    azimuth_deg, elevation_deg = target.motion(frame.time_s)
    right_azimuth_deg = azimuth_deg + step_deg / math.cos(math.radians(elevation_deg))
    # The centre, one step to the right, and one step down.
    directions_deg = (
        (azimuth_deg, elevation_deg),
        (right_azimuth_deg, elevation_deg),
        (azimuth_deg, elevation_deg - step_deg),
    )
    points_px = np.transpose(
        [
            optics.project_direction(direction_deg, frame.pose_deg)
            for direction_deg in directions_deg
        ]
    )
    return np.asarray((points_px[:, 1:] - points_px[:, :1]) / step_deg * target.size_deg)


def _draw_sprite(
    image: Image, sprite: Image, centre_px: Array, edges_px: Array, blur_px: Array
) -> None:
    """Warp `sprite` to `edges_px`, blur it along `blur_px`, and composite it over `image`."""
    half_extent_px = (np.abs(edges_px).sum(axis=1) + np.abs(blur_px)) / 2 + SPRITE_MARGIN_PX
    image_size_px = image.shape[1::-1]
    left, top = np.maximum(centre_px - half_extent_px, 0).astype(int).tolist()
    right, bottom = np.minimum(centre_px + half_extent_px + 1, image_size_px).astype(int).tolist()
    if right <= left or bottom <= top:
        return

    # Downsample first, since `cv2.warpAffine` would alias.
    projected_size_px = round(float(np.abs(edges_px).sum(axis=0).max()))
    size_px = min(max(projected_size_px, MIN_SPRITE_SIZE_PX), len(sprite))
    resized_sprite = cv2.resize(sprite, (size_px, size_px), interpolation=cv2.INTER_AREA)
    linear_map = edges_px / size_px
    origin_px = centre_px - (left, top) - linear_map.sum(axis=1) * (size_px - 1) / 2

    # The 0.01 gives one sample when there is no blur.
    sample_count = math.ceil(math.hypot(*blur_px) / BLUR_SAMPLE_SPACING_PX + 0.01)
    sample_count = min(sample_count, MAX_BLUR_SAMPLES)
    layer = np.zeros((bottom - top, right - left, 4), np.float32)
    for fraction in (np.arange(sample_count) + 0.5) / sample_count - 0.5:
        transform = np.column_stack([linear_map, origin_px + fraction * blur_px])
        layer += cv2.warpAffine(resized_sprite, transform, (right - left, bottom - top))
    layer /= sample_count
    patch = image[top:bottom, left:right]
    transparency = cv2.cvtColor(1 - layer[..., 3] / 255, cv2.COLOR_GRAY2BGR)
    patch[:] = patch * transparency + cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR)
