"""`headctl init`: prompt for a rig's settings and joint limits, and write a config file."""

import io
import shlex
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from ruamel.yaml import YAML

from firmware_bridge.servo.driver import DEFAULT_LIMIT_DEG
from firmware_bridge.servo.link import ServoLink
from headctl.commands.devices import print_devices
from headctl.config.schema import SIM, Config
from headctl.config.sources import merge_settings, validate_config
from headctl.control.diagnosis import MIN_RANGE_DEG
from headctl.errors import ConfigError
from headctl.runtime.factory import make_camera
from headctl.runtime.process import tune_process
from headctl.storage.rig_id import get_lock_keys
from headctl.storage.rig_lock import lock_rig
from headctl.types import JOINT_NAMES, Array
from headctl.vision.cameras.frame_grabber import FrameGrabber

JOG_STEP_DEG = 3.0
MAX_JOG_ANGLE_DEG = 90.0
JOG_SPEED_DEG_S = 45.0
JOG_INTERVAL_S = 0.02
JOG_STEPS_BY_KEY = {"": 1, "b": -1, "y": 0}  # 0 accepts the current angle as the limit

ConfigValues = dict[str, Any]


def create_config_file(path: Path) -> None:
    naming_hint = "give another name, as in `headctl init other.yaml`"
    if path.exists():
        raise ConfigError(f"{path} exists, and was not overwritten: {naming_hint}")
    if not path.parent.is_dir():
        raise ConfigError(f"the parent directory of {path} does not exist: {naming_hint}")
    tune_process()
    values = _prompt_config_values()
    buffer = io.StringIO()
    YAML(typ="safe", pure=True).dump(values, buffer)
    path.touch(0o600, exist_ok=False)  # a camera's URL may hold a password
    path.write_text(buffer.getvalue(), encoding="utf-8")
    print(f"\nWrote {path}. Now try: headctl run --config {shlex.quote(str(path))}")


def _prompt_config_values() -> ConfigValues:
    default_camera, default_servos = print_devices()
    values = _prompt_setting({}, "camera", "\nWhich camera", default_camera or SIM)
    if values["camera"] != SIM:
        values = _prompt_setting(
            values, "servos", "Which servos (`sim` for none)", default_servos or SIM
        )
    default_target = validate_config(values).target_name
    values = _prompt_setting(values, "target", "Which target", default_target)
    config = validate_config(values)
    if config.ptz_driver_class:
        print(
            f"A PTZ camera stays within {DEFAULT_LIMIT_DEG:g}° of its initial pose: "
            "see wiring.limits."
        )
    elif config.servos != SIM:
        values = _prompt_wiring(values, config)
        values["wiring"] |= _measure_joint_limits(validate_config(values))
    return values


def _prompt_setting(values: ConfigValues, name: str, prompt: str, default: str) -> ConfigValues:
    """Prompt until the input is valid, and return `values` with it. `name` may be section.key."""
    section, _, key = name.rpartition(".")
    while True:
        text = typer.prompt(prompt, default).strip()
        value = text.strip("[]").replace(",", " ").split() if key == "channels" else text
        new_values = merge_settings(values, {section: {key: value}} if section else {key: value})
        try:
            config = validate_config(new_values)
            if key == "camera":
                new_values[key] = _verify_camera(config)
            if key == "channels":
                new_values[section][key] = list(config.resolved_wiring.channels)
            return new_values
        except (ConfigError, OSError) as error:
            print(error)


def _verify_camera(config: Config) -> str:
    """Read one frame, and return the camera's canonical name. Raise OSError on failure."""
    if config.camera != SIM:
        with closing(FrameGrabber(make_camera(config))) as frame_grabber:
            height_px, width_px = frame_grabber.start().image.shape[:2]
            print(f"The camera's resolution is {width_px}×{height_px}.")
    return config.camera


def _prompt_wiring(values: ConfigValues, config: Config) -> ConfigValues:
    default_wiring = config.resolved_wiring
    values = _prompt_setting(
        values,
        "wiring.channels",
        "Which channels, pins or ids (pan, then tilt if any)",
        ", ".join(map(str, default_wiring.channels)),
    )
    if default_wiring.template:
        joint_count = len(values["wiring"]["channels"])
        default_template = ",".join(f"{{{name}}}" for name in JOINT_NAMES[:joint_count])
        values = _prompt_setting(
            values, "wiring.template", "Which line format does the sketch read", default_template
        )
        values = _prompt_setting(values, "wiring.unit", "In which unit, us or deg", "us")
        values = _prompt_setting(
            values, "wiring.baud", "At what baud rate", str(default_wiring.baud)
        )
        values["wiring"]["baud"] = validate_config(values).resolved_wiring.baud  # as an integer
    return values


