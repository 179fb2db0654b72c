"""Ignore zones: regions of the scene in which no target is selected.

A zone's corners are the joint angles that would put them on an aim point. Each zone keeps the aim
under which it was first configured, so a later change of `follow.aim` does not move it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headctl.estimation.tracks import Track
from headctl.types import Array, Pair

Corners = tuple[Pair, ...]
ZoneAims = tuple[tuple[Corners, Pair], ...]
CENTRE_AIM = (0.5, 0.5)  # of drawn zones: a zoom does not move the image's centre
MAX_INACTIVE_AIM_COUNT = 48  # a removed zone may be restored, as with DELETE /v1/settings


@dataclass(frozen=True)
class Zone:
    corners_deg: Corners
    aim: Pair
    sequence_number: int  # from 1, in order of creation


def get_polygon_vertices(corners: Sequence[Pair]) -> list[Pair]:
    """Return `corners`, expanding two opposite corners into a rectangle."""
    if len(corners) > 2:
        return list(corners)
    (x0, y0), (x1, y1) = corners
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def _is_inside_polygon(point: Pair, corners: Corners) -> bool:
    """Apply the even-odd rule: from inside, a ray crosses an odd number of the polygon's edges."""
    x, y = point
    vertices = get_polygon_vertices(corners)
    is_inside = False
    x0, y0 = vertices[-1]
    for x1, y1 in vertices:
        if (y0 > y) != (y1 > y) and x < x0 + (x1 - x0) * (y - y0) / (y1 - y0):
            is_inside = not is_inside
        x0, y0 = x1, y1
    return is_inside


class IgnoreZones:
    def __init__(self) -> None:
        self.active_zones: list[Zone] = []
        # The sequence number of the newest zone that contains each ignored track.
        self.ignored_tracks: dict[Track, int] = {}
        self.last_sequence_number = 0
        self._aims: dict[Corners, Pair] = {}  # the most recently active last
        self._has_changed = False

    @property
    def aims(self) -> ZoneAims:
        return tuple(self._aims.items())

    def set_aims(self, zone_aims: ZoneAims) -> None:
        """Store the zones' aims, which take effect at the next call of `set_active_zones`."""
        self._aims.update(zone_aims)

    def set_active_zones(self, zones_deg: Sequence[Corners], aim: Pair) -> None:
        """Make `zones_deg` the active zones. Those with no stored aim are given `aim`."""
        previous_zones = self.active_zones
        sequence_numbers = {zone.corners_deg: zone.sequence_number for zone in previous_zones}
        for corners_deg in zones_deg:
            self._aims[corners_deg] = self._aims.pop(corners_deg, aim)
            if corners_deg not in sequence_numbers:
                self.last_sequence_number += 1
                sequence_numbers[corners_deg] = self.last_sequence_number
        self._aims = dict(self.aims[-(MAX_INACTIVE_AIM_COUNT + len(zones_deg)) :])
        self.active_zones = [
            Zone(corners_deg, self._aims[corners_deg], sequence_numbers[corners_deg])
            for corners_deg in zones_deg
        ]
        if self.active_zones != previous_zones:
            self._has_changed = True

    def locate_points(self, point_count: int, get_angles_deg: Callable[[Pair], Array]) -> list[int]:
        """Return the sequence number of the newest zone that contains each point, or 0.

        `get_angles_deg(aim)` gives the joint angles that would put each point on `aim`.
        """
        zone_numbers = [0] * point_count
        aims = {zone.aim for zone in self.active_zones}
        angles_deg = {aim: get_angles_deg(aim).tolist() for aim in aims}
        for zone in self.active_zones:
            for index, point_deg in enumerate(angles_deg[zone.aim]):
                if _is_inside_polygon(point_deg, zone.corners_deg):
                    zone_numbers[index] = max(zone_numbers[index], zone.sequence_number)
        return zone_numbers

    def update_ignored_tracks(self, time_s: float, tracks: Sequence[Track]) -> None:
        """Recompute `ignored_tracks`. A stationary track stays ignored until the zones change,
        since its angles vary slightly with the camera's pose."""
        previous_numbers = {} if self._has_changed else self.ignored_tracks
        self.ignored_tracks = {}
        self._has_changed = False
        for track in tracks:
            is_visible = track.last_detected_s == time_s
            zone_number = track.world_detection.zone_number if is_visible else 0
            if not (is_visible and track.motion_classifier.has_moved):
                zone_number = max(zone_number, previous_numbers.get(track, 0))
            if zone_number:
                self.ignored_tracks[track] = zone_number
