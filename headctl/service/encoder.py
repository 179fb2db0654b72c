"""Encode the latest frame as JPEG on demand, at most once with the overlay and once without."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import cv2

from headctl.runtime.loop import Snapshot
from headctl.service.overlay import render_overlay
from headctl.vision.cameras.frame_grabber import Frame

JPEG_QUALITY = 80


def _encode_snapshot(snapshot: Snapshot, with_overlay: bool) -> bytes:
    image = render_overlay(snapshot) if with_overlay else snapshot.frame.image
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg.tobytes()


class JpegEncoder:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="jpeg")
        self._latest_jobs: dict[bool, tuple[Frame, asyncio.Future[bytes]]] = {}  # by `with_overlay`

    async def encode_jpeg(self, snapshot: Snapshot, with_overlay: bool) -> tuple[Frame, bytes]:
        """Return a frame and its JPEG.

        If an earlier frame is still being encoded, return that one, so that no queue builds up
        when encoding is slower than the camera.
        """
        frame, job = self._latest_jobs.get(with_overlay, (snapshot.frame, None))
        if job is None or (frame is not snapshot.frame and job.done()):
            frame = snapshot.frame
            future = self._executor.submit(_encode_snapshot, snapshot, with_overlay)
            job = asyncio.wrap_future(future)
            self._latest_jobs[with_overlay] = (frame, job)
        return frame, await asyncio.shield(job)