def _measure_joint_limits(config: Config) -> ConfigValues:
    """Jog each joint. Return `wiring.centre` and `wiring.limits`, in the driver's native unit."""
    driver_class = config.servo_driver_class
    wiring = config.resolved_wiring
    joint_count = len(wiring.channels)
    units_per_deg = 1 / driver_class.deg_per_unit
    jog_offsets = np.array([-1, 1]) * MAX_JOG_ANGLE_DEG * units_per_deg
    jog_limits = np.add.outer(wiring.centre, jog_offsets).clip(*driver_class.position_range)
    jog_wiring = replace(wiring, limits=(tuple(jog_limits[0]), tuple(jog_limits[1])))
    link = ServoLink(driver_class, config.servos_address, jog_wiring)
    with lock_rig(get_lock_keys(config), config.servos_name, "`headctl init`"), closing(link):
        limits_deg = _jog_joints(link, joint_count)
    centres = np.array(wiring.centre)[:joint_count]
    limits = (centres[:, None] + limits_deg * units_per_deg).round(1)
    is_centre_in_range = (limits[:, 0] < centres) & (centres < limits[:, 1])
    centres = np.where(is_centre_in_range, centres, limits.mean(axis=1))
    return {"centre": centres.tolist(), "limits": limits.tolist()}


def _jog_joints(link: ServoLink, joint_count: int) -> Array:
    """Start `link`, and return the limits that the user selects: joint × (low, high) in degrees."""
    held_setpoint_deg = link.start()
    if held_setpoint_deg is None:
        typer.confirm("The servos will now jump to their centres. Continue", True, abort=True)
    jogger = _JointJogger(link, np.array(held_setpoint_deg or (0.0, 0.0)))
    print(f"\nEnter moves {JOG_STEP_DEG:g}° farther, b steps back, and y accepts the limit.")
    print("Stop short of anything that the head or its cable could catch on.")
    return np.array([jogger.prompt_limits_deg(axis) for axis in range(joint_count)])


class _JointJogger:
    """Moves one joint at a time, in steps that the user commands from the keyboard."""

    def __init__(self, link: ServoLink, pose_deg: Array) -> None:
        self._link = link
        self._pose_deg = pose_deg
        self._send_pose()

    def prompt_limits_deg(self, axis: int) -> list[float]:
        """Return [low, high], at least `MIN_RANGE_DEG` apart, and move to their midpoint."""
        while True:
            limits_deg = sorted(self._prompt_limit_deg(axis, direction) for direction in (-1, 1))
            if limits_deg[1] - limits_deg[0] >= MIN_RANGE_DEG:
                self._move_joint(axis, sum(limits_deg) / 2)
                return limits_deg
            print(f"The {JOINT_NAMES[axis]} range must be at least {MIN_RANGE_DEG:g}°: try again.")

    def _prompt_limit_deg(self, axis: int, direction: int) -> float:
        """Return one limit, and move back, so that the next search starts from a safe angle."""
        start_deg = float(self._pose_deg[axis])
        ordinal = "first" if direction < 0 else "second"
        while True:
            angle_deg = float(self._pose_deg[axis])
            prompt = f"{JOINT_NAMES[axis]}, toward its {ordinal} limit, at {angle_deg:.0f}°"
            key = typer.prompt(prompt, "", show_default=False).strip().lower()
            step_count = JOG_STEPS_BY_KEY.get(key)
            if step_count is None:
                print("Press Enter, or type b or y.")
            elif step_count == 0:
                self._move_joint(axis, start_deg)
                return angle_deg
            else:
                self._move_joint(axis, angle_deg + direction * step_count * JOG_STEP_DEG)

    def _move_joint(self, axis: int, requested_deg: float) -> None:
        """Ramp the joint to `requested_deg`, clipped to the link's limits, at `JOG_SPEED_DEG_S`."""
        setpoint_deg = float(np.clip(requested_deg, *self._link.limits_deg[axis]))
        if setpoint_deg != requested_deg:
            print("This is the end of the servo's command range.")
        max_step_deg = JOG_SPEED_DEG_S * JOG_INTERVAL_S
        while error_deg := setpoint_deg - self._pose_deg[axis]:
            if self._link.fault:  # the saved limit would differ from the joint's real angle
                raise OSError(self._link.fault)
            remaining_deg = np.sign(error_deg) * max(abs(error_deg) - max_step_deg, 0)
            self._pose_deg[axis] = setpoint_deg - remaining_deg
            self._send_pose()
            time.sleep(JOG_INTERVAL_S)
        if self._link.warning:
            print(self._link.warning)

    def _send_pose(self) -> None:
        self._link.move((self._pose_deg[0], self._pose_deg[1]))
