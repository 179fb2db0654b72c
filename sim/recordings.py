"""Recorded motion, from CSV files with the columns t, x, y, z in seconds and metres."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from sim.motions import SAMPLE_RATE_HZ, Motion, make_tabulated_motion
from sim.optics import Array

COLUMNS = ("t", "x", "y", "z")
DELIMITERS = ",;\t|"
MAX_HEADER_LINE_NUMBER = 20
MIN_DISTANCE_M = 3.5
# A larger path is viewed from a greater distance, so that it stays within the head's range.
MAX_VIEW_ANGLE_RAD = math.radians(40)
MAX_GAP_S = 0.25
MIN_DURATION_S = 2.0
MAX_DURATION_S = 3600.0
MAX_FILE_BYTES = 32 * 2**20
UP_AXIS_QUANTILE = 0.05


class RecordingError(ValueError):
    """An invalid recording. The message names the file, and the line if there is one."""


@dataclass(frozen=True)
class Recording:
    name: str
    up_axis: str
    # Sample × (two horizontal axes, up), at `SAMPLE_RATE_HZ`, from the bounding box's centre.
    points_m: Array

    def __call__(self, seed: int) -> Motion:
        """Return the motion as viewed from a random bearing, at the height of the path's centre."""
        bearing_rad = np.random.default_rng(seed).uniform(0, 2 * math.pi)
        x_m, y_m, up_m = self.points_m.T
        radius_m = np.linalg.norm(self.points_m, axis=1).max()
        distance_m = max(MIN_DISTANCE_M, radius_m / math.sin(MAX_VIEW_ANGLE_RAD))
        right_m = x_m * math.cos(bearing_rad) + y_m * math.sin(bearing_rad)
        ahead_m = distance_m + y_m * math.cos(bearing_rad) - x_m * math.sin(bearing_rad)
        azimuths_rad = np.arctan2(right_m, ahead_m)
        elevations_rad = np.arctan2(up_m, np.hypot(right_m, ahead_m))
        return make_tabulated_motion(np.degrees(np.column_stack([azimuths_rad, elevations_rad])))


def read_recordings(directory: Path, up_axis: str | None = None) -> list[Recording]:
    paths = sorted(directory.glob("[!.]*.[cC][sS][vV]"))
    if not paths:
        raise RecordingError(f"{directory} has no .csv files")
    return [read_recording(path, up_axis) for path in paths]


def read_recording(path: Path, up_axis: str | None = None) -> Recording:
    """Read and resample the longest segment of `path` that has no gap over `MAX_GAP_S`.

    By default `up_axis` is whichever of y and z has the higher `UP_AXIS_QUANTILE` quantile.
    """
    rows = _read_rows(path)
    segments = np.split(rows, np.flatnonzero(np.diff(rows[:, 0]) > MAX_GAP_S) + 1)
    rows = max(segments, key=len)
    if not len(rows) or not MIN_DURATION_S <= rows[-1, 0] - rows[0, 0] <= MAX_DURATION_S:
        raise RecordingError(
            f"{path} needs a segment of {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s "
            f"with no gap over {MAX_GAP_S} s, and t in seconds"
        )
    times_s = np.arange(rows[0, 0], rows[-1, 0], 1 / SAMPLE_RATE_HZ)
    coordinates_m = {
        axis: np.interp(times_s, rows[:, 0], rows[:, column_index])
        for column_index, axis in enumerate("xyz", 1)
    }
    if not up_axis:
        up_axis = max("yz", key=lambda axis: np.quantile(coordinates_m[axis], UP_AXIS_QUANTILE))
    axis_order = "xyz".replace(up_axis, "") + up_axis
    points_m = np.column_stack([coordinates_m[axis] for axis in axis_order])
    centre_m = (points_m.max(axis=0) + points_m.min(axis=0)) / 2
    return Recording(name=path.stem, up_axis=up_axis, points_m=points_m - centre_m)


def _read_rows(path: Path) -> Array:
    """Return row × (t, x, y, z). Blank lines and comments are skipped."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RecordingError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    lines = str(charset_normalizer.from_path(path).best()).splitlines()
    header_line_number, delimiter, column_indices = _find_header(path, lines)
    reader = csv.reader(lines[header_line_number:], delimiter=delimiter)
    rows: list[list[float]] = []
    for line_number, cells in enumerate(reader, header_line_number + 1):
        if not "".join(cells).strip() or cells[0].startswith("# "):
            continue
        row = _parse_row(cells, column_indices)
        if row is None:
            raise RecordingError(
                f"{path}, line {line_number}: t, x, y and z must be numbers, not {cells}"
            )
        if rows and row[0] <= rows[-1][0]:
            raise RecordingError(
                f"{path}, line {line_number}: t must increase, but {row[0]} follows {rows[-1][0]}"
            )
        rows.append(row)
    return np.array(rows).reshape(-1, len(COLUMNS))


def _parse_row(cells: list[str], column_indices: list[int]) -> list[float] | None:
    """Return (t, x, y, z), or None unless all are finite numbers. Decimal commas are accepted."""
    try:
        row = [float(cells[index].replace(",", ".")) for index in column_indices]
    except (ValueError, IndexError):
        return None
    return row if all(map(math.isfinite, row)) else None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[int]]:
    """Return the header's line number (from 1), the delimiter, and the indices of `COLUMNS`."""
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER], 1):
        for delimiter in DELIMITERS:
            names = [name.strip(' "\ufeff\xa0').lower() for name in line.split(delimiter)]
            if all(names.count(column) == 1 for column in COLUMNS):
                return line_number, delimiter, [names.index(column) for column in COLUMNS]
    raise RecordingError(
        f"{path} needs a header line that names the columns t, x, y and z, once each"
    )
