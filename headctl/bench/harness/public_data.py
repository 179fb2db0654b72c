"""Read the public data set that docs/benchmarks.md describes.

`data_directory` holds models/, footage/ and sequences/.
"""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from headctl.types import Array
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.detectors.registry import parse_target
from headctl.vision.types import Detector, Image

ONE_FACE_CLIP = "walk.mkv"
THREE_FACES_CLIP = "face-demographics-walking-and-pause.gif"
PEOPLE_CLIP = "one-by-one-person-detection.mp4"
BOTTLES_CLIP = "bottle-detection.mp4"
# The face in the first frame of ONE_FACE_CLIP: x, y, width and height, as fractions of the image.
FACE_SELECTION_BOX = (0.44, 0.2, 0.1, 0.18)


def load_detector(data_directory: Path, target: str) -> Detector:
    return parse_target(target)(data_directory / "models")


def read_frames(
    data_directory: Path, clip_name: str, frame_count: int, start_index: int = 0
) -> list[Image]:
    return _read_clip(data_directory / "footage" / clip_name, frame_count, start_index)


def read_face_image(data_directory: Path) -> Image:
    """Return a 140×140 crop around the face in `ONE_FACE_CLIP`."""
    return read_frames(data_directory, ONE_FACE_CLIP, 1)[0][69:209, 243:383]


def read_sequence(data_directory: Path, name: str) -> tuple[list[Image], Array]:
    """Return a labelled sequence's images, and their boxes: rows (x, y, width, height) in px."""
    directory = data_directory / "sequences" / name
    lines = (directory / "groundtruth_rect.txt").read_text().splitlines()
    rows = [re.split(r"[,\s]+", line.strip()) for line in lines if line.strip()]
    return _read_clip(directory, len(rows)), np.array(rows, float)


def _read_clip(path: Path, frame_count: int, start_index: int = 0) -> list[Image]:
    clip = ClipCamera(str(path))
    clip.open()
    return list(islice(clip.frames, start_index, start_index + frame_count))
