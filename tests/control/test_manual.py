"""Manual requests in image coordinates: `Jog` and `Look`. In simulated time."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.harness.rig import make_rig
from headctl.bench.suites.scenarios import make_remounted_spec
from headctl.control.messages import Jog, Look, Mode, Move, Track
from headctl.errors import Refused
from sim.specs import draw_head
from tests.control.helpers import get_rest_direction_deg, parametrize_head_classes

JOG_FRACTION = 0.12  # of the image, for one press of an arrow key
JOG_DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
PAN_LIMIT_POSE_DEG = (45, 15)


def make_identified_rig(head_class="hobby", roll_deg=0):
    spec = draw_head(head_class, 1)
    spec = replace(spec, has_swapped_channels=False, optics=replace(spec.optics, roll_deg=roll_deg))
    return make_rig(spec, get_rest_direction_deg).run_until(6)


def make_jog(direction):
    return Jog(*np.multiply(direction, JOG_FRACTION))


def make_look(direction):
    return Look(*(0.5 + np.multiply(direction, JOG_FRACTION)))


def send_request(rig, request, repeat_count=1, interval_s=0.1):
    """Run for `interval_s` after each repeat of `request`, and return the final report."""
    for _ in range(repeat_count):
        rig.controller.handle_request(rig.now_s, request)
        rig.run_until(rig.now_s + interval_s)
    return rig.controller.get_report()


def measure_settled_offset_px(rig):
    """Run until the head is at rest, and return the target's true offset."""
    return np.array(rig.run_until(rig.now_s + 1.2).ground_truth[-1][1:3])


@pytest.mark.parametrize("make_request", [make_jog, make_look])
@pytest.mark.parametrize("roll_deg", [0, 15, 30, 45, 60, 90, 135, 200, 315])
@pytest.mark.quick_case("45-make_jog")
def test_only_the_direction_into_a_limit_is_blocked_and_reported(roll_deg, make_request):
    rig = make_identified_rig(roll_deg=roll_deg)
    # The gas trains on this first long move, and so is the same for every press below.
    send_request(rig, Move(*PAN_LIMIT_POSE_DEG), interval_s=4.5)
    reports = []
    for direction in JOG_DIRECTIONS:
        send_request(rig, Move(*PAN_LIMIT_POSE_DEG), interval_s=1.6)
        reports.append(send_request(rig, make_request(direction), repeat_count=3))
    moves_deg = np.subtract([report.pose_deg for report in reports], PAN_LIMIT_POSE_DEG)
    distances_deg = np.hypot(*moves_deg.T)
    if roll_deg % 90 == 45 and distances_deg.min() > 3:  # no direction is mostly into the limit
        assert sum("pan is at its limit" in report.reason for report in reports) == 2
        return
    (blocked_index,) = np.flatnonzero(distances_deg < 3)
    assert "pan is at its limit" in reports[blocked_index].reason
    opposite_index = (blocked_index + 2) % 4
    assert moves_deg[opposite_index, 0] < -3

    send_request(rig, Move(*PAN_LIMIT_POSE_DEG), interval_s=1.6)
    report = send_request(rig, make_request(JOG_DIRECTIONS[blocked_index]), repeat_count=20)
    assert report.pose_deg == PAN_LIMIT_POSE_DEG


@parametrize_head_classes
@pytest.mark.quick_case("smart")
def test_rapid_jogs_accumulate(head_class):
    rig = make_identified_rig(head_class, roll_deg=100)
    rig.controller.handle_request(rig.now_s, Jog())
    start_px = measure_settled_offset_px(rig)
    send_request(rig, make_jog((1, 0)), repeat_count=3)
    send_request(rig, make_jog((0, -1)))
    expected_px = np.array([-3 * 640, 480]) * JOG_FRACTION
    assert measure_settled_offset_px(rig) - start_px == pytest.approx(expected_px, abs=35)
    assert rig.controller.get_report().is_model_valid


def test_jog_is_refused_before_identification():
    rig = make_rig(draw_head("hobby", 1), get_rest_direction_deg).run_until(0.5)
    with pytest.raises(Refused, match="until learning has finished"):
        rig.controller.handle_request(rig.now_s, make_jog((1, 0)))


@parametrize_head_classes
@pytest.mark.quick_case("netcam")
def test_remounting_in_manual_mode_is_reported_after_one_jog(head_class):
    rig = make_identified_rig(head_class)
    send_request(rig, Jog(), interval_s=1)
    rig.head.spec = make_remounted_spec(rig.head.spec)
    rig.run_until(rig.now_s + 1)
    report = send_request(rig, make_jog((1, 0)), interval_s=1.2)
    assert any("mounting may have changed" in warning for warning in report.warnings)
    with pytest.raises(Refused, match="mounting may have changed"):
        rig.controller.handle_request(rig.now_s, make_jog((1, 0)))

    assert send_request(rig, Track(), interval_s=9).mode is Mode.TRACKING
    start_px = measure_settled_offset_px(rig)
    send_request(rig, make_jog((1, 0)))
    assert measure_settled_offset_px(rig) - start_px == pytest.approx((-77, 0), abs=25)


@pytest.mark.parametrize("head_class", ["hobby", "smart"])
@pytest.mark.quick_case("hobby")
def test_increased_delay_in_manual_mode_does_not_invalidate_the_model(head_class):
    rig = make_identified_rig(head_class)
    send_request(rig, Jog(), interval_s=1)
    rig.head.spec = replace(rig.head.spec, camera_delay_s=rig.head.spec.camera_delay_s + 0.15)
    rig.run_until(rig.now_s + 1)
    for direction in ((1, 0), (0, 1), (-1, 0)):
        assert send_request(rig, make_jog(direction), interval_s=1.2).is_model_valid
