"""Detections from another process, and a `Loop` built from a user's own components."""

import json
import time

import cv2
import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

import headctl
from headctl.bench.harness.processes import is_on_target, wait_until
from headctl.config.sources import load_config
from headctl.runtime.simulation import make_sim_camera
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.detectors.boxes import parse_detections
from headctl.vision.detectors.external import ExternalDetector

MALFORMED_DETECTOR_OUTPUTS = ((1, 2, 3, 4), [(1, 2, 3)], [{"x": 1}], "1234", 7)


def detect_boxes(jpeg):
    """Return (x1, y1, x2, y2) of each red object, in pixels."""
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    boxes = [detection.box for detection in headctl.make_detector("color:red")(image)]
    return [[left, top, left + width, top + height] for left, top, width, height in boxes]


def post_detections(server):
    """Run the detector on the latest frame, post the result, and return the request's body."""
    response = server.client.get("/snapshot.jpg")
    body = {"frame": int(response.headers["X-Frame"]), "boxes": detect_boxes(response.content)}
    server.client.post("/detections", json=body)
    return body


def exchange_detections(websocket):
    message = websocket.recv()
    body = {"frame": int.from_bytes(message[:8]), "boxes": detect_boxes(message[8:])}
    websocket.send(json.dumps(body))


def test_detections_over_rest_and_websocket_steer_the_head(server_factory):
    def is_on_target_after_post():
        post_detections(server)
        return server.is_on_target()

    def is_on_target_after_exchange():
        exchange_detections(websocket)
        return server.is_on_target()

    with server_factory(target="external") as server:
        response = server.client.post("/detections", json={"frame": 10**6, "boxes": []})
        assert "was not handed out" in response.json()["detail"]
        wait_until(is_on_target_after_post)
        server.client.patch("/sim", json={"drag": [0.1, 0]})
        with connect(f"ws://{server.address}/v1/detections", proxy=None) as websocket:
            wait_until(lambda: not is_on_target_after_exchange())
            wait_until(is_on_target_after_exchange)


def test_parse_detections_accepts_yolo_rows():
    rows = np.array([[10, 20, 30, 100, 0.9, 15], [0] * 6], np.float32)
    assert parse_detections(rows, 640, 480) == (headctl.Sighting(20, 60, 40, (10, 20, 20, 80)),)
    assert parse_detections(np.zeros((0, 4)), 640, 480) == parse_detections(None, 640, 480) == ()


@pytest.mark.parametrize(
    ("detector_output", "expected_pattern"),
    [
        *((output, "x2, y2. rows") for output in MALFORMED_DETECTOR_OUTPUTS),
        ([(300, 200, 40, 40)], "bottom right"),
        ([(0.4, 0.3, 0.6, 0.9)], "not in fractions"),
        ([headctl.Sighting(0.95, 0.5, 0.2)], "not in fractions"),
        ([(1000, 900, 1200, 1000)], "640×480"),
        ([(np.nan, 1, 20, 20)], "640×480"),
    ],
)
def test_parse_detections_error_names_the_expected_format(detector_output, expected_pattern):
    with pytest.raises(ValueError, match=expected_pattern):
        parse_detections(detector_output, 640, 480)


def test_external_detector_warns_of_late_detections():
    detector = ExternalDetector()
    for frame_index, age_s in enumerate((9, -9)):
        detector.register_frame(Frame(None, time.perf_counter() - age_s, frame_index))
        detector.submit_detections(frame_index, ())
        assert bool(detector.warning) == (age_s > 0)


@pytest.mark.parametrize("component_name", ["camera", "detector", "servos", "store"])
def test_loop_rejects_a_string_component_with_an_example(component_name):
    camera = make_sim_camera(load_config())
    components = {"camera": camera, "detector": lambda image: [], "servos": camera.servos}
    with pytest.raises(TypeError, match=rf"{component_name}: .*\("):
        headctl.Loop(**components | {component_name: "0"})


def test_loop_rejects_limits_for_only_one_joint():
    camera = make_sim_camera(load_config())
    camera.servos.limits_deg = (-40, 40)
    with pytest.raises(ValueError, match="pan low, high"):
        headctl.Loop(camera, lambda image: [], camera.servos).__enter__()


def test_requests_validate_their_arguments_on_construction():
    assert headctl.Move("5") == headctl.Move(5.0, None)
    for request_class, *arguments in (
        (headctl.Move, "left"),
        (headctl.Look, 320, 240),
        (headctl.Pick, (320, 240)),
        (headctl.Learn, -1),
        (headctl.Configure, "smooth"),
    ):
        with pytest.raises(ValueError, match=request_class.__name__):
            request_class(*arguments)


def test_custom_loop_is_served_and_reports_the_target_bearing(learned_model, tmp_path):
    camera = make_sim_camera(load_config())
    camera.servos.head.targets[0].motion = lambda time_s: (2 * time_s, 3)
    detector = headctl.make_detector("color:red")
    store = headctl.Store(tmp_path, "custom")
    store.save(learned_model)
    with (
        headctl.Loop(camera, detector, camera.servos, store=store) as loop,
        headctl.serve(loop, port=0) as page_url,
        httpx.Client(base_url=page_url, trust_env=False) as client,
    ):
        wait_until(lambda: is_on_target(client) and camera.servos.get_time_s() > 3)
        for _ in range(9):
            wait_until(lambda: is_on_target(client))
            status = client.get("/v1/status").json()
        client.put("/v1/target", json={"target": "aruco"})
        assert client.delete("/v1/settings").is_success
        assert client.get("/v1/target").json() == {"target": "your own"}
    assert status["bearing"]["pan_deg"] == pytest.approx(status["pose"]["pan_deg"], abs=3)
    assert status["bearing"]["tilt_deg"] == pytest.approx(status["pose"]["tilt_deg"], abs=3)
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("repeats_last_frame", "expected_warning"),
    [(False, "no detections"), (True, "repeats an old frame")],
)
def test_status_warns_when_external_detections_stop_or_repeat_a_frame(
    server_factory, repeats_last_frame, expected_warning
):
    def is_present_after_post():
        last_body.update(post_detections(server))
        return server.get_status()["present"]

    def is_target_absent():
        if repeats_last_frame:
            server.client.post("/detections", json=last_body)
        return not server.get_status()["present"]

    last_body = {}
    with server_factory(target="external") as server:
        wait_until(is_present_after_post)
        wait_until(is_target_absent)
        assert server.get_status()["mode"] != "tracking"
        assert expected_warning in server.get_status()["warnings"][0]
        wait_until(lambda: is_present_after_post() and not server.get_status()["warnings"])
