"""The control loop's handling of requests and of component errors."""

import time
from dataclasses import replace
from functools import partial
from itertools import repeat
from operator import length_hint

import numpy as np
import pytest

from headctl.bench.harness.processes import wait_until
from headctl.config.sources import load_config
from headctl.control import messages
from headctl.control.messages import Mode, Stop
from headctl.errors import Refused
from headctl.observation import Sighting
from headctl.runtime.factory import Application
from headctl.runtime.loop import Loop
from headctl.vision.detectors.registry import parse_target
from sim import scene
from sim.live import simulated_head
from sim.specs import draw_head

INVALID_IMAGES = [None, np.zeros((0, 0, 3), np.uint8), np.full((48, 64, 3), np.nan), "text"]
INVALID_DETECTIONS = [
    None,
    np.array([]),
    [Sighting(np.nan, 1, 1)],
    [Sighting(1, 1, np.inf)],
    [(1, 2)],
    7,
]
NO_FAULT = object()


class FaultInjectingRig:
    """A simulated head that serves as the camera, the detector and the servo driver.

    `faults` maps a component's name to an iterator. Each call consumes one item: an exception is
    raised, and any other item is returned as the result.
    """

    def __init__(self):
        self.sim_camera = simulated_head(
            draw_head("hobby", 0), lambda time_s: (5, 3), scene.ball(), 0
        )
        self.limits_deg = self.sim_camera.servos.limits_deg
        self.start = self.sim_camera.servos.start
        self.faults = {}
        self.open_count = 0
        self.setpoints_deg = []
        self.loop = None
        self._detector = parse_target("color:red")(None)

    @property
    def mode(self):
        return self.loop.snapshot.report.mode

    def call_or_inject_fault(self, component_name, function, *arguments):
        fault = next(self.faults.get(component_name, iter(())), NO_FAULT)
        if fault is NO_FAULT:
            return function(*arguments)
        if isinstance(fault, Exception):
            raise fault
        return fault

    def open(self):
        self.open_count += 1

    def close(self):
        pass

    def read(self):
        image = self.sim_camera.read()
        return self.call_or_inject_fault("camera", lambda: image)

    def detect_targets(self, image):
        return self.call_or_inject_fault("detector", self._detector, image)

    def move(self, setpoint_deg):
        self.call_or_inject_fault("driver", self.sim_camera.servos.move, setpoint_deg)
        self.setpoints_deg.append(setpoint_deg)


@pytest.fixture
def rig():
    rig = FaultInjectingRig()
    with Loop(rig, rig.detect_targets, rig) as loop:
        rig.loop = loop
        yield rig


def test_post_rejects_non_request_and_refuses_after_exit():
    with Application(load_config()).loop as loop, pytest.raises(TypeError, match="not a request"):
        loop.post(Stop)
    with pytest.raises(Refused, match="ended"):
        loop.post(Stop()).result(5)


def test_isolated_component_errors_cause_no_fault(rig, monkeypatch):
    observed_modes = set()

    def is_fault_consumed(component_name):
        observed_modes.add(rig.mode)
        return length_hint(rig.faults[component_name]) == 0

    def inject_isolated_faults(component_name, *faults):
        for fault in (ZeroDivisionError(), *faults):
            rig.faults[component_name] = iter([fault])
            wait_until(partial(is_fault_consumed, component_name))
            time.sleep(0.1)

    faulty_fit = partial(rig.call_or_inject_fault, "fit", messages.fit_initial_model)
    monkeypatch.setattr(messages, "fit_initial_model", faulty_fit)
    inject_isolated_faults("driver", OSError())
    inject_isolated_faults("fit")
    inject_isolated_faults("camera", *INVALID_IMAGES)
    inject_isolated_faults("detector", *INVALID_DETECTIONS)
    wait_until(lambda: rig.mode is Mode.TRACKING and (rig.loop.snapshot.report.error_px or 99) < 10)
    assert Mode.FAULT not in observed_modes
    assert rig.open_count == 1


@pytest.mark.parametrize("component_name", ["camera", "detector", "driver"])
def test_persistent_component_error_holds_head_until_recovery(rig, component_name):
    rig.faults[component_name] = repeat(ZeroDivisionError("injected"))
    expected_reason = f"{component_name} keeps failing: ZeroDivisionError"
    wait_until(lambda: expected_reason in rig.loop.snapshot.report.reason)
    assert (rig.mode, rig.loop.snapshot.failure) == (Mode.FAULT, None)
    setpoint_count = len(rig.setpoints_deg)
    time.sleep(0.2)
    assert len(rig.setpoints_deg) == setpoint_count
    del rig.faults[component_name]
    wait_until(lambda: rig.mode is not Mode.FAULT and len(rig.setpoints_deg) > setpoint_count + 3)


def test_persistent_non_finite_fit_is_internal_failure(rig, monkeypatch):
    fit_initial_model = messages.fit_initial_model

    def fit_non_finite_model(*arguments):
        model_fit = fit_initial_model(*arguments)
        if model_fit is None:
            return None
        return replace(model_fit, inverse_jacobian=model_fit.inverse_jacobian * np.nan)

    monkeypatch.setattr(messages, "fit_initial_model", fit_non_finite_model)
    assert "not finite" in wait_until(lambda: rig.loop.snapshot.failure)
    assert rig.loop.snapshot.head_model is None
