"""Simulated heads in real time. They satisfy headctl's camera and servo Protocols structurally."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import cv2
import numpy as np

from sim.head import SimFrame, SimHead, Target
from sim.mechanics import Servo, ServoSpec
from sim.motions import Motion
from sim.optics import Array, Pair
from sim.ptz import SPEED_STEP_COUNTS, PtzHead, PtzSpec, SpeedSteps
from sim.render import Renderer, SensorNoise
from sim.scene import Image, Scene
from sim.specs import HeadSpec, draw_head

LIMIT_DEG = 45.0  # defined here too, since the simulator imports nothing from the drivers
VIEWPORT_FOV_DEG = 50.0  # across the virtual head's viewport
OVERSHOOT_MARGIN_DEG = 0.5  # between the virtual head's limits and the source image's edge
TARGET_WIDTH_FRACTION = 0.07  # of the image width


class SimServos:
    """A servo driver for a `SimHead`. Hold `lock` while commanding or advancing `head`."""

    limits_deg = ((-LIMIT_DEG, LIMIT_DEG), (-LIMIT_DEG, LIMIT_DEG))
    fault: str | None = None
    warning: str | None = None

    def __init__(self, head: SimHead) -> None:
        self.head = head
        self.lock = threading.Lock()
        self._epoch_s = time.perf_counter()

    def get_time_s(self) -> float:
        """Return the simulation time: the seconds since construction."""
        return time.perf_counter() - self._epoch_s

    def start(self) -> Pair | None:
        return 0.0, 0.0

    def move(self, goal_deg: Pair) -> None:
        for channel, angle_deg in enumerate(goal_deg):
            self.move_channel(channel, angle_deg)

    def move_channel(self, channel: int, angle_deg: float) -> None:
        with self.lock:
            self.head.command_channel(self.get_time_s(), channel, angle_deg)

    def get_channel_angle_deg(self, channel: int) -> float:
        """Return the reading of the servo's position sensor, in nominal degrees."""
        servo = self.head.channels[channel]
        return servo.motor_deg / servo.spec.scale

    def close(self) -> None:
        """Do nothing: no resource is held."""


class SimPtz(SimServos):
    """A PTZ motor driver for a `PtzHead`."""

    head: PtzHead
    steps = SPEED_STEP_COUNTS

    def set_speed_steps(self, steps: SpeedSteps, force_stop: bool = False) -> None:
        with self.lock:
            if steps != self.head.speed_steps:
                self.head.command_speed_steps(self.get_time_s(), steps)

    def get_position_deg(self) -> Pair:
        with self.lock:
            return self.head.get_position_deg(self.get_time_s())

    def poll_position(self) -> Pair:
        """Return (pan, tilt) in degrees, at a resolution of 0.1°."""
        pan_deg, tilt_deg = self.get_position_deg()
        return round(pan_deg, 1), round(tilt_deg, 1)


class SimCamera:
    """Renders the frames of a simulated head, and delivers each at its arrival time."""

    def __init__(self, servos: SimServos, renderer: Renderer) -> None:
        self.servos = servos
        self.renderer = renderer
        self.last_frame: SimFrame | None = None
        self.on_frame: Callable[[SimFrame], None] | None = None

    def open(self) -> None:
        """Do nothing: the camera is always available."""

    def set_target_sprite(self, sprite: Image, width_fraction: float) -> None:
        """Draw the first target as `sprite`, across `width_fraction` of the image width."""
        head = self.servos.head
        optics = head.spec.optics
        self.renderer.sprites[0] = sprite
        head.targets[0].size_deg = width_fraction * optics.width / optics.px_per_deg

    def render_next_frame(self) -> tuple[Image, float]:
        """Return the next image, rendered ahead of its arrival, and its arrival time.

        Frames that are over one period late are dropped, as on an overloaded machine.
        """
        servos = self.servos
        head = servos.head
        while True:
            self.wait_until(head.next_capture_s + head.spec.exposure_s / 3)
            with servos.lock:
                arrival_s = head.next_arrival_s
                frame = head.capture_next_frame()
            self.last_frame = frame
            if self.on_frame:
                self.on_frame(frame)
            if servos.get_time_s() < arrival_s + 1 / head.spec.fps:
                return self.renderer(frame), arrival_s

    def wait_until(self, time_s: float) -> None:
        time.sleep(max(time_s - self.servos.get_time_s(), 0))

    def read(self) -> Image:
        image, arrival_s = self.render_next_frame()
        self.wait_until(arrival_s)
        return image

    def close(self) -> None:
        """Do nothing: no resource is held."""


