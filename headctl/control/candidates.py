"""Candidate targets and ignored zones, between the picture and the room."""

import math
from collections.abc import Iterable

import numpy as np

from headctl.control.messages import Candidate, Pick, Polygons
from headctl.errors import Refused
from headctl.estimation.estimator import Estimator
from headctl.estimation.geometry import FrameGeometry
from headctl.estimation.target_selector import is_any_track_present
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S
from headctl.estimation.zones import CENTRE_AIM, Corners, Zone, get_polygon_vertices
from headctl.learning.model import HeadModel
from headctl.observation import Box
from headctl.types import Array, Pair

MAX_REFINED_ERROR_PX = 500.0  # the gas is not valid far outside the picture


def list_candidates(estimator: Estimator) -> tuple[Candidate, ...]:
    target = estimator.target
    now_s = estimator.target.updated_s
    return tuple(
        Candidate(
            id=track.id,
            detection=track.world_detection.detection,
            age_s=now_s - track.created_s,
            moved=track.motion_classifier.has_moved,
            followed=track is target.selector.target,
            ignored=track in target.zones.ignored_tracks,
        )
        for track in sorted(target.tracker.tracks, key=lambda track: track.id)
        if track.last_detected_s == now_s
        or (track.is_confirmed and now_s - track.last_detected_s < TRACK_LOST_TIMEOUT_S)
    )


def is_any_candidate_present(estimator: Estimator) -> bool:
    target = estimator.target
    selected = estimator.target.selector.target
    if target.selector.is_suppressed:
        return False
    tracks = []
    if not estimator.camera.observation.is_single_instance:
        tracks = [
            track for track in target.tracker.tracks if track not in target.zones.ignored_tracks
        ]
    if selected:
        tracks.append(selected)
    return is_any_track_present(target.updated_s, tracks)


def pick_target(request: Pick, estimator: Estimator) -> None:
    """Raise ValueError for an id that no candidate has."""
    target = estimator.target
    zone_number = target.zones.last_sequence_number
    if request.id is not None:
        tracks = {track.id: track for track in target.tracker.tracks}
        if request.id not in tracks:
            ids = ", ".join(str(candidate.id) for candidate in list_candidates(estimator)) or "none"
            raise ValueError(f"id: there is no candidate {request.id}; in view: {ids}")
        target.selector.pick_track(tracks[request.id], target.updated_s, zone_number)
    elif request.near:
        target.selector.pick_nearest_track(
            estimator.camera.geometry.convert_to_error_px(request.near), zone_number
        )
    else:
        target.drop_tracks()


def convert_box_to_zone_deg(box: Box, estimator: Estimator) -> Corners:
    """Return the angles that would centre the corners of a box in the picture."""
    estimate = estimator.get_estimate()
    if estimate.model is None or estimate.observation.frame_index < 0:
        raise Refused("it cannot place a zone in the room until learning has finished: track first")
    x, y, width, height = box
    points = np.array(get_polygon_vertices([(x, y), (x + width, y + height)]))
    angles_deg = estimator.camera.get_aiming_angles_deg(points, CENTRE_AIM)
    return tuple(map(tuple, angles_deg.round(1).tolist()))


def project_zones_px(
    zones: Iterable[Zone], model: HeadModel | None, pose_deg: Array, geometry: FrameGeometry
) -> Polygons:
    """Return each zone's corners in the camera's pixels, with the joints at `pose_deg`."""
    if not model:
        return ()
    gas = model.gas

    def project_corner_px(angles_deg: Pair, zone: Zone) -> Pair:
        step_deg = np.subtract(angles_deg, pose_deg)
        error_px = gas.predict_error_px(step_deg, pose_deg)
        if math.hypot(*error_px) < MAX_REFINED_ERROR_PX:  # one Newton step on that rough inverse
            error_px += gas.predict_error_px(
                step_deg - gas.predict_step_deg(error_px, pose_deg), pose_deg
            )
        return geometry.convert_to_frame_px(error_px + geometry.convert_to_error_px(zone.aim))

    return tuple(
        tuple(project_corner_px(corner, zone) for corner in get_polygon_vertices(zone.corners_deg))
        for zone in zones
    )
