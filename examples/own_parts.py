"""Run headctl's loop with your own detector and servo driver.

The camera here is simulated, so that this runs anywhere. For a webcam, use
`headctl.LiveCamera("0")`.
"""

import time

import numpy as np

from headctl import Loop, Mode, serve
from sim import scene
from sim.live import simulated_head
from sim.specs import draw_head

MIN_PIXEL_COUNT = 20
TOLERANCE_PX = 5

camera = simulated_head(draw_head("hobby", 1), lambda time_s: (10, 5), scene.ball(), seed=1)


def detect_red_object(image):
    """Return a list of (x1, y1, x2, y2) boxes in pixels, from a BGR image."""
    green = image[..., 1]
    red = image[..., 2]
    ys, xs = np.nonzero(red // 2 > green)
    if len(xs) <= MIN_PIXEL_COUNT:
        return []
    return [(xs.min(), ys.min(), xs.max(), ys.max())]


class MyServos:
    """A servo driver. Its degrees need no calibration, and either joint may be reversed."""

    limits_deg = ((-40, 40), (-30, 30))

    def start(self):
        return 0, 0  # the current setpoint, or None if the torque is disabled

    def move(self, goal_deg):
        camera.servos.move(goal_deg)  # command your hardware here, without blocking

    def close(self):
        print("closed")


def is_on_target(report):
    if report.mode is not Mode.TRACKING or report.error_px is None:
        return False
    return report.error_px < TOLERANCE_PX


with Loop(camera, detect_red_object, MyServos()) as loop, serve(loop, port=0) as page_url:
    report = loop.snapshot.report
    while not is_on_target(report):
        time.sleep(0.1)
        report = loop.snapshot.report
    print(f"on target, with an error of {report.error_px:.1f} px; the page was at {page_url}")
