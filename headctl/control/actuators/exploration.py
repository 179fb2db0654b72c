"""Which speed steps are worth trying, given that an untried step's rate is only a guess."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headctl.control.planner import HORIZON_S
from headctl.learning.speed_table import MAX_MEASURED_STEP_STD, SpeedTable
from headctl.tuning import get_config
from headctl_jit import Vector, compile_kernel


@dataclass(frozen=True)
class ExplorationConfig:
    max_risk_px: float = 15.0  # the error that an uncertain rate may cause before a frame shows it
    max_risk_fraction: float = 0.5  # of the present error, added to that
    # Of the log rate of a step that is a few above those that are known.
    max_next_step_std: float = 0.42


def select_single_step(table: SpeedTable, step: int) -> NDArray[np.bool]:
    """Return a mask of `step` in both directions."""
    is_candidate = np.zeros(len(table.rates_deg_s), bool)
    is_candidate[[step, -step]] = True
    return is_candidate


def select_explorable_steps(
    table: SpeedTable,
    probe_step: int,
    errors_deg: list[float],
    px_per_deg: float,
    detection_delay_s: float,
    is_checking_model: bool,
) -> NDArray[np.bool]:
    """`detection_delay_s` is the time until a wrong rate would be detected."""
    config = get_config(ExplorationConfig)
    low_deg, high_deg = min(errors_deg), max(errors_deg)
    reference_speed_deg_s = (high_deg - low_deg) / HORIZON_S.item(-1)
    return _select_low_risk_steps(
        table.rates_deg_s,
        table.log_rate_stds,
        table.get_exploration_stds(probe_step),
        detection_delay_s,
        abs(errors_deg[0]) + reference_speed_deg_s * detection_delay_s,
        config.max_risk_px / px_per_deg + config.max_risk_fraction * max(-low_deg, high_deg),
        config.max_next_step_std,
        is_checking_model,
    )


@compile_kernel
def _select_low_risk_steps(
    rates_deg_s: Vector,
    log_rate_stds: Vector,
    exploration_stds: Vector,
    detection_delay_s: float,
    required_deg: float,
    max_risk_deg: float,
    max_next_step_std: float,
    is_checking_model: bool,
) -> NDArray[np.bool]:
    """A step's risk is the error of its rate over a travel of at most `required_deg`."""
    fastest_known_deg_s = 0.0
    for step in range(len(rates_deg_s)):
        if exploration_stds[step] < MAX_MEASURED_STEP_STD:
            fastest_known_deg_s = max(fastest_known_deg_s, rates_deg_s[step])

    is_candidate = np.empty(len(rates_deg_s), np.bool_)
    for step in range(len(rates_deg_s)):
        speed_deg_s = abs(rates_deg_s[step])
        travel_deg = min(speed_deg_s * detection_delay_s, required_deg)
        is_acceptable = travel_deg * math.expm1(log_rate_stds[step]) < max_risk_deg
        # Go up a few steps at a time, and try nothing new while the model is being checked.
        std = exploration_stds[step]
        if is_checking_model:
            is_near_known = std < MAX_MEASURED_STEP_STD
        else:
            is_near_known = speed_deg_s < fastest_known_deg_s or std < max_next_step_std
        is_candidate[step] = is_acceptable and is_near_known
    return is_candidate
