"""The built-in detectors, on public footage and synthetic images."""

import weakref
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from headctl.bench.suites.footage import run_footage_trial
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.detectors.colour import COLOURS, sample_colour
from headctl.vision.detectors.markers import parse_marker
from headctl.vision.detectors.models import YUNET
from headctl.vision.detectors.registry import normalise_target, parse_target
from sim import scene

FACE_CLIP = "walk.mkv"
PERSON_CLIP = "one-by-one-person-detection.mp4"
FACE_PX = (313, 139)  # model-labelled, in frame 0 of FACE_CLIP
HEAD_PX = (458, 45)  # model-labelled, in frame 300 of PERSON_CLIP


def read_clip_frame(data_directory, clip_name, frame_index=0):
    clip = ClipCamera(str(data_directory / "footage" / clip_name))
    clip.open()
    return next(islice(clip.frames, frame_index, None))


def make_test_detector(target, data_directory=None):
    model_directory = data_directory / "models" if data_directory else None
    return parse_target(normalise_target(target))(model_directory)


def apply_mounting(image, point_px, roll_deg, is_mirrored):
    """Return `image` and `point_px` as a rolled, and optionally mirrored, camera captures them."""
    height, width = image.shape[:2]
    side_px = max(image.shape)
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), roll_deg, 1)
    transform[:, 2] += (side_px - width) / 2, (side_px - height) / 2
    if is_mirrored:
        transform[0] = (0, 0, side_px) - transform[0]
    warped_image = cv2.warpAffine(image, transform, (side_px, side_px), borderValue=(128,) * 3)
    return warped_image, transform @ (*point_px, 1)


def detect_largest_target(detector, image, frame_count=30):
    """Run `detector` on `image` `frame_count` times, and return the largest detection's point."""
    for _ in range(frame_count):
        detections = detector(image)
    largest_detection = max(detections, key=lambda detection: detection.size_px)
    return largest_detection.x_px, largest_detection.y_px


@pytest.mark.parametrize(
    ("roll_deg", "is_mirrored"), [(0, False), (90, True), (180, False), (270, False), (140, True)]
)
def test_faces_and_people_are_detected_at_any_roll(data_directory, roll_deg, is_mirrored):
    image = read_clip_frame(data_directory, FACE_CLIP)
    image, face_px = apply_mounting(image, FACE_PX, roll_deg, is_mirrored)
    detector = make_test_detector("face", data_directory)
    assert detect_largest_target(detector, image) == pytest.approx(face_px, abs=8)

    image = read_clip_frame(data_directory, PERSON_CLIP, 300)
    image, head_px = apply_mounting(image, HEAD_PX, roll_deg, is_mirrored)
    detector = make_test_detector("person", data_directory)
    assert detect_largest_target(detector, image) == pytest.approx(head_px, abs=45)


def test_small_face_is_detected_in_a_large_image(data_directory):
    face_image = read_clip_frame(data_directory, FACE_CLIP)
    image = np.full((1080, 1920, 3), 128, np.uint8)
    image[700:940, 1400:1720] = cv2.resize(face_image, (320, 240), interpolation=cv2.INTER_AREA)
    detector = make_test_detector("face", data_directory)
    assert detect_largest_target(detector, image) == pytest.approx((1556, 770), abs=5)


def test_empty_room_gives_no_detections_over_the_whole_search_schedule(data_directory):
    image = read_clip_frame(data_directory, PERSON_CLIP, 20)
    for target in ("face", "person"):
        detector = make_test_detector(target, data_directory)
        assert not any(detector(image) for _ in range(84))


def test_face_is_detected_in_successive_grey_portrait_and_odd_sized_frames(data_directory):
    image = read_clip_frame(data_directory, FACE_CLIP)
    detector = make_test_detector("face", data_directory)
    grey_image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    for variant_image, expected_px in (
        (grey_image, FACE_PX),
        (image[:, 200:431], (113, 139)),
        (cv2.resize(image, (1281, 961)), (626, 278)),
    ):
        detected_px = detect_largest_target(detector, variant_image, frame_count=4)
        assert detected_px == pytest.approx(expected_px, abs=8)


@pytest.mark.parametrize("target", ["color:red", "aruco", "face", "person"])
def test_detector_accepts_a_three_pixel_frame(data_directory, target):
    detector = make_test_detector(target, data_directory)
    assert not detector(np.full((1, 3, 3), 99, np.uint8))


@pytest.mark.parametrize("name", COLOURS)
def test_colour_is_detected_by_name_and_by_sample(name):
    image = np.full((240, 320, 3), (200, 190, 165), np.uint8)
    cv2.circle(image, (80, 60), 20, COLOURS[name].typical_bgr, cv2.FILLED)
    for target in (f"Color:{name.upper()}", f"color:{sample_colour(image, 0.25, 0.25)}"):
        detected_px = detect_largest_target(make_test_detector(target), image, frame_count=1)
        assert detected_px == pytest.approx((80.5, 60.5), abs=1)


