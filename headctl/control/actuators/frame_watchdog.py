"""A camera that takes velocities may turn only while its picture is live."""

import math

from headctl.observation import Observation

FRAME_TIMEOUT_S = 0.7
FROZEN_HOLD_S = 3.0  # after a frame that should have moved and did not, duplicates do not count


class FrameWatchdog:
    def __init__(self) -> None:
        self._live_frame_s = -math.inf
        self._frozen_s = -math.inf

    def update(self, now_s: float, observation: Observation, is_frame_frozen: bool) -> None:
        if not observation.is_duplicate_frame:
            self._live_frame_s = now_s
            self._frozen_s = -math.inf
        elif now_s > self._frozen_s + FROZEN_HOLD_S:
            self._live_frame_s = now_s
            if is_frame_frozen:
                self._live_frame_s = now_s - FRAME_TIMEOUT_S / 2
                self._frozen_s = now_s

    def is_video_live(self, now_s: float) -> bool:
        return now_s < self._live_frame_s + FRAME_TIMEOUT_S
