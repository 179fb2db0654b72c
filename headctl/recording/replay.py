"""Replay a recording through the controller, and compare the commands."""

import math
from contextlib import suppress
from typing import Any

from headctl.control.controller import Controller
from headctl.control.messages import FitJob, FitResult, LoadModel, Mode, Request
from headctl.control.settings import FollowSettings
from headctl.errors import Refused
from headctl.learning.model import HeadModel
from headctl.observation import Observation
from headctl.recording.schema import FIT_REQUEST, MODEL_REQUEST, decode_model, decode_request
from headctl.types import Pair

SETPOINT_TOLERANCE_DEG = 1e-3


class Replayer:
    def __init__(self, header: dict[str, Any], model: HeadModel | None) -> None:
        self.controller = Controller(
            settings=FollowSettings.model_validate(header["settings"]),
            servo_limits_deg=header["limits_deg"],
            start_deg=header["start_deg"],
            head_model=model,
            archived_models=[decode_model(fields) for fields in header.get("earlier", ())],
            step_counts=header.get("steps"),
        )
        self.first_difference_s: float | None = None
        self._fit_job: FitJob | None = None
        self._setpoint_deg = header["start_deg"] or (math.inf, math.inf)

    def replay_step(
        self,
        now_s: float,
        observation: Observation | None,
        requests: Any,
        recorded_setpoint_deg: Pair | None,
        recorded_mode: Mode,
    ) -> None:
        """Run one step. A setpoint of None means that the previous one still holds."""
        for name, fields in requests:
            with suppress(Refused):  # only if the replay has already diverged
                self.controller.handle_request(now_s, self._restore_request(name, fields))
        action = self.controller.step(now_s, observation)
        replayed_setpoint_deg = action.setpoint_deg or self._setpoint_deg
        self._setpoint_deg = recorded_setpoint_deg or self._setpoint_deg
        self._fit_job = action.fit_job or self._fit_job
        is_different = (
            math.dist(replayed_setpoint_deg, self._setpoint_deg) > SETPOINT_TOLERANCE_DEG
            or self.controller.get_report().mode is not recorded_mode
        )
        if is_different and self.first_difference_s is None:
            self.first_difference_s = now_s

    def _restore_request(self, name: str, fields: dict[str, Any]) -> Request:
        if name == MODEL_REQUEST:
            return LoadModel(decode_model(fields))
        if name == FIT_REQUEST:
            job = self._fit_job
            if job and job.job_id == fields["ticket"] and not fields.get("empty"):
                return job.run()
            return FitResult(fields["ticket"], None)
        return decode_request(name, fields)
