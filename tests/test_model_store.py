"""Saving, loading and archiving of head models."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from headctl.bench.harness.rig import make_rig
from headctl.config.sources import load_config
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.runtime.factory import make_store
from headctl.storage.autosave import ModelAutosaver
from headctl.storage.model_store import Store
from sim.motions import make_waypoint_motion
from sim.optics import Optics
from sim.specs import draw_head


@pytest.fixture(scope="module")
def head_model():
    step_motion = make_waypoint_motion((7, 5, 3), (7.001, 20, -10))
    return make_rig(draw_head("hobby", 0), step_motion).run_until(10).controller.head_model


@pytest.fixture
def store(tmp_path, head_model):
    store = Store(tmp_path, "rig")
    store.save(head_model)
    return store


def measure_settling_time_s(spec, head_model):
    """Return the time that a rig which starts with `head_model` takes to settle within 15 px."""
    rig = make_rig(spec, lambda time_s: (-15, 10), head_model=head_model).run_until(4)
    return rig.compute_settling_time_s(15)


def test_saved_model_round_trips(store, head_model):
    loaded_model = store.load()
    assert loaded_model.version == head_model.version
    assert loaded_model.gas.sample_count == head_model.gas.sample_count > 0
    assert np.array_equal(loaded_model.gas.cells.edge_ages, head_model.gas.cells.edge_ages)
    assert np.allclose(
        loaded_model.gas.rule.output_covariance, head_model.gas.rule.output_covariance, atol=1e-5
    )


def test_loaded_model_settles_within_one_second(store):
    assert measure_settling_time_s(draw_head("hobby", 0), store.load()) < 1


def test_each_camera_and_servo_pair_has_own_file():
    def get_model_path(camera, servos):
        return make_store(load_config(camera=camera, servos=servos)).path

    rigs = [("0", "maestro:a"), ("1", "maestro:a"), ("0", "maestro:b")]
    assert len({get_model_path(camera, servos) for camera, servos in rigs}) == 3
    old_password_path = get_model_path("rtsp://me:old@cam/1", "maestro:a")
    assert old_password_path == get_model_path("rtsp://me:new@cam/1", "maestro:a")


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: content[:999],
        lambda content: b"",
        lambda content: b"\xff" * 9,
        lambda content: content.replace(b"delay_s", b"x"),
    ],
)
def test_damaged_model_file_is_renamed(store, corrupt_content, caplog):
    damaged_content = corrupt_content(store.path.read_bytes())
    store.path.write_bytes(damaged_content)
    assert store.load() is None
    assert "damaged" in caplog.text
    assert [path.read_bytes() for path in store.path.parent.glob("*.damaged")] == [damaged_content]


def test_load_deletes_stale_temporary_file_and_keeps_recent_one(store, head_model):
    stale_path = Path(f"{store.path}.123.draft")
    recent_path = Path(f"{store.path}.456.draft")
    for path in (stale_path, recent_path):
        path.write_text('{"format": 1, "del')
    os.utime(stale_path, (0, 0))
    assert store.load().version == head_model.version
    assert set(store.path.parent.iterdir()) == {store.path, recent_path}


def test_archive_keeps_newest_and_most_trained_models(store, head_model):
    """Each model is identified by the scale of its inverse Jacobian. Scale 1 is the trained one."""
    inverse_jacobian = head_model.gas.rule.base_inverse_jacobian_deg_per_px
    for scale in range(2, 9):
        gas = HeadGas.from_inverse_jacobian(scale * inverse_jacobian, np.zeros(2))
        store.save(replace(head_model, gas=gas))
        for path in store.path.parent.iterdir():  # some file systems have coarse timestamps
            os.utime(path, (path.stat().st_mtime - 5,) * 2)
    store.save(store.load())
    archived_scales = [
        round(model.gas.rule.base_inverse_jacobian_deg_per_px[0, 0] / inverse_jacobian[0, 0])
        for model in store.load_archived_models()
    ]
    assert archived_scales == [7, 6, 5, 1]


def test_model_is_found_under_rig_alias(head_model, tmp_path, monkeypatch):
    def make_rig_store(camera, port):
        return make_store(load_config(camera=camera, servos=f"maestro:{tmp_path / port}"))

    make_rig_store("0", "ttyACM0").save(head_model)
    assert make_rig_store("/dev/video0", "ttyACM1").load()
    assert not make_rig_store("/dev/video1", "ttyACM0").load()
    for port_name in ("ttyACM0", "ttyACM1", "ttyUSB3"):
        (tmp_path / port_name).touch()
    assert not make_rig_store("0", "ttyACM1").load()

    monkeypatch.setattr("headctl.storage.rig_id.SERIAL_BY_ID_DIRECTORY", tmp_path / "by-id")
    (tmp_path / "by-id").mkdir()
    link = tmp_path / "by-id" / "usb-Pololu"
    link.symlink_to(tmp_path / "ttyACM1")
    make_rig_store("0", "ttyACM1").save(head_model)
    link.unlink()
    link.symlink_to(tmp_path / "ttyUSB3")
    assert make_rig_store("0", "ttyUSB3").load()
    assert make_rig_store("0", "by-id/usb-Pololu").load()


def test_newer_format_is_rejected_and_file_is_unchanged(store):
    newer_content = json.dumps({"format": 99})
    store.path.write_text(newer_content)
    with pytest.raises(OSError, match="newer headctl"):
        store.load()
    assert store.path.read_text() == newer_content


def test_full_disk_keeps_saved_model_and_sets_warning(store, head_model, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    original_content = store.path.read_bytes()
    autosaver = ModelAutosaver(store)
    updated_model = head_model.copy()
    updated_model.gas.rule.local_maps *= 1.01
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    autosaver.update_model(0, updated_model)
    autosaver.close()
    assert "No space" in autosaver.warning
    assert [path.read_bytes() for path in store.path.parent.iterdir()] == [original_content]


def test_format_1_model_loads_and_tracks(tmp_path):
    store = Store(tmp_path, "rig")
    store.path.write_bytes((Path(__file__).parent / "released" / "head-format-1.json").read_bytes())
    model = store.load()
    expected = json.loads(store.path.read_bytes())
    assert model.gas.rule.local_maps.tolist() == [cell["map"] for cell in expected["cells"]]
    output_weights = model.actor.network.output_weights.ravel().tolist()
    assert output_weights == expected["actor"]["output_weights"]
    assert model.plant_model.delay_s == expected["delay_s"]
    for joint, expected_fields in zip(model.plant_model.joints, expected["joints"], strict=True):
        loaded_fields = {
            "lag_s": joint.lag_s,
            "top_speed_deg_s": joint.max_speed_deg_s,
            "dead_band_deg": joint.dead_band_deg,
            "backlash_deg": joint.backlash_deg,
        }
        assert loaded_fields == pytest.approx(expected_fields)
    base_spec = draw_head("hobby", 0)
    training_spec = replace(  # the mounting on which the model was learned
        base_spec,
        pan=replace(base_spec.pan, scale=1),
        tilt=replace(base_spec.tilt, scale=-1),
        has_swapped_channels=False,
        optics=Optics(62, 0.9, 194.9, is_mirrored=True),
        camera_delay_s=0.062,
    )
    assert measure_settling_time_s(training_spec, model) < 1
    store.save(model)
    assert store.load().version == model.version


@pytest.mark.parametrize(
    ("camera", "file_name"),
    [
        ("0", "head-6fd41f60c06da6b8.json"),
        ("/dev/video0", "head-fd9008dfe7cc104f.json"),
        ("http://cam/v?loginpas=S", "head-c96fa4dbd9e798f2.json"),
        ("http://cam/v?password=SE@CRET", "head-d0fed0e54a88ac20.json"),
    ],
)
def test_model_is_found_under_first_release_file_name(store, camera, file_name):
    config = load_config(camera=camera, servos="maestro:/dev/ttyACM0", state_dir=store.path.parent)
    store.path.rename(store.path.with_name(file_name))
    assert make_store(config).load()
