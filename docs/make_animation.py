"""Render the README's animation. Usage: python docs/make_animation.py"""

from pathlib import Path

import cv2
from PIL import Image

from headctl import Mode, make_detector, tune_process
from headctl.bench.harness.rendered_vision import attach_rendered_vision
from headctl.bench.harness.rig import make_rig
from sim.motions import delay_motion, make_sway_motion
from sim.render import Renderer
from sim.scene import SCENES, ball
from sim.specs import draw_head

OUTPUT_PATH = Path(__file__).with_name("images") / "learning.gif"
IMAGE_SIZE_PX = (320, 240)
CAMERA_FPS = 30
FRAME_STRIDE = 3
DURATION_S = 8.5
MOTION_START_S = 3
PALETTE_SIZE = 48
WHITE = (255, 255, 255)
DARK_GREY = (30, 30, 30)
# The first head whose camera roll is visible, but small enough to keep the scene legible.
SEED = next(seed for seed in range(999) if 8 < draw_head("hobby", seed).optics.roll_deg < 16)


def annotate_image(image, time_s, mode):
    """Return a reduced RGB copy of the BGR `image`, with a crosshair and a caption."""
    width_px, height_px = IMAGE_SIZE_PX
    thumbnail = cv2.resize(image, IMAGE_SIZE_PX, interpolation=cv2.INTER_AREA)
    thumbnail = cv2.GaussianBlur(thumbnail, (3, 3), 0.6)
    activity = "following" if mode is Mode.TRACKING else "learning"
    caption = f"simulated, {time_s:.1f} s: {activity}"
    cv2.drawMarker(thumbnail, (width_px // 2, height_px // 2), WHITE, cv2.MARKER_CROSS, 16)
    cv2.rectangle(thumbnail, (0, 0, width_px, 22), DARK_GREY, cv2.FILLED)
    cv2.putText(thumbnail, caption, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, WHITE)
    return Image.fromarray(thumbnail[..., ::-1])


def record_images():
    """Simulate a head that learns and then tracks, and return each annotated frame."""
    motion = delay_motion(make_sway_motion(SEED), MOTION_START_S)
    rig = make_rig(draw_head("hobby", SEED), motion, SEED, scene=SCENES["room"])
    renderer = Renderer(rig.head, [ball()], SEED)
    annotated_images = []

    def render_and_record_frame(frame):
        image = renderer(frame)
        mode = rig.controller.get_report().mode
        annotated_images.append(annotate_image(image, frame.time_s, mode))
        return image

    attach_rendered_vision(rig, make_detector("color:red"), render_and_record_frame)
    rig.run_until(DURATION_S)
    return annotated_images


def save_gif(images):
    palette = images[0].quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE, kmeans=2)
    first_image, *other_images = (
        image.quantize(palette=palette, dither=0) for image in images[::FRAME_STRIDE]
    )
    frame_duration_ms = 1000 * FRAME_STRIDE / CAMERA_FPS
    first_image.save(
        OUTPUT_PATH, save_all=True, append_images=other_images, duration=frame_duration_ms, loop=0
    )


def main():
    tune_process()
    save_gif(record_images())


if __name__ == "__main__":
    main()
