"""Target identity, with the real detectors on public footage."""

import cv2
import numpy as np
import pytest

from headctl.bench.harness.public_data import (
    BOTTLES_CLIP,
    THREE_FACES_CLIP,
    load_detector,
    read_frames,
)
from headctl.bench.suites import target_identity
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.detectors.patch import Detection
from headctl.vision.detectors.registry import normalise_target
from headctl.vision.tracklets.appearance import (
    HEAD_AND_CHEST_GRIDS,
    compute_descriptor,
    compute_similarity,
)


@pytest.mark.parametrize("target", ["select", "face"])
@pytest.mark.slow
def test_target_stays_inside_labelled_face_box(data_directory, target):
    inside_fraction, outside_fraction = target_identity.score_sequence(
        data_directory, target, "Freeman1"
    )
    assert inside_fraction > 0.9
    assert outside_fraction < 0.02


@pytest.mark.parametrize(
    ("case_name", "should_reacquire"),
    [pytest.param("a person", False, marks=pytest.mark.slow), ("the middle bottle", True)],
)
@pytest.mark.slow
def test_selection_is_lost_on_leaving_image_and_not_replaced(
    data_directory, case_name, should_reacquire
):
    reported_s, is_reacquired = target_identity.measure_reacquisition_after_absence(
        data_directory, case_name
    )
    assert reported_s < 1
    assert is_reacquired == should_reacquire


@pytest.mark.parametrize(
    "make_scenario",
    [
        target_identity.make_portrait_scenario,
        target_identity.make_occlusion_scenario,
        target_identity.make_head_turn_scenario,
    ],
)
@pytest.mark.slow
def test_head_is_off_expected_face_for_under_two_seconds(data_directory, make_scenario):
    off_target_intervals_s = target_identity.run_simulated_scenario(
        data_directory, make_scenario, 1
    )
    assert np.diff(off_target_intervals_s).sum() < 2


def test_descriptors_match_same_person_at_half_brightness(data_directory):
    detections = [
        Detection(face.centre_x_px, face.centre_y_px, face.size_px)
        for face in target_identity.FACE_ANNOTATIONS
        if face.clip_name == THREE_FACES_CLIP
    ]

    def compute_descriptors(frame_index, brightness):
        (image,) = read_frames(data_directory, THREE_FACES_CLIP, 1, frame_index)
        image = cv2.convertScaleAbs(image, alpha=brightness)
        return [
            compute_descriptor(image, detection, HEAD_AND_CHEST_GRIDS) for detection in detections
        ]

    references = compute_descriptors(40, brightness=1)
    similarities = [
        [compute_similarity(dimmed, reference) for reference in references]
        for dimmed in compute_descriptors(42, brightness=0.5)
    ]
    assert np.argmax(similarities, axis=1).tolist() == [0, 1, 2]


def test_object_target_accepts_class_list_and_bare_class_suggests_prefix(data_directory):
    (image,) = read_frames(data_directory, BOTTLES_CLIP, 1)
    assert load_detector(data_directory, normalise_target("object:Cat, bottle"))(image)
    assert not load_detector(data_directory, "object:cat,dog")(image)
    with pytest.raises(ValueError, match="did you mean object:cat"):
        normalise_target("cat")


def test_image_directory_plays_in_numeric_order(tmp_path):
    for number in (10, 2, 1):
        cv2.imwrite(str(tmp_path / f"shot {number}.png"), np.full((24, 32, 3), number, np.uint8))
    (tmp_path / "notes.txt").write_text("not an image")
    clip = ClipCamera(str(tmp_path))
    clip.open()
    assert [next(clip.frames)[0, 0, 0] for _ in range(3)] == [1, 2, 10]
