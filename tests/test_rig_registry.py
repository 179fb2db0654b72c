"""Claiming a rig, and migrating its state when its address overrides. No camera is contacted."""

import shutil
from pathlib import Path

import pytest

from headctl.config.sources import load_config
from headctl.errors import ConfigError
from headctl.runtime.ptz_link import make_ptz_link
from headctl.storage.overrides import RuntimeOverrides
from headctl.storage.rig_registry import claim_rig

RELEASED_DIRECTORY = Path(__file__).parent / "released"


@pytest.fixture
def make_config(unused_port):
    def make_visca_config(host, scheme="udp", **flags):
        return load_config(camera="0", servos=f"visca:{scheme}://{host}:{unused_port}", **flags)

    return make_visca_config


def save_state(config):
    with claim_rig(config, "test", is_stoppable=True) as registry:
        registry.confirm_new_rig()
        overrides = RuntimeOverrides(config)
        overrides.is_stopped = True
        overrides.presets = {"door": (1, 2)}
        overrides.set_overrides({"pan_limits_deg": [-10, 10]})
        overrides.save()
        make_ptz_link(config)._on_centre((400, 0))


def load_state(config):
    """Return the registry's warning, and whether all the state from `save_state` was loaded."""
    with claim_rig(config, "test", is_stoppable=True) as registry:
        overrides = RuntimeOverrides(config)
        state = overrides.is_stopped, overrides.presets, overrides.config.follow.pan_limits_deg
        is_complete = state == (True, {"door": (1, 2)}, (-10, 10))
        return registry.warning, is_complete and make_ptz_link(config)._centre == (400, 0)


def test_second_claim_is_refused_for_any_host_alias_and_state_directory(make_config, tmp_path):
    with claim_rig(make_config("127.0.0.1"), "the first"):
        second_config = make_config("localhost", "tcp", state_dir=tmp_path / "other")
        with (
            pytest.raises(OSError, match=r"in use by the first \(process \d+"),
            claim_rig(second_config, ""),
        ):
            pass
        assert load_state(make_config("127.0.0.2")) == (None, False)
    assert load_state(second_config) == (None, False)


def test_state_persists_under_host_alias(make_config):
    save_state(make_config("127.0.0.1"))
    for host in ("localhost", "127.0.0.1", "LOCALHOST"):
        assert load_state(make_config(host)) == (None, True)


def test_unknown_address_is_unconfirmed_until_carried_over(make_config):
    old_config = make_config("127.0.0.1")
    save_state(old_config)
    new_config = make_config("127.0.0.2")
    warning, _ = load_state(new_config)
    make_ptz_link(new_config)._on_centre((0, 0))  # as a start in `stopped` does
    assert load_state(new_config) == (warning, False)
    assert old_config.servos in warning
    with pytest.raises(ConfigError, match="carry-over"), claim_rig(new_config, "learn"):
        pass
    with pytest.raises(ConfigError, match="no saved rig"):
        load_state(make_config("127.0.0.2", carry_over="00000000"))
    rig_id = warning.partition("--carry-over ")[2][:8]
    carry_over_config = make_config("127.0.0.2", carry_over=rig_id)
    for config in (carry_over_config, carry_over_config, new_config):
        assert load_state(config) == (None, True)


def test_new_rig_does_not_modify_saved_rig(make_config):
    save_state(make_config("127.0.0.1"))
    assert load_state(make_config("127.0.0.2", carry_over="none")) == (None, False)
    assert load_state(make_config("127.0.0.2")) == (None, False)
    assert load_state(make_config("127.0.0.1")) == (None, True)


def test_running_rig_and_other_driver_are_not_candidates(make_config):
    saved_config = make_config("127.0.0.1")
    save_state(saved_config)
    with claim_rig(saved_config, "test"):
        assert load_state(make_config("127.0.0.2")) == (None, False)
    with claim_rig(load_config(camera="0", servos="maestro:COM77"), "test") as registry:
        assert registry.warning is None


def test_state_persists_after_serial_port_is_renumbered(tmp_path):
    save_state(load_config(camera="0", servos=f"visca:{tmp_path}/ttyUSB0"))
    assert load_state(load_config(camera="0", servos=f"visca:{tmp_path}/ttyUSB1")) == (None, True)


def test_format_1_files_are_found_under_alias_or_offered_for_carry_over(tmp_path):
    (tmp_path / "state").mkdir()
    for suffix in ("changes", "centre"):
        shutil.copy(
            RELEASED_DIRECTORY / f"rig-format-1.{suffix}",
            tmp_path / "state" / f"head-1ddba441ad6c99b1.{suffix}",
        )
    moved_config, alias_config = (
        load_config(camera="0", servos=f"visca:udp://{host}:52099")
        for host in ("127.0.0.2", "localhost")
    )
    assert "--carry-over 1ddba441" in load_state(moved_config)[0]
    assert load_state(alias_config)[0] is None
    assert RuntimeOverrides(alias_config).presets == {"Front door": (7, -3)}
    assert make_ptz_link(alias_config)._centre == (0, 0)
