"""Confirm a change of mounting from the displacement since the head was last at rest.

The gain test also fails on late or irregular frames. At rest, timing has no effect.
"""

from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.pose_sample import PoseSample


class SettledMoveTest:
    def __init__(self, pose: PoseSample, config: MonitorConfig) -> None:
        self._config = config
        self.reset(pose)

    def reset(self, pose: PoseSample) -> None:
        self._start_pose = pose
        self._has_alarm = False
        self._has_reversed = False
        self._max_move_px = 0.0

    def update(self, pose: PoseSample, has_gain_alarm: bool, settled_s: float) -> bool:
        """Return True if a move that failed the gain test is wrong by more than timing explains.

        `settled_s` is its modelled end.
        """
        config = self._config
        self._has_alarm |= has_gain_alarm
        modelled_px = pose.modelled_px - self._start_pose.modelled_px
        measured_px = pose.measured_px - self._start_pose.measured_px
        move_px = abs(modelled_px)
        self._max_move_px = max(self._max_move_px, move_px)
        if pose.time_s < settled_s + config.settling_margin_s:
            # No delay reverses a move that is still going outward.
            dot_product = (measured_px * modelled_px.conjugate()).real
            is_reversed = dot_product < -config.on_target_px * move_px
            self._has_reversed |= is_reversed and move_px == self._max_move_px
            return self._has_alarm and self._has_reversed
        # The measured orientation drifts over the whole excursion, even if the move returns.
        max_error_px = config.max_gain_error * self._max_move_px + config.on_target_px
        is_confirmed = (
            self._has_alarm
            and move_px > config.on_target_px  # otherwise the error is vibration, at any mounting
            and abs(measured_px - modelled_px) > max_error_px
        )
        self.reset(pose)
        return is_confirmed
