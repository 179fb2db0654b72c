"""A log of a run: observations, requests, commands and modes, one JSON line for each step.

The controller is a function of these inputs, so the log can be replayed through it.
"""

import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from headctl.config.tuning import get_tuning
from headctl.control.messages import FitResult, LoadModel, Report, Request, SpeedSteps
from headctl.control.settings import FollowSettings
from headctl.learning.model import HeadModel
from headctl.observation import Observation
from headctl.recording.schema import (
    FIT_REQUEST,
    FORMAT_VERSION,
    MODEL_REQUEST,
    decode_model,
    encode_model,
    encode_observation,
    encode_request,
)
from headctl.types import Pair

FLUSH_INTERVAL_S = 0.5
log = logging.getLogger(__name__)


class Recorder:
    """Writes on its own thread. If `path` is None, every method is a no-op."""

    def __init__(self, path: Path | None) -> None:
        if path and path.is_file() and path.stat().st_size:
            raise OSError(f"{path} exists, and a recording would replace it: choose another name")
        self.warning: str | None = None
        self._file = path.open("w", encoding="utf-8") if path else None
        self._write_executor = ThreadPoolExecutor(1, "record")
        self._pending_lines: list[str] = []
        self._pending_requests: list[tuple[str, Any]] = []
        self._last_flush_s = 0.0

    def record_header(
        self,
        settings: FollowSettings,
        limits_deg: tuple[Pair, Pair],
        start_deg: Pair | None,
        model: HeadModel | None,
        archived_models: list[HeadModel],
        step_counts: SpeedSteps | None = None,
    ) -> tuple[HeadModel | None, list[HeadModel]]:
        """Return the models as stored, so that the run starts from the same values as a replay."""
        if not self._file:
            return model, archived_models
        model_fields = encode_model(model) if model else None
        archived_fields = [encode_model(archived) for archived in archived_models]
        header = {
            "format": FORMAT_VERSION,
            "settings": settings.model_dump(),
            "limits_deg": limits_deg,
            "start_deg": start_deg,
            "steps": step_counts,
            "head": model_fields,
            "earlier": archived_fields,
            "tuning": get_tuning(),
        }
        self._pending_lines.append(json.dumps(header))
        stored_model = decode_model(model_fields) if model_fields else None
        return stored_model, [decode_model(fields) for fields in archived_fields]

    @contextmanager
    def record_request(self, request: Request) -> Iterator[Request]:
        """Yield the request as stored, and record it unless the block raises."""
        if not self._file:
            yield request
            return
        if isinstance(request, LoadModel):
            model_fields = encode_model(request.head_model)
            entry = MODEL_REQUEST, model_fields
            request = LoadModel(decode_model(model_fields))
        elif isinstance(request, FitResult):  # a replay recomputes it, so only its time is stored
            is_empty = not (request.fit or request.gas)
            entry = FIT_REQUEST, {"ticket": request.job_id, "empty": is_empty}
        else:
            entry = encode_request(request)
        yield request
        self._pending_requests.append(entry)

    def record_step(
        self,
        now_s: float,
        observation: Observation | None,
        setpoint_deg: Pair | None,
        report: Report,
        model: HeadModel | None,
    ) -> None:
        if not self._file:
            return
        row = [
            now_s,
            encode_observation(observation) if observation else None,
            self._pending_requests,
            setpoint_deg,
            report.mode,
            None if report.error_px is None else round(report.error_px, 3),
            round(model.plant_model.delay_s, 3) if model else None,
            report.gas_sample_count,
            None if report.mean_reward_px is None else round(report.mean_reward_px, 3),
        ]
        self._pending_lines.append(json.dumps(row, separators=(",", ":"), default=float))
        self._pending_requests = []
        if now_s - self._last_flush_s > FLUSH_INTERVAL_S:
            self._last_flush_s = now_s
            self._flush_lines()

    def close(self) -> None:
        self._flush_lines()
        self._write_executor.shutdown()
        if self._file:
            with suppress(OSError):  # already reported
                self._file.close()

    def _flush_lines(self) -> None:
        lines = self._pending_lines
        self._pending_lines = []
        self._write_executor.submit(self._write_lines, lines)

    def _write_lines(self, lines: list[str]) -> None:
        if self._file and not self.warning:
            try:
                self._file.writelines(line + "\n" for line in lines)
                self._file.flush()
            except OSError as error:
                self.warning = f"the recording has ended: {error}"
                log.warning("Tracking goes on, but %s", self.warning)
