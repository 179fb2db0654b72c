"""Targets for the simulator that the real detectors find."""

import numpy as np

from headctl.bench.harness.public_data import PEOPLE_CLIP, read_face_image, read_frames
from sim import scene


def make_sprite(data_directory, target):
    """Return a sprite that the detector for `target` finds, and its size in degrees."""
    if target in ("face", "select"):
        return scene.make_image_sprite(read_face_image(data_directory)), 16
    if target == "person":
        image = read_frames(data_directory, PEOPLE_CLIP, 1, 300)[0][:400, 340:580]
        return scene.make_image_sprite(np.pad(image, ((312, 0), (0, 0), (0, 0)), "edge")), 36
    return scene.ball(), 5
