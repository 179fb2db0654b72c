"""Read a recording of any released format. What is plotted comes from the file alone."""

import json
import math
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from headctl.config.tuning import apply_tuning
from headctl.control.messages import Mode
from headctl.learning.model import HeadModel
from headctl.observation import Observation
from headctl.recording.replay import Replayer
from headctl.recording.schema import (
    CONFIGURE_REQUEST,
    FORMAT_VERSION,
    MODEL_REQUEST,
    decode_model,
    decode_observation,
)
from headctl.types import Array

COLUMN_NAMES = (
    "time_s",
    "error_px",
    "pan_deg",
    "tilt_deg",
    "mode",
    "gap_s",
    "latency_s",
    "delay_s",
    "gas_sample_count",
    "mean_reward_px",
)


@dataclass(frozen=True)
class Recording:
    rows: Array  # by `COLUMN_NAMES`; NaN where there is no value
    is_replayed: bool
    first_difference_s: float | None  # between the recording and its replay
    first_invalid_line_number: int | None  # where the recording is cut short or damaged
    model: HeadModel | None  # the replay's last one; with no replay, the last one stored
    reference_scale: float


class _RecordingParser:
    def __init__(self, header: dict[str, Any], should_replay: bool) -> None:
        self.model = decode_model(header["head"]) if header["head"] else None
        self.replayer = Replayer(header, self.model) if should_replay else None
        self.last_observation: Observation | None = None
        self._format_version = header["format"]
        self._aim_point = header["settings"]["aim"]
        self._setpoint_deg = header["start_deg"] or (math.nan, math.nan)

    def parse_step(
        self,
        now_s: float,
        observation_fields: Any,
        requests: Any,
        setpoint_deg: Any,
        mode_name: str,
        *metrics: Any,
    ) -> list[float]:
        """Return the row for one stored step, whose items are this method's parameters."""
        mode = Mode(mode_name)
        observation = decode_observation(*observation_fields) if observation_fields else None
        frame_s = observation.time_s if observation else math.nan
        previous_frame_s = self.last_observation.time_s if self.last_observation else math.nan
        self.last_observation = observation or self.last_observation
        self._setpoint_deg = setpoint_deg or self._setpoint_deg
        if self.replayer:
            self.replayer.replay_step(now_s, observation, requests, setpoint_deg, mode)
            self.model = self.replayer.controller.head_model
        else:
            self._apply_stored_requests(requests)
        error_px, delay_s, gas_sample_count, mean_reward_px = self._complete_metrics(metrics)
        row = (
            now_s,
            error_px,
            *self._setpoint_deg,
            list(Mode).index(mode),
            frame_s - previous_frame_s,
            now_s - frame_s,
            delay_s,
            gas_sample_count,
            mean_reward_px,
        )
        return [math.nan if value is None else float(value) for value in row]

    def _apply_stored_requests(self, requests: Any) -> None:
        """Update the model and the aim point, with no controller."""
        for name, fields in requests:
            if name == MODEL_REQUEST:
                self.model = decode_model(fields)
            elif name == CONFIGURE_REQUEST:
                self._aim_point = fields["changes"].get("aim", self._aim_point)

    def _complete_metrics(self, metrics: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the four metrics of format 3. Format 2 stores the first two, and format 1 none."""
        if self._format_version == 1:
            return *self._compute_format_1_metrics(), None, None
        if self._format_version == 2:
            return *metrics, None, None
        return metrics

    def _compute_format_1_metrics(self) -> tuple[float | None, float | None]:
        """Return `error_px` and `delay_s`, taking the detection nearest the aim point as target."""
        error_px = None
        observation = self.last_observation
        if observation and observation.detections:
            aim_px = observation.width * self._aim_point[0], observation.height * self._aim_point[1]
            error_px = min(
                math.dist((detection.x_px, detection.y_px), aim_px)
                for detection in observation.detections
            )
        return error_px, self.model.plant_model.delay_s if self.model else None


def read_recording(lines: Iterable[bytes]) -> Recording:
    """Read up to the first invalid line. Raise ValueError if the header is invalid or too new."""
    numbered_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    with ExitStack() as stack:
        try:
            header = json.loads(next(numbered_lines)[1])
            parser = _create_parser(header, stack) if header["format"] <= FORMAT_VERSION else None
        except (ValueError, LookupError, TypeError, StopIteration):
            raise ValueError(
                "it is not a headctl recording, or its first line is damaged"
            ) from None
        if parser is None:
            raise ValueError(f"it has format {header['format']}, from a newer headctl")
        return _read_steps(parser, numbered_lines)


def _create_parser(header: dict[str, Any], stack: ExitStack) -> _RecordingParser:
    """The recorded `tuning` stays in force until `stack` is closed."""
    try:
        stack.enter_context(apply_tuning(header.get("tuning", {})))
    except ValueError:  # it names a constant that this release does not have
        return _RecordingParser(header, should_replay=False)
    return _RecordingParser(header, should_replay=header["format"] == FORMAT_VERSION)


def _read_steps(parser: _RecordingParser, numbered_lines: Iterable[tuple[int, bytes]]) -> Recording:
    values = array("d")
    first_invalid_line_number = None
    for number, line in numbered_lines:
        try:
            values.extend(parser.parse_step(*json.loads(line)))
        except (ValueError, LookupError, TypeError):
            first_invalid_line_number = number
            break
    rows = np.array(values).reshape(-1, len(COLUMN_NAMES))
    start_s = rows[0, 0] if len(rows) else 0.0
    rows[:, 0] -= start_s
    difference_s = parser.replayer.first_difference_s if parser.replayer else None
    return Recording(
        rows=rows,
        is_replayed=parser.replayer is not None,
        first_difference_s=None if difference_s is None else difference_s - start_s,
        first_invalid_line_number=first_invalid_line_number,
        model=parser.model,
        reference_scale=parser.last_observation.reference_scale if parser.last_observation else 1.0,
    )
