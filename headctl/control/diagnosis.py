"""Choose the diagnostic for a failure. The status and `headctl doctor` share these."""

from headctl.diagnostics import Code, Diagnostic
from headctl.learning.model import HeadModel
from headctl.types import JOINT_NAMES, Array

TRANSIENT_WARNING_S = 15.0
MIN_FPS = 1.5
# With a smaller range or a lower speed, the excitation may be lost in the servos' lost motion.
MIN_RANGE_DEG = 3.0
MIN_SPEED_DEG_S = 4.0


def diagnose_dead_joint(axis: int, limits_deg: Array) -> Diagnostic:
    low_deg, high_deg = limits_deg[:, axis]
    range_deg = float(high_deg - low_deg)
    code = Code.JOINT_RANGE_TOO_NARROW if range_deg < MIN_RANGE_DEG else Code.JOINT_DEAD
    return Diagnostic(
        code,
        {"joint": JOINT_NAMES[axis], "other_joint": JOINT_NAMES[1 - axis], "range_deg": range_deg},
    )


def diagnose_model_change(
    previous: HeadModel, model: HeadModel, max_delay_drift_s: float
) -> Diagnostic | None:
    if model.lineage_id != previous.lineage_id:
        return Diagnostic(Code.MODEL_RESTORED if model.gas.sample_count else Code.MODEL_RELEARNED)
    previous_s = previous.plant_model.delay_s
    current_s = model.plant_model.delay_s
    if abs(current_s - previous_s) > max_delay_drift_s:
        return Diagnostic(
            Code.DELAY_CHANGED, {"previous_ms": 1000 * previous_s, "current_ms": 1000 * current_s}
        )
    return None


def diagnose_identification_failure(
    *,
    limits_deg: Array,
    max_speed_deg_s: float,
    fps: float,
    is_low_texture: bool,
    has_image_moved: bool,
    max_delay_s: float,
) -> Diagnostic:
    if (range_deg := float((limits_deg[1] - limits_deg[0]).max())) < MIN_RANGE_DEG:
        return Diagnostic(Code.LIMITS_TOO_NARROW, {"range_deg": range_deg})
    if max_speed_deg_s < MIN_SPEED_DEG_S:
        return Diagnostic(Code.SPEED_TOO_LOW, {"speed_deg_s": max_speed_deg_s})
    if fps < MIN_FPS:
        return Diagnostic(Code.FRAME_RATE_TOO_LOW, {"fps": fps})
    if not has_image_moved:
        return Diagnostic(Code.NO_RESPONSE)
    if is_low_texture:
        return Diagnostic(Code.TARGET_TOO_MOBILE)
    return Diagnostic(Code.INCONSISTENT_MOTION, {"max_delay_s": max_delay_s - 0.1})


class TransientWarnings:
    """Warnings about events. Each is shown for `TRANSIENT_WARNING_S` after its last occurrence."""

    def __init__(self) -> None:
        self._entries: list[tuple[Diagnostic, float]] = []  # each with its expiry time

    def add_warning(self, now_s: float, warning: Diagnostic) -> None:
        self._entries = [
            entry for entry in self._entries if entry[1] > now_s and entry[0] != warning
        ]
        self._entries.append((warning, now_s + TRANSIENT_WARNING_S))

    def clear_warnings(self) -> None:
        self._entries = []

    def list_active_warnings(self, now_s: float) -> list[Diagnostic]:
        return [warning for warning, expiry_s in self._entries if expiry_s > now_s]
