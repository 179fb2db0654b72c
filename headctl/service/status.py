"""The response models of GET /v1/status. Their field names are part of the REST API."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from headctl.control.messages import Bearing, Candidate, Mode
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Code
from headctl.fields import Number, StrictModel
from headctl.learning.summary import ModelSummary
from headctl.observation import Box, Sighting, compute_reference_scale
from headctl.runtime.factory import Application
from headctl.runtime.loop import Snapshot
from headctl.storage.overrides import Change
from headctl.types import Pair

BOX_DECIMALS = 4


class Pose(StrictModel):
    pan_deg: Number
    tilt_deg: Number


class Scene(StrictModel):
    moving: bool = True
    hidden: bool = False
    turned_over: bool = False


class CandidateStatus(BaseModel):
    id: int
    box: Box = Field(description="x, y, width and height, as fractions of the image size")
    age_s: float
    moved: bool = Field(
        description="True if it has moved relative to the background since its first detection"
    )
    followed: bool
    ignored: bool = Field(description="True if it is in an ignored zone")

    @classmethod
    def from_candidate(cls, candidate: Candidate, image_width: int, image_height: int) -> Self:
        """Convert `candidate`, with its box clipped to the image and normalised to 0–1."""
        left, top, width, height = candidate.detection.box
        corners_px = [(left, top), (left + width, top + height)]
        top_left, bottom_right = np.clip(np.divide(corners_px, (image_width, image_height)), 0, 1)
        box = np.append(top_left, bottom_right - top_left).round(BOX_DECIMALS).tolist()
        return cls(
            id=candidate.id,
            box=tuple(box),
            age_s=candidate.age_s,
            moved=candidate.moved,
            followed=candidate.followed,
            ignored=candidate.ignored,
        )


class DeviceStatus(BaseModel):
    name: str
    ok: bool
    fault: str | None

    @classmethod
    def from_fault(cls, name: str, fault: str | None) -> Self:
        return cls(name=name, ok=fault is None, fault=fault)


class DeviceStatuses(BaseModel):
    camera: DeviceStatus
    servos: DeviceStatus


class Status(BaseModel):
    mode: Mode
    reason: str
    reason_code: Code = Field(description="A stable code for `reason`, whose text may change")
    error_px: float | None = Field(
        description="The target's distance from the aim point; null with no target in view"
    )
    pose: Pose = Field(description="The commanded joint angles, in nominal degrees")
    limits_deg: tuple[Pair, Pair]
    target: str
    sighting: Sighting | None
    bearing: Bearing | None = Field(
        description="The joint angles that would aim at the target, and their rates; null with no "
        "target in view"
    )
    candidates: list[CandidateStatus] = Field(
        description="Every detected object in view that could be followed"
    )
    picked_id: int | None = Field(description="The id of the picked candidate, in view or not")
    present: bool = Field(
        description="True from 0.3 s after a candidate appears until 1.5 s after the last has gone"
    )
    aim_px: Pair
    prediction_px: Pair | None = Field(
        description="The target's predicted position in the image, `delay_s` ahead"
    )
    progress: float = Field(description="The progress of learning, from 0 to 1")
    gas_sample_count: int = Field(description="The number of rewards that have trained the gas")
    mean_reward_px: float | None = Field(
        description="Minus the mean distance from the aim point after the recent moves, at "
        "640×480; null until the gas has a reward in this run"
    )
    fps: float
    frame_size: tuple[int, int]
    delay_s: float | None
    learned: ModelSummary | None
    is_model_valid: bool = Field(description="`look` and `jog` are refused while this is false")
    is_ptz: bool = Field(description="True if the head takes speeds, and not angles")
    devices: DeviceStatuses
    warnings: list[str]
    warning_codes: list[Code] = Field(description="One code for each item of `warnings`")
    settings: FollowSettings
    changed: dict[str, Change] = Field(
        description="The settings, and the target, that differ from the config file"
    )
    presets: dict[str, Pose]
    simulated: bool
    scene: Scene | None = Field(description="The simulator's scene; null with any other camera")

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, application: Application) -> Self:
        report = snapshot.report
        overrides = application.overrides
        diagnostics = application.warnings
        width, height = snapshot.frame.size_px
        aim_x, aim_y = snapshot.settings.aim
        camera = DeviceStatus.from_fault(application.camera_name, snapshot.camera_fault)
        servos = DeviceStatus.from_fault(application.servos_name, snapshot.servo_fault)
        delay_s = None
        model_summary = None
        if snapshot.head_model:
            delay_s = snapshot.head_model.plant_model.delay_s
            reference_scale = compute_reference_scale(width, height)
            model_summary = ModelSummary.from_model(snapshot.head_model, reference_scale)
        scene = None
        if application.simulation:
            scene = Scene.model_validate(application.simulation.scene_editor, from_attributes=True)
        return cls(
            mode=report.mode,
            reason=report.reason,
            reason_code=report.reason_code,
            error_px=report.error_px,
            pose=Pose(pan_deg=report.pose_deg[0], tilt_deg=report.pose_deg[1]),
            limits_deg=snapshot.limits_deg,
            target=application.target,
            sighting=report.target,
            bearing=report.bearing,
            candidates=[
                CandidateStatus.from_candidate(candidate, width, height)
                for candidate in report.candidates
            ],
            picked_id=report.picked_id,
            present=report.is_candidate_present,
            aim_px=(aim_x * width, aim_y * height),
            prediction_px=report.prediction_px,
            progress=report.progress,
            gas_sample_count=report.gas_sample_count,
            mean_reward_px=report.mean_reward_px,
            fps=snapshot.fps if camera.ok else 0.0,
            frame_size=(width, height),
            delay_s=delay_s,
            learned=model_summary,
            is_model_valid=report.is_model_valid,
            is_ptz=application.loop.is_ptz,
            devices=DeviceStatuses(camera=camera, servos=servos),
            warnings=[*snapshot.warnings, *(warning.text for warning in diagnostics)],
            warning_codes=[*snapshot.warning_codes, *(warning.code for warning in diagnostics)],
            settings=snapshot.settings,
            changed=overrides.active_overrides,
            presets={
                name: Pose(pan_deg=pan_deg, tilt_deg=tilt_deg)
                for name, (pan_deg, tilt_deg) in overrides.presets.items()
            },
            simulated=scene is not None,
            scene=scene,
        )
