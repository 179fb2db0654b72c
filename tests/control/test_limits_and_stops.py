"""Changes of pose, limits and mounting while the controller is stopped or running."""

import pytest

from headctl.bench.harness.metrics import select_time_range
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, make_rig
from headctl.bench.suites.scenarios import make_remounted_spec, record_status_changes
from headctl.control.controller import Controller
from headctl.control.messages import Configure, Learn, Mode, ServosRestarted, Stop, Track
from headctl.control.settings import FollowSettings
from headctl.diagnostics import MODEL_ALARM_CODES
from sim.motions import delay_motion, make_sway_motion
from sim.specs import draw_head
from tests.control.helpers import get_last_command_time_s, get_rest_direction_deg


def test_head_moved_while_stopped_resumes_from_its_new_pose():
    rig = make_rig(draw_head("smart", 1), get_rest_direction_deg).run_until(5)
    controller = rig.controller
    new_pose_deg = tuple(controller.actuator.limiter.setpoint_deg + 12)
    controller.handle_request(rig.now_s, Stop())
    for channel, angle_deg in enumerate(new_pose_deg):
        rig.head.command_channel(rig.now_s, channel, angle_deg)
    rig.run_until(6)
    controller.handle_request(rig.now_s, ServosRestarted(new_pose_deg))
    assert get_last_command_time_s(rig.run_until(7)) < 5
    assert controller.get_report().pose_deg == new_pose_deg

    controller.handle_request(rig.now_s, Track())
    assert all(change.code not in MODEL_ALARM_CODES for change in record_status_changes(rig, 10))
    assert rig.compute_rms_error_px(8.5) < 10
    first_setpoint_deg = select_time_range(rig.commands, 7)[0, 1:]
    assert first_setpoint_deg == pytest.approx(new_pose_deg, abs=10)


def test_first_setpoint_from_an_unknown_pose_obeys_limits_set_while_stopped():
    controller = Controller(FollowSettings(), SERVO_LIMITS_DEG, start_deg=None)
    requests = [Stop(), Configure({"pan_limits_deg": (20, 30)})]
    assert controller.step(0, None, requests).setpoint_deg is None
    assert controller.step(1, None, [Track()]).setpoint_deg == (20, 0)


@pytest.mark.slow
def test_archived_model_is_restored_when_its_mounting_returns():
    spec = draw_head("hobby", 2)
    rig = make_rig(spec, delay_motion(make_sway_motion(2), 3), seed=2).run_until(10)
    original_lineage_id = rig.controller.head_model.lineage_id
    rig.head.spec = make_remounted_spec(spec)
    assert rig.run_until(17).controller.head_model.lineage_id != original_lineage_id

    rig.head.spec = spec
    assert rig.run_until(24).controller.head_model.lineage_id == original_lineage_id
    report = rig.controller.get_report()
    assert report.mode is Mode.TRACKING
    assert any("earlier head" in warning for warning in report.warnings)

    rig.controller.handle_request(rig.now_s, Learn())
    assert rig.run_until(29).controller.head_model
    assert rig.controller.head_model.lineage_id != original_lineage_id


def test_identification_fails_within_the_lost_motion_and_restarts_when_limits_widen():
    settings = FollowSettings(pan_limits_deg=(-1, 1), tilt_limits_deg=(-1, 1))
    rig = make_rig(draw_head("hobby", 0), get_rest_direction_deg, settings=settings).run_until(7)
    assert rig.controller.head_model is None
    assert "limits leave only 2.0°" in rig.controller.get_report().reason
    rig.requests.append(Configure({"pan_limits_deg": None, "tilt_limits_deg": None}))
    assert rig.run_until(11).controller.head_model