@pytest.mark.parametrize(
    "specification", ["7", "apriltag_36h11:7", "7:DICT_6X6_250", "aruco_original"]
)
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_marker_is_detected_in_any_dictionary_and_when_mirrored(specification, is_mirrored):
    _, dictionary_id = parse_marker(specification.lower())
    marker_image = scene.make_marker_sprite(7, dictionary_id)[..., :3]
    image = np.pad(marker_image, ((50, 238), (300, 148), (0, 0)))
    image, centre_px = apply_mounting(image, (396, 146), 100, is_mirrored)
    detector = make_test_detector(f"aruco:{specification}")
    assert detect_largest_target(detector, image, frame_count=2) == pytest.approx(centre_px, abs=2)
    assert not make_test_detector("aruco:8")(image)


def test_unknown_label_error_suggests_similar_labels():
    with pytest.raises(ValueError, match="nearest are bottle"):
        normalise_target("object:botle")
    with pytest.raises(ValueError, match="cell phone"):
        normalise_target("object:phone")


def test_selection_is_tracked_then_lost_under_occlusion_then_reacquired(data_directory):
    image = read_clip_frame(data_directory, FACE_CLIP)
    detector = make_test_detector("select", data_directory)
    assert not detector(image)

    detector.select_box(image, (0.44, 0.2, 0.1, 0.18))
    tracked_px = detect_largest_target(detector, np.roll(image, 20, axis=1), frame_count=3)
    assert tracked_px == pytest.approx((333, 139), abs=8)

    occluded_image = image.copy()
    occluded_image[60:220, 240:400] = image[300:460, :160]
    assert not any(detector(occluded_image) for _ in range(10))

    reacquired_px = detect_largest_target(detector, np.roll(image, -200, axis=1), frame_count=5)
    assert reacquired_px == pytest.approx((113, 139), abs=10)


@pytest.mark.parametrize(
    ("clip_name", "target", "duration_s"),
    [
        ("face-demographics-walking-and-pause.gif", "face", 20),
        ("bottle-detection.mp4", "object:bottle", 16),
    ],
)
@pytest.mark.slow
def test_virtual_head_does_not_switch_between_three_similar_targets(
    data_directory, clip_name, target, duration_s
):
    detector = make_test_detector(target, data_directory)
    result = run_footage_trial(data_directory / "footage" / clip_name, detector, duration_s)
    assert result.target_switch_count == 0
    assert result.on_target_fraction > 0.9


def test_virtual_head_learns_on_one_of_two_small_moving_faces(data_directory):
    path = data_directory / "footage" / "face-demographics-walking.gif"
    result = run_footage_trial(path, make_test_detector("face", data_directory), 14)
    assert result.tracking_start_s < 8


@pytest.mark.parametrize(
    "sequence_name", ["Freeman1", pytest.param("Girl", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_virtual_head_learns_on_a_moving_person_despite_camera_shake(data_directory, sequence_name):
    path = data_directory / "sequences" / sequence_name
    detector = make_test_detector("face", data_directory)
    result = run_footage_trial(path, detector, 11, 100, has_camera_shake=True)
    assert result.tracking_start_s < 8
    assert result.model_alarm_count == 0


@pytest.mark.slow
def test_virtual_head_waits_in_an_empty_room_then_tracks_people(data_directory):
    detector = make_test_detector("person", data_directory)
    result = run_footage_trial(data_directory / "footage" / PERSON_CLIP, detector, 40)
    assert result.tracking_start_s < 8
    assert result.model_alarm_count == 0
    assert result.on_target_fraction > 0.9


def test_unavailable_model_error_names_the_file_url_and_setting(tmp_path, unused_port):
    model_file = replace(YUNET, url=f"http://127.0.0.1:{unused_port}/model.onnx")
    corrupt_directory = tmp_path / "corrupt"
    corrupt_directory.mkdir()
    (corrupt_directory / YUNET.name).write_text("not a model")
    expected_pattern = rf"yunet_2023mar.onnx.*127.0.0.1:{unused_port}.*HEADCTL_MODELS"
    with pytest.raises(OSError, match=expected_pattern):
        model_file.download_file(tmp_path)
    with pytest.raises(OSError, match=expected_pattern):
        model_file.resolve_path(corrupt_directory)


@pytest.mark.parametrize("target", ["select", "face"])
def test_target_is_kept_when_the_frame_size_changes(data_directory, target):
    detector = make_test_detector(target, data_directory)
    image = read_clip_frame(data_directory, FACE_CLIP)
    if target == "select":
        detector.select_box(image, (FACE_PX[0] / 640 - 0.06, FACE_PX[1] / 480 - 0.1, 0.12, 0.2))
    for scale_x, scale_y in ((1, 1), (0.5, 0.5), (2, 1.5), (1, 1)):
        resized_image = cv2.resize(image, None, fx=scale_x, fy=scale_y)
        detected_px = detect_largest_target(detector, resized_image, frame_count=2)
        assert np.divide(detected_px, (scale_x, scale_y)) == pytest.approx(FACE_PX, abs=10)


@pytest.mark.parametrize("target", ["face", "person", "select", "aruco", "color:red"])
def test_detector_is_freed_without_garbage_collection(data_directory, target):
    detector = make_test_detector(target, data_directory)
    detector(np.full((48, 64, 3), 99, np.uint8))
    weak_reference = weakref.ref(detector)
    del detector
    assert weak_reference() is None
