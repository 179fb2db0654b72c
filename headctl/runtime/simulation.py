"""Build simulated devices from the settings.

Import this module lazily: a user's program may have its own module named `sim`.
"""

import cv2
import numpy as np

from headctl.config.schema import Config, SimSettings
from headctl.errors import ConfigError
from headctl.vision.detectors.colour import parse_colour
from headctl.vision.detectors.markers import parse_marker
from headctl.vision.types import Camera, Image
from sim import scene
from sim.live import TARGET_WIDTH_FRACTION, SimCamera, VirtualCamera, simulated_head
from sim.motions import MOTIONS, delay_motion, make_quasi_static_motion
from sim.ptz import draw_ptz
from sim.scene_editor import SceneEditor
from sim.specs import HeadSpec, draw_any_head, draw_head

DEFAULT_SPRITE_TARGET_PREFIXES = ("select", "color", "external")  # these can use the default ball


def _make_sprite(config: Config, target: str) -> tuple[Image, float] | None:
    """Return the sprite for `target` and its fraction of the image width, or None if none fits."""
    target_type, _, argument = target.partition(":")
    if target_type == "color" and not argument.startswith("#"):
        return scene.ball(parse_colour(argument).typical_bgr), TARGET_WIDTH_FRACTION
    if target_type == "aruco":
        marker_id, dictionary = parse_marker(argument)
        return scene.make_marker_sprite(marker_id or 0, dictionary), 2 * TARGET_WIDTH_FRACTION
    if config.sim.picture:
        image = cv2.imread(str(config.sim.picture))
        if image is None:
            raise ConfigError(f"sim.picture: cannot read {config.sim.picture} as an image")
        return scene.make_image_sprite(np.asarray(image)), 4 * TARGET_WIDTH_FRACTION
    return None


def _make_head_spec(settings: SimSettings) -> HeadSpec:
    if settings.head == "ptz":
        return draw_ptz(settings.speeds, settings.seed, settings.delay_s)
    if settings.head == "any":
        return draw_any_head(settings.seed)
    return draw_head(settings.head, settings.seed)


def make_sim_camera(config: Config) -> SimCamera:
    settings = config.sim
    sized_sprite = _make_sprite(config, config.target_name)
    if sized_sprite is None and not config.target_name.startswith(DEFAULT_SPRITE_TARGET_PREFIXES):
        raise ConfigError(
            f"target: the simulator has no sprite for {config.target_name}: set --camera to a "
            "webcam or a video file, or set sim.picture"
        )
    sprite, width_fraction = sized_sprite or (scene.ball(), TARGET_WIDTH_FRACTION)
    spec = _make_head_spec(settings)
    if settings.motion == "still":
        motion = make_quasi_static_motion(spec.optics, settings.seed)
    else:
        motion = delay_motion(MOTIONS[settings.motion](settings.seed), settings.rest_s)
    return simulated_head(
        spec, motion, sprite, settings.seed, width_fraction, scene.SCENES[settings.scene]
    )


def make_virtual_camera(config: Config, source: Camera) -> VirtualCamera:
    return VirtualCamera(source, config.sim.zoom, config.sim.seed)


class Simulation:
    """A running simulated head, whose scene the service can edit."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.camera = make_sim_camera(config)
        self.scene_editor = SceneEditor(self.camera)

    def show_target(self, target: str) -> None:
        """Switch to the sprite for `target`. Keep the current sprite if there is none."""
        if sized_sprite := _make_sprite(self._config, target):
            self.camera.set_target_sprite(*sized_sprite)
