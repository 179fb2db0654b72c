"""The `rtsp` part of `benchmarks.live`. It needs `ffmpeg` on the PATH, and mediamtx."""

import subprocess
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from headctl.vision.cameras.frame_grabber import FrameGrabber
from headctl.vision.cameras.live import LiveCamera

ADDRESS = "127.0.0.1:18554"
URL = f"rtsp://{ADDRESS}/cam"
FPS = 30
PUBLISH_DURATION_S = 14
# Each image shows its index in binary, as black and white vertical bars.
BIT_COUNT = 10
BAR_WIDTH_PX = 64
HEIGHT_PX = 480
SERVER_CONFIG = f"""\
rtmp: no
hls: no
webrtc: no
srt: no
rtspAddress: {ADDRESS}
rtspTransports: [tcp]
logLevel: error
paths:
  cam:
"""
ENCODER_COMMAND = (
    f"ffmpeg -v quiet -f rawvideo -pix_fmt gray -s {BIT_COUNT * BAR_WIDTH_PX}x{HEIGHT_PX} "
    f"-r {FPS} -i - -pix_fmt yuv420p -c:v libx264 -preset ultrafast -tune zerolatency -g {FPS} "
    f"-rtsp_transport tcp -f rtsp {URL}"
)


def encode_frame_index(frame_index):
    levels = np.uint8([255 * (frame_index >> bit & 1) for bit in range(BIT_COUNT)])
    return np.tile(np.repeat(levels, BAR_WIDTH_PX), HEIGHT_PX).tobytes()


def decode_frame_index(image):
    levels = image[HEIGHT_PX // 2, BAR_WIDTH_PX // 2 :: BAR_WIDTH_PX, 0]
    return sum(1 << bit for bit, level in enumerate(levels) if level > 128)


def publish_stream(mediamtx_path, send_times_s):
    """Run the server and the encoder. Store each frame's send time in `send_times_s`, by index."""
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "mediamtx.yml")
        config_path.write_text(SERVER_CONFIG)
        with subprocess.Popen([mediamtx_path, config_path], cwd=directory) as server:
            try:
                time.sleep(0.5)
                command = ENCODER_COMMAND.split()
                with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as encoder:
                    for frame_index in range(FPS * PUBLISH_DURATION_S):
                        send_times_s[frame_index] = time.perf_counter()
                        encoder.stdin.write(encode_frame_index(frame_index))
                        time.sleep(1 / FPS)
                    server.kill()  # before the encoder ends the stream cleanly
            finally:
                server.kill()


def read_frame_delays(grabber, publisher, send_times_s, start_s):
    """Read at half the frame rate. Return rows (arrival in s from `start_s`, delay in ms)."""
    rows = []
    while publisher.is_alive():
        frame = grabber.wait_for_frame(0.1)
        if frame and frame.time_s > start_s:
            delay_s = time.perf_counter() - send_times_s[decode_frame_index(frame.image)]
            rows.append((frame.time_s - start_s, 1000 * delay_s))
            time.sleep(2 / FPS)
    return np.array(rows)


def benchmark_rtsp_latency(mediamtx_path):
    """Measure the delay from the encoder's input to a frame, before and after a server restart."""
    send_times_s = {}
    with closing(FrameGrabber(LiveCamera(URL))) as grabber:
        for label in ("first", "after a restart"):
            start_s = time.perf_counter()
            publisher = threading.Thread(target=publish_stream, args=(mediamtx_path, send_times_s))
            publisher.start()
            if label == "first":
                time.sleep(3)
                grabber.start()
            arrivals_s, delays_ms = read_frame_delays(grabber, publisher, send_times_s, start_s).T
            early_ms, late_ms = map(np.median, np.array_split(delays_ms, 2))
            print(
                f"{label}: first frame at {arrivals_s[0]:.1f} s; "
                f"delay {early_ms:.0f} ms, later {late_ms:.0f} ms"
            )
            time.sleep(2)
