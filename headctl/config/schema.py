"""The pydantic schema of the settings. `Config` is the root model."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)

from firmware_bridge.ptz.driver import PtzDriver
from firmware_bridge.ptz.drivers import PTZ_DRIVERS
from firmware_bridge.ptz.link import PtzWiring
from firmware_bridge.servo.bus import BusServoDriver, compute_default_limits_ticks
from firmware_bridge.servo.driver import DEFAULT_LIMITS_DEG, DriverClass, Wiring
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import compute_limits_deg, validate_wiring
from headctl.config.capture import CaptureSettings
from headctl.config.client import DEFAULT_HOST, DEFAULT_PORT, MAX_PORT, TOKEN_PATTERN
from headctl.config.paths import expand_user_path
from headctl.config.tuning import Tuning, validate_tuning
from headctl.config.urls import PERCENT_ENCODING_HINT, check_url, quote_user_input
from headctl.control.limits import get_joint_limits_deg
from headctl.control.settings import FollowSettings
from headctl.fields import CASE_INSENSITIVE, Limits, Number, StrictModel

SIM = "sim"
RPICAM = "rpicam"
ONVIF = "onvif"  # as a `camera`: the stream whose URL the ONVIF device reports
CAMERA_URL_SCHEMES = ("http", "https", "rtsp", "rtsps")
MAX_MQTT_NAME_LENGTH = 40

UnitsPerDegree = Annotated[Number, Field(ge=1e-4, le=1e4)]
UserPath = Annotated[Path, AfterValidator(expand_user_path)]
ProfileName = Annotated[str, Field(min_length=1, max_length=64, coerce_numbers_to_str=True)]


class WiringSettings(StrictModel):
    """The `wiring` section. A field that is None takes the driver's default."""

    channels: tuple[int, ...] | None = None
    baud: int | None = Field(None, ge=300, le=10_000_000)
    centre: tuple[float, ...] | None = None
    limits: tuple[Limits, ...] | None = None
    template: str | None = Field(None, max_length=200)
    unit: Annotated[Literal["us", "deg"], CASE_INSENSITIVE] | None = None
    units_per_deg: tuple[UnitsPerDegree, UnitsPerDegree] | None = None
    profile: ProfileName | None = None

    @model_validator(mode="after")
    def _validate_entry_counts(self) -> Self:
        channel_count = len(self.channels) if self.channels else 2
        for name, entries in (("centre", self.centre), ("limits", self.limits)):
            if entries is not None and len(entries) not in (2, channel_count):
                raise ValueError(
                    f"{name} needs one entry for each channel: expected {channel_count}, "
                    f"got {len(entries)}"
                )
        return self


class SimSettings(StrictModel):
    """The `sim` section: the simulated head, its target and its scene."""

    head: Annotated[
        Literal["hobby", "smart", "geared", "netcam", "digital", "any", "ptz"], CASE_INSENSITIVE
    ] = "hobby"
    # `speeds` and `delay_s` apply only to `head: ptz`.
    speeds: Annotated[
        Literal["telycam", "evi-d100", "evi-d30", "one-speed", "aw-he40"], CASE_INSENSITIVE
    ] = "telycam"
    delay_s: Number = Field(0.2, ge=0.1, le=2)
    motion: Annotated[
        Literal["still", "sway", "wander", "stop-and-go", "swing"], CASE_INSENSITIVE
    ] = "sway"
    scene: Annotated[
        Literal["room", "blank", "clock", "robot", "moving-base"], CASE_INSENSITIVE
    ] = "room"
    rest_s: float = Field(6.0, ge=0)  # the time before the target starts to move
    seed: int = Field(0, ge=0)
    zoom: Number = Field(1.8, ge=1.2, le=8)  # source image size / the virtual head's window size
    picture: UserPath | None = None  # replaces the ball sprite, for faces, people and objects


def _validate_target(target: str) -> str:
    # A deferred import: the detectors load OpenCV and kernels, which most settings do not need.
    from headctl.vision.detectors.registry import normalise_target

    return normalise_target(target)


Target = Annotated[str, AfterValidator(_validate_target)]


def _validate_token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(TOKEN_PATTERN, token.get_secret_value()):
        raise ValueError("must be printable ASCII, with no spaces")
    return token


def _validate_broker_url(secret_url: SecretStr) -> SecretStr:
    url = secret_url.get_secret_value()
    if not url.lower().startswith(("mqtt://", "mqtts://")):
        raise ValueError("expected mqtt://[USER:PASSWORD@]HOST or mqtts://[USER:PASSWORD@]HOST")
    check_url(url)
    if re.search(r"://[^/?#]*[/?#].*@", url):
        raise ValueError(f"the URL has an @ after its host; {PERCENT_ENCODING_HINT}")
    return secret_url


