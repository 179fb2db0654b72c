"""The target's bearing in the controller's report."""

import pytest

from headctl.bench.harness.rig import make_rig
from sim.motions import make_waypoint_motion
from sim.specs import draw_head
from tests.control.helpers import order_by_channel


def test_bearing_is_the_targets_angle_and_velocity_in_joint_space():
    spec = draw_head("smart", 0)
    rig = make_rig(spec, make_waypoint_motion((5, 0, 0), (9, 24, -8)))

    def convert_to_joint_space(azimuth, elevation):
        return order_by_channel(spec, azimuth / spec.pan.scale, elevation / spec.tilt.scale)

    bearing = rig.run_until(8).controller.get_report().bearing
    expected_deg = convert_to_joint_space(18, -6)
    expected_deg_s = convert_to_joint_space(6, -2)
    assert [bearing.pan_deg, bearing.tilt_deg] == pytest.approx(expected_deg, abs=1.5)
    assert [bearing.pan_deg_s, bearing.tilt_deg_s] == pytest.approx(expected_deg_s, abs=1)

    bearing = rig.run_until(14).controller.get_report().bearing
    assert (bearing.pan_deg_s, bearing.tilt_deg_s) == (0, 0)
