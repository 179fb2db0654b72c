"""A real-time rig that times each frame's arrival and each serial write, from outside headctl."""

from dataclasses import replace

import cv2
import numpy as np

from benchmarks.sprites import make_sprite
from headctl.bench.harness.real_time_rig import RealTimeRig
from headctl.bench.suites.scenarios import get_rest_direction_deg
from sim.live import simulated_head
from sim.ptz import draw_ptz
from sim.render import Renderer, SensorNoise
from sim.scene import SCENES
from sim.servers import MjpegServer
from sim.specs import draw_head

SEED = 0
PTZ_DELAY_S = 0.2
FULL_HD_SIZE_PX = (1920, 1080)


class FullHdRenderer(Renderer):
    """Enlarges each image to 1080p, since rendering at that size takes over one frame period."""

    def __init__(self, head, sprites, seed):
        super().__init__(head, sprites, seed)
        self._add_full_size_noise = SensorNoise(seed)

    def __call__(self, frame):
        return self._add_full_size_noise(cv2.resize(super().__call__(frame), FULL_HD_SIZE_PX))


class TimedMjpegServer(MjpegServer):
    """Records in `send_times_s` when it starts to write each frame to the socket."""

    def __init__(self, camera):
        self.send_times_s = []
        self._get_time_s = camera.servos.get_time_s
        super().__init__(camera)

    def _stream_frames(self, handler):
        write_bytes = handler.wfile.write

        def record_write(data):
            self.send_times_s.append(self._get_time_s())
            return write_bytes(data)

        handler.wfile.write = record_write
        super()._stream_frames(handler)


class TimedRig(RealTimeRig):
    """A hobby head on a Maestro, or a VISCA camera, in a furnished room with a target at rest."""

    def __init__(self, data_directory, target, driver="maestro", is_full_hd=False):
        is_ptz = driver == "visca"
        spec = draw_ptz("telycam", SEED, PTZ_DELAY_S) if is_ptz else draw_head("hobby", SEED)
        if is_full_hd:
            spec = replace(spec, optics=replace(spec.optics, width=640, height=360))
        sprite, size_deg = make_sprite(data_directory, target)
        camera = simulated_head(spec, get_rest_direction_deg, sprite, SEED, scene=SCENES["room"])
        super().__init__(camera, driver, target, TimedMjpegServer)
        self.head.targets[0].size_deg = size_deg
        if is_full_hd:
            camera.renderer = FullHdRenderer(self.head, [sprite], SEED)
        self._write_times_s = []
        self._move_channel = camera.servos.move_channel
        camera.servos.move_channel = self._record_write

    def _record_write(self, channel, angle_deg):
        if channel == 0:  # one write commands both channels
            self._write_times_s.append(self.now_s)
        self._move_channel(channel, angle_deg)

    def compute_served_fps(self, start_s):
        send_times_s = np.array(self.video_server.send_times_s[:])
        return 1 / np.diff(send_times_s[send_times_s > start_s]).mean()

    def compute_latencies_s(self, start_s):
        """Return the time from each frame after `start_s` to its serial write, if it has one.

        A frame's write is the first one before the next frame. If there is none, and two writes
        follow the next frame, the first of those is this frame's.
        """
        write_times_s = np.array(self._write_times_s[:])
        send_times_s = np.array(self.video_server.send_times_s[:])
        send_times_s = send_times_s[send_times_s > start_s]
        intervals = np.split(write_times_s, np.searchsorted(write_times_s, send_times_s))
        writes_by_frame = [interval.tolist() for interval in intervals[1:]]
        latencies_s = []
        for send_time_s, writes_s, next_writes_s in zip(
            send_times_s, writes_by_frame, writes_by_frame[1:], strict=False
        ):
            if writes_s:
                latencies_s.append(writes_s[0] - send_time_s)
            elif len(next_writes_s) > 1:
                latencies_s.append(next_writes_s.pop(0) - send_time_s)
        return latencies_s
