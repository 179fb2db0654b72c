"""A furnished room, as an equirectangular panorama.

Its colours have low saturation, so that a colour detector matches none of them. Coordinates are in
metres from the head: x to the right along a wall, y up, and z towards that wall.
"""

from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from sim.optics import Array

Colour = tuple[float, float, float]  # blue, green, red

WALL_DISTANCE_M = 3.6
FLOOR_HEIGHT_M = -1.3
CEILING_HEIGHT_M = 1.5
TILE_SIZE_M = 0.4
WALL_AZIMUTHS_DEG = (90.0, 180.0, 270.0, 0.0)  # in drawing order
POINTS_PER_EDGE = 12
SUBPIXEL_BITS = 4

WOOD_BGR = (112, 135, 160)
PAINT_BGR = (208, 213, 216)
SKY_BGR = (216, 198, 170)
LEAF_BGR = (112, 140, 115)
PLASTER_BGR = (160, 178, 188)
DARK_BGR = (68, 72, 80)
CLOTH_BGR = (150, 128, 112)
DOOR_PANEL_BGR = (88, 106, 128)
BACK_CUSHION_BGR = (178, 156, 138)
SEAT_CUSHION_BGR = (190, 168, 150)
LAMPSHADE_BGR = (175, 210, 220)


class RoomPanorama:
    """Draws `image`: four walls with the same layout and random details."""

    def __init__(self, px_per_deg: int, seed: int) -> None:
        self._px_per_deg = px_per_deg
        self._rng = np.random.default_rng(seed)
        self.image: NDArray[np.uint8] = np.full(
            (180 * px_per_deg, 360 * px_per_deg, 3), 190, np.uint8
        )
        for azimuth_deg in WALL_AZIMUTHS_DEG:
            self._wall_azimuth_deg = azimuth_deg
            self._draw_tiles(FLOOR_HEIGHT_M, WOOD_BGR, variation=0.16)
            self._draw_tiles(CEILING_HEIGHT_M, PAINT_BGR, variation=0.1)
            self._draw_wall()
            self._draw_window(x_m=-0.9, y_m=0.0)
            self._draw_shelves(x_m=1.1)
            self._draw_door(x_m=-2.9)
            self._draw_paintings()
            self._draw_sofa()
            self._draw_lamp()

    def _fill_polygon(
        self, corners_m: list[tuple[float, float, float]], colour: Colour, variation: float = 0
    ) -> None:
        """Fill a polygon of (x, y, z) corners. Its brightness varies by up to ±`variation`."""
        # Straight edges are curves in the panorama, so subdivide them.
        outline_m: Array = np.array([*corners_m, corners_m[0]])
        points_m = np.linspace(outline_m[:-1], outline_m[1:], POINTS_PER_EDGE, axis=1)
        x_m, y_m, z_m = points_m.reshape(-1, 3).T
        angles_deg = np.degrees([np.arctan2(x_m, z_m), -np.arctan2(y_m, np.hypot(x_m, z_m))]).T
        fill_bgr = np.multiply(colour, 1 + variation * self._rng.uniform(-1, 1)).tolist()
        for wrap_deg in (0, -360):
            origin_deg = np.array([180 + self._wall_azimuth_deg + wrap_deg, 90])
            points_px = (angles_deg + origin_deg) * self._px_per_deg
            vertices = (points_px * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(self.image, [vertices], fill_bgr, cv2.LINE_AA, SUBPIXEL_BITS)

    def _draw_panel(
        self,
        x_m: float,
        y_m: float,
        width_m: float,
        height_m: float,
        colour: Colour,
        variation: float = 0,
    ) -> None:
        """Fill a rectangle on the wall, whose bottom left corner is (`x_m`, `y_m`)."""
        corners_m = [
            (x_m, y_m, WALL_DISTANCE_M),
            (x_m + width_m, y_m, WALL_DISTANCE_M),
            (x_m + width_m, y_m + height_m, WALL_DISTANCE_M),
            (x_m, y_m + height_m, WALL_DISTANCE_M),
        ]
        self._fill_polygon(corners_m, colour, variation)

    def _draw_tiles(self, y_m: float, colour: Colour, variation: float) -> None:
        """Tile the quadrant of the horizontal plane at `y_m` that adjoins the current wall."""
        for x_m, z_m in product(
            np.arange(-WALL_DISTANCE_M, WALL_DISTANCE_M, TILE_SIZE_M),
            np.arange(TILE_SIZE_M / 2, WALL_DISTANCE_M, TILE_SIZE_M),
        ):
            if abs(x_m + TILE_SIZE_M / 2) < z_m + 0.5:
                corners_m = [
                    (x_m, y_m, z_m),
                    (x_m + TILE_SIZE_M, y_m, z_m),
                    (x_m + TILE_SIZE_M, y_m, z_m + TILE_SIZE_M),
                    (x_m, y_m, z_m + TILE_SIZE_M),
                ]
                self._fill_polygon(corners_m, colour, variation)

    def _draw_wall(self) -> None:
        width_m = 2 * WALL_DISTANCE_M
        height_m = CEILING_HEIGHT_M - FLOOR_HEIGHT_M
        self._draw_panel(-WALL_DISTANCE_M, FLOOR_HEIGHT_M, width_m, height_m, PLASTER_BGR)
        for x_m in np.arange(-WALL_DISTANCE_M, WALL_DISTANCE_M - 0.1, 0.45):
            self._draw_panel(x_m + 0.04, FLOOR_HEIGHT_M + 0.15, 0.37, 0.6, PAINT_BGR, 0.05)

    def _draw_window(self, x_m: float, y_m: float) -> None:
        self._draw_panel(x_m - 0.06, y_m - 0.06, 1.56, 1.26, PAINT_BGR)
        self._draw_panel(x_m, y_m, 1.44, 1.14, SKY_BGR)
        for roof_x_m in np.arange(x_m, x_m + 1.4, 0.16):
            roof_height_m = self._rng.uniform(0.1, 0.5)
            self._draw_panel(roof_x_m, y_m, 0.16, roof_height_m, CLOTH_BGR, 0.2)
        self._draw_panel(x_m, y_m + 0.6, 1.44, 0.04, PAINT_BGR)
        for bar_offset_m in (0.46, 0.94):
            self._draw_panel(x_m + bar_offset_m, y_m, 0.04, 1.14, PAINT_BGR)

    def _draw_shelves(self, x_m: float) -> None:
        self._draw_panel(x_m, FLOOR_HEIGHT_M, 1.2, 2.3, WOOD_BGR)
        for y_m in FLOOR_HEIGHT_M + 0.08 + 0.37 * np.arange(6):
            self._draw_panel(x_m + 0.05, y_m, 1.1, 0.32, DARK_BGR)
            for book_x_m in np.arange(x_m + 0.06, x_m + self._rng.uniform(0.6, 1.1), 0.09):
                blue, green, red = self._rng.uniform(135, 175, 3).tolist()
                book_height_m = self._rng.uniform(0.17, 0.3)
                self._draw_panel(book_x_m, y_m, 0.075, book_height_m, (blue, green, red), 0.2)

    def _draw_door(self, x_m: float) -> None:
        self._draw_panel(x_m - 0.07, FLOOR_HEIGHT_M, 0.99, 2.12, PAINT_BGR)
        self._draw_panel(x_m, FLOOR_HEIGHT_M, 0.85, 2.05, WOOD_BGR)
        for dx_m, dy_m in product((0.1, 0.47), (0.15, 0.8, 1.45)):
            self._draw_panel(x_m + dx_m, FLOOR_HEIGHT_M + dy_m, 0.28, 0.5, DOOR_PANEL_BGR)
        self._draw_panel(x_m + 0.7, FLOOR_HEIGHT_M + 1.0, 0.12, 0.04, PAINT_BGR)

    def _draw_paintings(self) -> None:
        hill_outline_m = (0.04, 0.04), (0.2, 0.3), (0.3, 0.14), (0.4, 0.22), (0.51, 0.04)
        for x_m, y_m in ((-1.75, 0.65), (-1.6, 0.05), (2.6, 0.4), (2.9, -0.2)):
            self._draw_panel(x_m, y_m, 0.55, 0.45, DARK_BGR)
            self._draw_panel(x_m + 0.04, y_m + 0.04, 0.47, 0.37, SKY_BGR, 0.1)
            corners_m = [(x_m + dx_m, y_m + dy_m, WALL_DISTANCE_M) for dx_m, dy_m in hill_outline_m]
            self._fill_polygon(corners_m, LEAF_BGR, 0.1)

    def _draw_sofa(self) -> None:
        self._draw_panel(-1.25, FLOOR_HEIGHT_M, 1.9, 0.9, CLOTH_BGR)
        for x_m in (-1.05, -0.55, -0.05):
            self._draw_panel(x_m + 0.02, FLOOR_HEIGHT_M + 0.42, 0.46, 0.55, BACK_CUSHION_BGR, 0.05)
            self._draw_panel(x_m + 0.02, FLOOR_HEIGHT_M + 0.16, 0.46, 0.22, SEAT_CUSHION_BGR, 0.05)

    def _draw_lamp(self) -> None:
        self._draw_panel(0.84, FLOOR_HEIGHT_M, 0.04, 1.5, DARK_BGR)
        outline_m = (0.66, 0.2), (1.06, 0.2), (0.98, 0.52), (0.74, 0.52)
        self._fill_polygon([(x_m, y_m, WALL_DISTANCE_M) for x_m, y_m in outline_m], LAMPSHADE_BGR)
