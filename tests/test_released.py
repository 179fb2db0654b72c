"""Backward compatibility with the files that each release wrote.

test_model_store.py and test_recording.py cover the models and recordings of format 1.
"""

import json
import math
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from ruamel.yaml import YAML

from firmware_bridge.servo.arduino import ArduinoDriver
from headctl.config.sources import load_config
from headctl.control.messages import FitResult, LoadModel, Request
from headctl.learning import ActorCritic, Network, NeuralGas
from headctl.recording import schema
from headctl.recording.reader import COLUMN_NAMES, read_recording
from headctl.storage.model_schema import HeadData
from headctl.storage.model_store import Store
from sim.devices import BOARDS
from tests.firmware_bridge.fakes import FakeJoints, FakeSerialPort

RELEASED_DIRECTORY = Path(__file__).parent / "released"
RECORDING_NAMES = ["servo-format-2", "ptz-format-2", "servo-format-3"]
LEARNER_CLASSES = {"gas": NeuralGas, "network": Network, "actor": ActorCritic}
EXPECTED_OUTPUTS = {
    f"{name}-format-{version}": outputs
    for version in (1, 2)
    for name, outputs in json.loads(
        (RELEASED_DIRECTORY / f"learners-format-{version}.json").read_text()
    ).items()
}


def continue_training(learner):
    """Train `learner` on 20 fixed points, and return its predictions for the first three."""
    points = np.random.default_rng(0).uniform(-1, 1, (400, 2))[380:]
    for point in points:
        if isinstance(learner, NeuralGas):
            action = learner.propose(point)
            learner.reinforce(point, action, abs(action[0] - point[0] * point[1]))
        elif isinstance(learner, Network):
            activations = learner.forward(point)
            learner.backward(activations, point[0] * point[1] / 2 - activations.outputs)
        else:
            choice = learner.choose(point)
            learner.reinforce(choice, 1 - abs(choice.action[0] - point[0]) / 2, None)
    if isinstance(learner, ActorCritic):
        return learner.predict_action(points[:3])
    return learner.predict(points[:3])


def read_recording_lines(name):
    return (RELEASED_DIRECTORY / f"recording-{name}.jsonl").read_bytes().splitlines()


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_released_learner_continues_training_with_same_outputs(name, tmp_path):
    learner_class = LEARNER_CLASSES[name.split("-")[0]]
    learner = learner_class.load(RELEASED_DIRECTORY / f"{name}.npz")
    learner.save(tmp_path / "resaved")
    for loaded_learner in (learner, learner_class.load(tmp_path / "resaved")):
        assert continue_training(loaded_learner).ravel() == pytest.approx(EXPECTED_OUTPUTS[name])


@pytest.mark.parametrize("actuator", ["servo", "ptz"])
def test_format_2_model_round_trips_every_field(actuator, tmp_path):
    store = Store(tmp_path, "rig")
    store.path.write_bytes((RELEASED_DIRECTORY / f"head-{actuator}-format-2.json").read_bytes())
    expected = json.loads(store.path.read_bytes())
    loaded = json.loads(HeadData.from_head_model(store.load()).model_dump_json())
    assert expected["actor" if actuator == "servo" else "speeds"]
    assert flatten_json(loaded) == pytest.approx(flatten_json(expected), rel=1e-5, abs=1e-9)


def flatten_json(value, path=""):
    """Return {path: number} for nested JSON, with infinity for null."""
    if not isinstance(value, dict | list):
        return {path: math.inf if value is None else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, item in items:
        leaves |= flatten_json(item, f"{path}/{key}")
    return leaves


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_recording_is_read_completely_and_only_format_3_is_replayed(name):
    lines = read_recording_lines(name)
    recording = read_recording(lines)
    assert (recording.first_invalid_line_number, len(recording.rows)) == (None, len(lines) - 1)
    is_format_3 = name.endswith("format-3")
    assert recording.is_replayed == is_format_3
    for column_name in ("gas_sample_count", "mean_reward_px"):
        assert np.isfinite(recording.rows[:, COLUMN_NAMES.index(column_name)]).any() == is_format_3


@pytest.mark.parametrize("location", ["header", "request"])
def test_model_of_format_2_recording_is_read_without_replay(location):
    header, *steps = map(json.loads, read_recording_lines("servo-format-2")[:4])
    model_fields = json.loads((RELEASED_DIRECTORY / "head-servo-format-2.json").read_bytes())
    if location == "header":
        header["head"] = model_fields
    else:
        steps[1][2].append([schema.MODEL_REQUEST, model_fields])
    recording = read_recording(json.dumps(item).encode() for item in [header, *steps])
    assert len(recording.rows) == len(steps)
    assert recording.model.gas.sample_count == model_fields["samples"]


def test_first_release_config_loads_with_same_values(monkeypatch):
    monkeypatch.delenv("HEADCTL_STATE_DIR")
    path = RELEASED_DIRECTORY / "config-format-1.yaml"
    config = load_config(path)
    expected = YAML(typ="safe").load(path)
    assert config.token.get_secret_value() == expected.pop("token")
    assert config.model_dump(mode="json", exclude_unset=True, exclude={"token"}) == expected


def test_arduino_driver_bytes_match_protocol_1():
    board = BOARDS["arduino"](FakeJoints())
    handle_bytes = board.handle_bytes
    exchanges = []  # (request, reply), in hexadecimal

    def record_exchange(request):
        reply = handle_bytes(request)
        exchanges.append((request.hex(), reply.hex()))
        return reply

    board.handle_bytes = record_exchange
    driver = ArduinoDriver(FakeSerialPort(board), ArduinoDriver.default_wiring)
    driver.start()
    driver.send_position((1600, 1400))
    driver.poll_status()
    expected_exchanges = json.loads((RELEASED_DIRECTORY / "arduino-protocol-1.json").read_text())
    for direction in (0, 1):
        actual_hex = "".join(exchange[direction] for exchange in exchanges)
        assert actual_hex == "".join(exchange[direction] for exchange in expected_exchanges)


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_recorded_observations_and_requests_round_trip(name):
    _, *step_lines = read_recording_lines(name)
    for _, observation_fields, requests, *_ in map(json.loads, step_lines):
        if observation_fields:
            encoded = schema.encode_observation(schema.decode_observation(*observation_fields))
            assert json.loads(json.dumps(encoded)) == observation_fields
        for request_name, fields in requests:
            if request_name in schema.REQUEST_SCHEMAS:
                encoded = schema.encode_request(schema.decode_request(request_name, fields))
                assert json.loads(json.dumps(encoded)) == [request_name, fields]


def test_every_request_type_has_recording_schema():
    schema_types = {request_type for request_type, _ in schema.REQUEST_SCHEMAS.values()}
    assert schema_types | {LoadModel, FitResult} == set(get_args(Request))
