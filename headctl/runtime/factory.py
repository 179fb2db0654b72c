"""Construct the devices, the store and the loop from a `Config`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from firmware_bridge.ptz.link import PtzLink
from firmware_bridge.servo.link import ServoLink
from headctl.config.schema import ONVIF, RPICAM, SIM, Config
from headctl.config.urls import redact_url
from headctl.control.messages import RestoreZoneAims
from headctl.diagnostics import Code, Diagnostic, wrap_messages
from headctl.recording.recorder import Recorder
from headctl.runtime.actuator_io import Motors, Servos
from headctl.runtime.loop import Loop
from headctl.runtime.ptz_link import OnvifStreamCamera, make_ptz_link
from headctl.storage.model_store import ReadOnlyStore, Store
from headctl.storage.overrides import RuntimeOverrides
from headctl.storage.ptz_units import get_units_warning
from headctl.storage.rig_id import get_rig_names
from headctl.storage.rig_registry import RigRegistry
from headctl.types import Pair
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.cameras.live import LiveCamera, is_clip
from headctl.vision.cameras.rpicam import RpiCamera
from headctl.vision.detectors.registry import make_detector
from headctl.vision.types import Camera, Detector

if TYPE_CHECKING:
    from headctl.runtime.simulation import Simulation

CUSTOM_COMPONENT_NAME = "your own"  # the status's name for a component of a user-supplied loop


@dataclass(frozen=True)
class Devices:
    camera: Camera
    servos: Servos | Motors
    simulation: "Simulation | None" = None


def make_camera(config: Config) -> Camera:
    if config.camera == ONVIF:
        return OnvifStreamCamera(make_ptz_link(config))
    source_type, _, index = config.camera.partition(":")
    if source_type == RPICAM:
        return RpiCamera(int(index), config.capture)
    if is_clip(config.camera):
        return ClipCamera(config.camera, config.capture.fps)
    return LiveCamera(config.camera, config.capture)


def make_devices(config: Config) -> Devices:
    if config.camera == SIM:
        from headctl.runtime.simulation import Simulation

        simulation = Simulation(config)
        return Devices(simulation.camera, simulation.camera.servos, simulation)
    camera = make_camera(config)
    if config.ptz_driver_class:
        ptz_link = camera.link if isinstance(camera, OnvifStreamCamera) else make_ptz_link(config)
        return Devices(camera, ptz_link)
    if config.servos == SIM:
        from headctl.runtime.simulation import make_virtual_camera

        virtual_camera = make_virtual_camera(config, camera)
        return Devices(virtual_camera, virtual_camera.servos)
    link = ServoLink(config.servo_driver_class, config.servos_address, config.resolved_wiring)
    return Devices(camera, link)


def make_store(config: Config, store_class: type[Store] = Store) -> Store:
    rig_name, *aliases = get_rig_names(config)
    return store_class(config.state_dir, rig_name, aliases)


class Application:
    """The control loop, with the state that the service needs to reconfigure it at run time."""

    def __init__(
        self,
        config: Config,
        recording_path: Path | None = None,
        custom_loop: Loop | None = None,
        registry: RigRegistry | None = None,
        is_autosave_enabled: bool = True,
    ) -> None:
        """Build a loop, or wrap `custom_loop`. With `custom_loop`, overrides are not saved.

        If `is_autosave_enabled` is False, the loop loads the saved model but never writes it.
        """
        self.config = config
        self.overrides = RuntimeOverrides(config, is_persistent=custom_loop is None)
        self.registry = registry
        self.mqtt_warning: str | None = None
        self._ptz_link: PtzLink | None = None
        self.simulation: Simulation | None = None
        # Starts a PID on a copy of the simulated head, and returns a getter of its error history.
        self.start_baseline: Callable[[], Callable[[], list[Pair]]] | None = None
        if custom_loop:
            self.loop = custom_loop
            self._custom_detector = custom_loop.detector
            self.target = CUSTOM_COMPONENT_NAME
            self.initial_target = CUSTOM_COMPONENT_NAME
            self.camera_name = CUSTOM_COMPONENT_NAME
            self.servos_name = CUSTOM_COMPONENT_NAME
        else:
            self._build_loop(recording_path, is_autosave_enabled)

    def _build_loop(self, recording_path: Path | None, is_autosave_enabled: bool) -> None:
        config = self.config
        effective_config = self.overrides.config
        store = make_store(config, Store if is_autosave_enabled else ReadOnlyStore)
        devices = make_devices(config)
        self.camera_name = redact_url(config.camera)
        self.servos_name = config.servos_name
        self.simulation = devices.simulation
        self._ptz_link = devices.servos if isinstance(devices.servos, PtzLink) else None
        self.initial_target = config.target_name
        self.set_target(effective_config.target_name)
        self.loop = Loop(
            camera=devices.camera,
            detector=self.create_detector(self.target),
            servos=devices.servos,
            settings=effective_config.follow,
            store=store,
            recorder=Recorder(recording_path),
        )
        if self.overrides.zone_aims:
            self.loop.post(RestoreZoneAims(self.overrides.zone_aims))

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """The warnings that are not in the loop's snapshot."""
        messages = {
            Code.RIG_UNCONFIRMED: self.registry.warning if self.registry else None,
            Code.CHANGES_NOT_SAVED: self.overrides.warning,
            Code.MQTT_WARNING: self.mqtt_warning,
        }
        if self._ptz_link:
            messages[Code.PTZ_UNITS] = get_units_warning(
                self.config, self._ptz_link, self.loop.snapshot.head_model
            )
        return wrap_messages(messages)

    def save_overrides(self) -> None:
        """Save the overrides, with the current zone aims. The loop must have started."""
        self.overrides.zone_aims = self.loop.snapshot.report.zone_aims
        self.overrides.save()

    def create_detector(self, target: str) -> Detector:
        if target == CUSTOM_COMPONENT_NAME:
            return self._custom_detector
        return make_detector(target, self.config.models)

    def set_target(self, target: str) -> None:
        self.target = target
        if self.simulation:
            self.simulation.show_target(target)
