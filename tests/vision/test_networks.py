"""The networks at other input sizes, against OpenCV's implementations."""

import cv2
import numpy as np
import pytest

from headctl.bench.harness.public_data import PEOPLE_CLIP, THREE_FACES_CLIP, read_frames
from headctl.vision.detectors.faces import FaceDetector
from headctl.vision.detectors.models import FASTEST_DET, YUNET
from headctl.vision.detectors.objects import ObjectDetector


def test_faces_match_those_of_opencv_decoder(data_directory):
    model_path = YUNET.resolve_path(data_directory / "models")
    detector = FaceDetector(model_path)
    size_px = detector.full_frame_size_px
    image = cv2.resize(read_frames(data_directory, THREE_FACES_CLIP, 1, 40)[0], size_px)
    reference = cv2.FaceDetectorYN.create(str(model_path), "", size_px, detector.min_tracking_score)
    _, expected_rows = reference.detect(image)

    faces = detector.detect_in_patch(image)
    assert len(faces) == len(expected_rows) == 3
    for face, row in zip(faces, expected_rows, strict=True):
        assert face.point_px == pytest.approx(row[:2] + row[2:4] / 2, abs=0.01)
        assert face.sides_px == pytest.approx(row[2:4], abs=0.01)
        assert face.centroid_offset_x == pytest.approx((face.x_px - row[8]) / row[2], abs=0.001)
        assert face.score == pytest.approx(row[-1], abs=0.001)


def test_person_has_the_same_box_in_a_cropped_input(data_directory):
    detector = ObjectDetector(FASTEST_DET.resolve_path(data_directory / "models"), [0])
    image = cv2.resize(read_frames(data_directory, PEOPLE_CLIP, 1, 300)[0], (256, 144))
    image = np.pad(image, ((32, 176), (0, 96), (0, 0)), "edge")
    (full_frame,) = detector.detect_in_patch(image)
    (cropped,) = detector.detect_in_patch(image[:192, 64:256])
    assert (cropped.x_px + 64, cropped.y_px) == pytest.approx(full_frame.point_px, abs=5)
    assert cropped.sides_px == pytest.approx(full_frame.sides_px, rel=0.15)
