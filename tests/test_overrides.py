"""Persistence of run-time overrides across restarts."""

import os
import shutil
from pathlib import Path

import pytest

from headctl.bench.harness.processes import wait_until
from headctl.config.sources import load_config
from headctl.errors import ConfigError
from headctl.storage.overrides import RuntimeOverrides


def reload_overrides(**flags):
    """Simulate a restart with `flags`: load the saved overrides, and save them again."""
    overrides = RuntimeOverrides(load_config(**flags))
    overrides.save()
    return overrides


def save_overrides(values, **flags):
    """Simulate a run with `flags` that overrides `values` and then stops the head."""
    overrides = reload_overrides(**flags)
    overrides.set_overrides(values)
    overrides.is_stopped = True
    overrides.save()
    return overrides


def test_override_persists_until_environment_changes_same_setting(monkeypatch):
    save_overrides({"pan_limits_deg": [-10, 10], "style": "smooth", "target": "aruco"})
    monkeypatch.setenv("HEADCTL_FOLLOW__DEAD_ZONE_PX", "9")
    config = reload_overrides().config
    assert (config.follow.pan_limits_deg, config.follow.dead_zone_px) == ((-10, 10), 9)
    assert (config.follow.style, config.target) == ("smooth", "aruco")
    assert reload_overrides().is_stopped
    monkeypatch.setenv("HEADCTL_FOLLOW__PAN_LIMITS_DEG", "[-20, 20]")
    assert reload_overrides().config.follow.pan_limits_deg == (-20, 20)
    monkeypatch.delenv("HEADCTL_FOLLOW__PAN_LIMITS_DEG")
    assert set(reload_overrides().active_overrides) == {"style", "target"}


def test_flag_supersedes_override_without_deleting_it():
    flags = {"target": "color:blue", "follow": {"policy": "predict"}}
    save_overrides({"target": "aruco", "policy": "actor-critic"}, **flags)
    config = reload_overrides(**flags).config
    assert (config.target, config.follow.policy) == ("color:blue", "predict")
    config = reload_overrides().config
    assert (config.target, config.follow.policy) == ("aruco", "actor-critic")


def test_value_equal_to_file_value_creates_no_override():
    assert not save_overrides({"style": "tight", "aim": [0.5, 0.5]}).active_overrides


def test_conflicting_or_damaged_overrides_raise_config_error(monkeypatch, tmp_path):
    save_overrides({"pan_limits_deg": [-10, 10]})
    (path,) = (tmp_path / "state").iterdir()
    saved_content = path.read_bytes()
    monkeypatch.setenv("HEADCTL_FOLLOW__HOME_DEG", "[20, 0]")
    with pytest.raises(ConfigError, match=f"(?s)home_deg.*delete {path}"):
        reload_overrides()
    assert path.read_bytes() == saved_content
    path.write_bytes(saved_content[:40])
    with pytest.raises(ConfigError, match=f"delete {path}"):
        reload_overrides()


def raise_disk_full(*_):
    raise OSError(28, "No space left on device")


def test_failed_save_is_logged_and_retried(monkeypatch, caplog):
    overrides = reload_overrides()
    with overrides.retry_saves():
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            overrides.is_stopped = True
            overrides.presets = {"door": (1, 2)}
            overrides.save()
            assert "No space" in overrides.warning
            assert "No space" in caplog.text
        wait_until(lambda: overrides.warning is None)
        assert reload_overrides().is_stopped is True
        assert reload_overrides().presets == {"door": (1, 2)}


def test_stop_persists_after_exit_with_full_disk(monkeypatch):
    overrides = save_overrides({"style": "smooth"})
    overrides.is_stopped = False
    with monkeypatch.context() as patch, overrides.retry_saves():
        patch.setattr("headctl.storage.overrides.write_atomically", raise_disk_full)
        overrides.is_stopped = True
        overrides.set_overrides({"pan_limits_deg": [-10, 10]})
    overrides = reload_overrides()
    assert (overrides.is_stopped, overrides.config.follow.pan_limits_deg) == (True, (-10, 10))
    overrides.is_stopped = False
    overrides.save()
    assert not reload_overrides().is_stopped


def test_overrides_persist_across_runs_without_config_file(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("follow: {pan_limits_deg: [-40, 40]}")
    save_overrides({"pan_limits_deg": [-10, 10]}, path=path)
    for config_path in (None, path, None):
        assert reload_overrides(path=config_path).config.follow.pan_limits_deg == (-10, 10)
    save_overrides({"pan_limits_deg": [-8, 8]})
    assert reload_overrides(path=path).config.follow.pan_limits_deg == (-8, 8)
    path.write_text("follow: {pan_limits_deg: [-30, 30]}")
    assert reload_overrides(path=path).config.follow.pan_limits_deg == (-30, 30)


def test_heads_on_one_i2c_board_have_separate_stop_states():
    first_flags, second_flags = (
        {"camera": "0", "servos": "pca9685:1", "wiring": {"channels": channels}}
        for channels in ([0, 1], [2, 3])
    )
    save_overrides({}, **first_flags)
    assert not reload_overrides(**second_flags).is_stopped
    assert reload_overrides(**first_flags | {"camera": "1", "wiring": {"channels": [1]}}).is_stopped


def test_format_1_overrides_load_completely(tmp_path):
    (tmp_path / "state").mkdir()
    released_path = Path(__file__).parent / "released" / "rig-format-1.changes"
    shutil.copy(released_path, tmp_path / "state" / "head-1ddba441ad6c99b1.changes")
    overrides = reload_overrides(camera="0", servos="visca:udp://127.0.0.1:52099")
    settings = overrides.config.follow
    assert (overrides.is_stopped, overrides.presets) == (True, {"Front door": (7, -3)})
    assert (settings.aim, settings.pan_limits_deg) == ((0.25, 0.33), (-30, 30))
    assert (overrides.config.target, settings.ignore_zones_deg[0][0]) == (
        "color:blue",
        (44.8, 28.8),
    )


def test_stop_persists_after_port_is_renumbered():
    save_overrides({}, camera="0", servos="maestro:/dev/ttyACM7")
    assert reload_overrides(camera="/dev/video0", servos="maestro:/dev/ttyACM8").is_stopped
    assert not reload_overrides(camera="1", servos="maestro:/dev/ttyACM8").is_stopped


def test_stop_and_limits_persist_after_camera_or_channel_change():
    save_overrides({"pan_limits_deg": [-6, 6]}, camera="http://cam/a", servos="maestro:COM3")
    overrides = reload_overrides(
        camera="http://cam/b", servos="maestro:COM3", wiring={"channels": [0]}
    )
    assert (overrides.is_stopped, overrides.config.follow.pan_limits_deg) == (True, (-6, 6))