def simulated_head(
    spec: HeadSpec,
    motion: Motion,
    sprite: Image,
    seed: int,
    width_fraction: float = TARGET_WIDTH_FRACTION,
    scene: Scene | None = None,
    make_servo: Callable[[ServoSpec], Servo] = Servo,
) -> SimCamera:
    """Create a real-time head with one target. The driver is the returned camera's `servos`."""
    servos = SimServos(SimHead(spec, [Target(motion)], seed, scene, make_servo))
    if isinstance(spec, PtzSpec):
        servos = SimPtz(PtzHead(spec, [Target(motion)], seed, scene))
    camera = SimCamera(servos, Renderer(servos.head, [sprite], seed))
    camera.set_target_sprite(sprite, width_fraction)
    return camera


class FrameSource(Protocol):
    def open(self) -> None: ...
    def read(self) -> Image: ...
    def close(self) -> None: ...


class Viewport:
    """Crops a fixed camera's image to emulate a head's pose. The crop stays inside the image."""

    def __init__(self, zoom: float, seed: int = 0) -> None:
        self._zoom = zoom
        self._add_noise = SensorNoise(seed)

    def _compute_layout(self, image: Image) -> tuple[Array, Array, float]:
        """Return the crop's (width, height), its (x, y) margins when centred, and px per degree."""
        image_size_px = image.shape[1::-1]
        size_px = np.maximum(np.rint(np.divide(image_size_px, self._zoom)), 1)
        margin_px = (image_size_px - size_px) / 2
        px_per_deg = max(size_px.max() / VIEWPORT_FOV_DEG, margin_px.max() / LIMIT_DEG)
        return size_px, margin_px, px_per_deg

    def compute_limits_deg(self, image: Image) -> tuple[Pair, Pair]:
        """Return the pan and tilt ranges that keep the crop inside `image`."""
        _, margin_px, px_per_deg = self._compute_layout(image)
        limits_deg = np.maximum(np.floor(margin_px / px_per_deg - OVERSHOOT_MARGIN_DEG), 0)
        pan_deg, tilt_deg = limits_deg.tolist()
        return (-pan_deg, pan_deg), (-tilt_deg, tilt_deg)

    def compute_origin_px(self, image: Image, pose_deg: Pair) -> Array:
        """Return the crop's top left corner in `image`."""
        _, margin_px, px_per_deg = self._compute_layout(image)
        requested_px = np.multiply(pose_deg, (px_per_deg, -px_per_deg))
        shift_px: Array = requested_px.clip(-margin_px, margin_px)
        return margin_px + shift_px

    def __call__(self, image: Image, pose_deg: Pair) -> Image:
        size_px = self._compute_layout(image)[0].astype(int).tolist()
        translation = np.column_stack([np.eye(2), -self.compute_origin_px(image, pose_deg)])
        return self._add_noise(np.asarray(cv2.warpAffine(image, translation, size_px)))


def draw_virtual_head(seed: int = 0) -> HeadSpec:
    """Sample a hobby-class head with no reversed servos and no swapped channels."""
    spec = draw_head("hobby", seed).replace_servo_fields(scale=1.0)
    return replace(spec, has_swapped_channels=False)


class VirtualCamera:
    """A simulated head that moves a `Viewport` over the frames of a real camera or a video."""

    def __init__(self, source: FrameSource, zoom: float, seed: int = 0) -> None:
        self.servos = SimServos(SimHead(draw_virtual_head(seed), [], seed))
        self.open = source.open
        self.close = source.close
        self._read_source = source.read
        self._viewport = Viewport(zoom, seed)

    def read(self) -> Image:
        image = self._read_source()
        head = self.servos.head
        self.servos.limits_deg = self._viewport.compute_limits_deg(image)
        with self.servos.lock:
            frame = head.expose_frame(self.servos.get_time_s() - head.spec.camera_delay_s)
        return self._viewport(image, frame.pose_deg)
