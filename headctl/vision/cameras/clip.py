"""A video file or an image directory as a camera, looped forwards then backwards in real time."""

import re
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from headctl.vision.types import Image

CHUNK_FRAME_COUNT = 48
JPEG_QUALITY = 95  # of the frames that are buffered for reverse playback
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
MIN_VALID_FPS = 1
MAX_VALID_FPS = 240
MAX_PLAYBACK_LAG_S = 0.1  # playback does not catch up on more than this


class ClipCamera:
    def __init__(self, path: str, fps: float = 30.0) -> None:
        """Use `fps` for a directory, or for a video with no valid frame rate."""
        self._path = path
        self.fps = fps
        self._capture = cv2.VideoCapture()

    def open(self) -> None:
        if Path(self._path).is_dir():
            self.frames = _iterate_directory_images(Path(self._path))
        elif self._open_capture():
            video_fps = self._capture.get(cv2.CAP_PROP_FPS)
            if MIN_VALID_FPS <= video_fps <= MAX_VALID_FPS:
                self.fps = video_fps
            self.frames = self._iterate_video_frames()
        else:
            raise OSError(f"{self._path} is not a video that OpenCV can read")
        self._next_frame_time_s = time.perf_counter()

    def read(self) -> Image:
        image = next(self.frames)
        self._next_frame_time_s = max(
            self._next_frame_time_s + 1 / self.fps, time.perf_counter() - MAX_PLAYBACK_LAG_S
        )
        time.sleep(max(self._next_frame_time_s - time.perf_counter(), 0))
        return image

    def close(self) -> None:
        self._capture.release()

    def _open_capture(self) -> bool:
        return self._capture.open(self._path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])

    def _decode_frame(self) -> Image | None:
        has_frame, image = self._capture.read()
        return np.asarray(image) if has_frame else None

    def _iterate_video_frames(self) -> Generator[Image, None, None]:
        while True:
            frame_count = 0
            while (image := self._decode_frame()) is not None:
                frame_count += 1
                yield image
            if not frame_count:
                raise OSError(f"{self._path} has no frames that OpenCV can read")
            yield from self._iterate_reversed_frames(frame_count - 1)
            self._open_capture()

    def _iterate_reversed_frames(self, end_index: int) -> Iterator[Image]:
        """Yield the frames from `end_index` − 1 down to 1.

        Video decodes only forwards, so a thread decodes each chunk while the previous one plays.
        """
        with ThreadPoolExecutor(1, "clip") as executor:
            next_chunk = executor.submit(self._read_jpeg_chunk, end_index)
            for stop_index in range(end_index, 1, -CHUNK_FRAME_COUNT):
                chunk = next_chunk.result()
                next_chunk = executor.submit(self._read_jpeg_chunk, stop_index - CHUNK_FRAME_COUNT)
                for jpeg in reversed(chunk):
                    yield np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

    def _read_jpeg_chunk(self, stop_index: int) -> list[Image]:
        """Return up to `CHUNK_FRAME_COUNT` frames before `stop_index`, encoded as JPEGs."""
        start_index = max(stop_index - CHUNK_FRAME_COUNT, 1)
        if stop_index > start_index:
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, start_index)
        chunk: list[Image] = []
        for _ in range(start_index, stop_index):
            image = self._decode_frame()
            if image is None:
                break
            _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            chunk.append(jpeg)
        return chunk


def _get_natural_sort_key(path: Path) -> str:
    """Pad the numbers in the file name, so that 9 sorts before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower())


def _iterate_directory_images(directory: Path) -> Generator[Image, None, None]:
    """Yield the images in natural order, then in reverse, indefinitely. Skip unreadable files."""
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    paths.sort(key=_get_natural_sort_key)
    round_trip_paths = paths + paths[-2:0:-1]
    consecutive_failure_count = 0
    for path in cycle(round_trip_paths):
        image = cv2.imread(str(path))
        if image is not None:
            consecutive_failure_count = 0
            yield np.asarray(image)
        else:
            consecutive_failure_count += 1
            if consecutive_failure_count >= len(round_trip_paths):
                break
    raise OSError(f"{directory} has no pictures that OpenCV can read, such as .jpg or .png files")