def _validate_mqtt_name(text: str) -> str:
    name = unicodedata.normalize("NFC", text)
    is_valid_text = name.strip() and len(name) <= MAX_MQTT_NAME_LENGTH and name.isprintable()
    if not is_valid_text or re.search("[/+#]", name):
        raise ValueError(f"must have 1 to {MAX_MQTT_NAME_LENGTH} characters, and none of / + #")
    return name


class MqttSettings(StrictModel):
    """The `mqtt` section. MQTT is disabled if `url` is None."""

    url: Annotated[SecretStr, AfterValidator(_validate_broker_url)] | None = None
    name: Annotated[str, AfterValidator(_validate_mqtt_name)] = "headctl"
    picture: bool = False


def _validate_rig_id(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{8}|none", text):
        raise ValueError("must be the 8-character id of a saved rig, or `none`")
    return text


def _convert_index_to_string(value: object) -> object:
    """Accept `camera: 0`, which YAML parses as an integer. A boolean is not converted."""
    return str(value) if type(value) is int else value


def _normalise_camera_url(url: str) -> str:
    scheme, _, remainder = url.partition("://")
    if scheme.lower() not in CAMERA_URL_SCHEMES:
        raise ValueError("the URL's scheme must be http, https, rtsp or rtsps")
    check_url(url)
    return f"{scheme.lower()}://{remainder}"


def _normalise_camera_path(camera: str) -> str:
    """Return the absolute path. It must exist, unless it names a device under /dev."""
    path = expand_user_path(camera).absolute()
    if camera and (path.exists() or camera.startswith("/dev/")):
        return str(path)
    prefix = "no such file: " if path.suffix or "/" in camera else ""
    raise ValueError(
        f"{prefix}{quote_user_input(camera)} is not `sim`, an index, a device, rpicam:N, a video "
        "file, a directory of images, or a URL such as rtsp://HOST/PATH"
    )


def _normalise_ptz_address(driver_name: str, address: str) -> str:
    driver_class = PTZ_DRIVERS[driver_name]
    try:
        canonical_name = driver_class(address).name
    except ValueError as error:
        raise ValueError(f"write {driver_name}{driver_class.usage}; {error}") from None
    if driver_class.has_stream:  # the address may hold credentials, which the name omits
        return f"{driver_name}:{address}"
    return canonical_name


def _normalise_servo_address(driver_name: str, address: str) -> str:
    driver_class = DRIVERS[driver_name]
    try:
        transport = driver_class.create_transport(address, driver_class.default_wiring)
        return f"{driver_name}:{transport.name}"
    except ValueError as error:
        raise ValueError(f"write {driver_name}:{driver_class.usage}; {error}") from None


class ClientConfig(StrictModel):
    """The settings that a client needs to connect to a running headctl."""

    host: str = Field(DEFAULT_HOST, min_length=1)
    port: int = Field(DEFAULT_PORT, ge=0, le=MAX_PORT)
    token: Annotated[SecretStr, AfterValidator(_validate_token)] | None = None


class Config(ClientConfig):
    """All settings. docs/configuration.md describes each one."""

    camera: Annotated[str, BeforeValidator(_convert_index_to_string)] = SIM
    servos: str = SIM
    target: Target | None = None
    allowed_hosts: tuple[str, ...] = ()
    state_dir: UserPath = Field(default_factory=lambda: platformdirs.user_state_path("headctl"))
    carry_over: Annotated[str, CASE_INSENSITIVE, AfterValidator(_validate_rig_id)] | None = None
    models: UserPath | None = None
    capture: CaptureSettings = CaptureSettings()
    wiring: WiringSettings = WiringSettings()
    follow: FollowSettings = FollowSettings()
    mqtt: MqttSettings = MqttSettings()
    sim: SimSettings = SimSettings()
    tuning: Annotated[Tuning, AfterValidator(validate_tuning)] = Field(default_factory=dict)
    _values_overridden_by_flags: dict[str, Any] = PrivateAttr(default_factory=dict)

    @field_validator("camera")
    @classmethod
    def _validate_camera(cls, camera: str) -> str:
        """Return the canonical form of `camera`."""
        camera = camera.strip()
        if "://" in camera:
            return _normalise_camera_url(camera)
        if camera.lower() in (SIM, ONVIF) or camera.isdecimal():
            return camera.lower()
        if match := re.fullmatch(rf"(?i){RPICAM}(?: *: *([0-9]{{1,2}}))?", camera):
            return f"{RPICAM}:{int(match[1] or 0)}"
        return _normalise_camera_path(camera)

    @field_validator("servos")
    @classmethod
    def _validate_servos(cls, servos: str) -> str:
        """Return the canonical form of `servos`: `sim` or DRIVER:ADDRESS."""
        driver_name, _, address = (part.strip() for part in servos.partition(":"))
        driver_name = driver_name.lower()
        if driver_name == SIM and not address:
            return SIM
        if address.startswith("~"):
            address = str(expand_user_path(address))
        if driver_name in PTZ_DRIVERS:
            return _normalise_ptz_address(driver_name, address)
        if driver_name in DRIVERS:
            return _normalise_servo_address(driver_name, address)
        driver_names = ", ".join([*DRIVERS, *PTZ_DRIVERS])
        raise ValueError(
            f"{quote_user_input(servos)} is not `sim` or DRIVER:PORT, with one of {driver_names}"
        )

    @model_validator(mode="before")
    @classmethod
    def _apply_onvif_camera_default(cls, values: Any) -> Any:
        if str(values.get("servos")).strip().lower().startswith(f"{ONVIF}:"):
            return {"camera": ONVIF} | values
        return values

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Check the constraints between `camera`, `servos`, `wiring` and `follow`."""
        if self.camera == SIM and self.servos != SIM:
            raise ValueError("servos: real servos cannot move the simulated camera; set `camera`")
        is_onvif_device = self.ptz_driver_class is not None and self.ptz_driver_class.has_stream
        if self.camera == ONVIF and not is_onvif_device:
            raise ValueError("camera: `onvif` requires `servos: onvif://…`, whose stream it names")
        if self.wiring.profile and not is_onvif_device:
            raise ValueError("wiring.profile applies only to ONVIF cameras")
        servo_limits_deg = DEFAULT_LIMITS_DEG
        if self.ptz_driver_class:
            servo_limits_deg = self.ptz_wiring.limits
        elif self.wiring.units_per_deg:
            raise ValueError("wiring.units_per_deg applies only to PTZ cameras")
        elif self.servos != SIM:
            validate_wiring(self.servo_driver_class, self.resolved_wiring)
            self.servo_driver_class.create_transport(self.servos_address, self.resolved_wiring)
            servo_limits_deg = compute_limits_deg(self.servo_driver_class, self.resolved_wiring)
        get_joint_limits_deg(servo_limits_deg, self.follow)  # raises if `follow` exceeds them
        return self

    @property
    def values_overridden_by_flags(self) -> dict[str, Any]:
        """The file's or environment's value of each run-time setting that a flag overrides."""
        return self._values_overridden_by_flags

    @property
    def target_name(self) -> str:
        """`target`, or else the default target for this camera."""
        return self.target or ("color:red" if self.camera == SIM else "face")

    @property
    def servos_address(self) -> str:
        """The part of `servos` after the driver: a serial port, an I²C bus or a network address."""
        return self.servos.partition(":")[2]

    @property
    def ptz_driver_class(self) -> type[PtzDriver] | None:
        return PTZ_DRIVERS.get(self.servos.partition(":")[0])

    @property
    def servos_name(self) -> str:
        """`servos` without credentials."""
        if self.ptz_driver_class:
            return self.ptz_driver_class(self.servos_address).name
        return self.servos

    @property
    def ptz_wiring(self) -> PtzWiring:
        explicit_fields = self.wiring.model_dump(exclude_none=True)
        for name in explicit_fields.keys() & {"channels", "template", "unit"}:
            raise ValueError(f"wiring.{name} is not for PTZ cameras")
        limits_deg = explicit_fields.get("limits", ())
        if any(not -180 <= low_deg <= 0 <= high_deg <= 180 for low_deg, high_deg in limits_deg):
            raise ValueError("a PTZ camera's wiring.limits are degrees about its centre, to ±180")
        return PtzWiring(**explicit_fields)

    @property
    def servo_driver_class(self) -> DriverClass:
        driver_class = DRIVERS[self.servos.partition(":")[0]]
        if self.wiring.unit:
            return driver_class.get_class_for_unit(self.wiring.unit)
        return driver_class

    @property
    def resolved_wiring(self) -> Wiring:
        """The servo driver's default wiring, updated with the fields set in `wiring`."""
        driver_class = self.servo_driver_class
        fields = self.wiring.model_dump(exclude_none=True, exclude={"unit"})
        for name in fields.keys() & {"centre", "limits"}:
            fields[name] = (2 * fields[name])[:2]  # a single entry serves for both joints
        if issubclass(driver_class, BusServoDriver) and "centre" in fields:
            fields = {"limits": compute_default_limits_ticks(fields["centre"])} | fields
        return replace(driver_class.default_wiring, **fields)
