"""System identification: fit the image Jacobian and the plant model by nonlinear least squares.

The residuals are errors of the predicted distance ρ, from `DistancePredictor`. They pass through a
Cauchy loss, and each parameter has a Gaussian prior. The parameter vector holds, in order:

- the image Jacobian (2 × 2). It is in px/deg in an initial fit. In a refit it is relative to the
  gas's own, and so near the identity;
- the delay, in seconds;
- the fields of `ServoParameters` × joint (6 × 2), the first `LOG_PARAMETER_COUNT` as logarithms;
- the velocity weights of `DistancePredictor` (baseline × horizon).
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headctl.learning.dead_joint import replace_dead_joint_column
from headctl.learning.identification_data import (
    ACCELERATING_WEIGHTS,
    CONSTANT_VELOCITY_WEIGHTS,
    STATIONARY_WEIGHTS,
    DistancePredictor,
    IdentificationData,
)
from headctl.learning.least_squares import SolverOptions, minimise_squares
from headctl.learning.model import HeadModel, get_active_joint_mask
from headctl.learning.plant_model import PlantModel, ServoParameters
from headctl.tuning import get_config
from headctl.types import Array

JACOBIAN_SIZE = 4
JACOBIAN_SLICE = slice(JACOBIAN_SIZE)
DELAY_INDEX = 4
SERVO_SLICE = slice(5, 17)
PLANT_SLICE = slice(DELAY_INDEX, SERVO_SLICE.stop)
VELOCITY_WEIGHT_SLICE = slice(SERVO_SLICE.stop, None)
LOG_PARAMETER_COUNT = 4
MAX_SPEED_ROW = 2  # of a parameter table
# Each row selects one quantity in `PLANT_SLICE`: the delay, or one field of both servos.
PLANT_FIELD_MASKS = np.repeat(np.eye(7), (1, 2, 2, 2, 2, 2, 2), axis=1)

MIN_SERVO_PARAMETERS = ServoParameters(
    natural_frequency_rad_s=4,
    damping_ratio=0.15,
    max_speed_deg_s=8,
    max_acceleration_deg_s2=30,
    dead_band_deg=0,
    backlash_deg=0,
)
MAX_SERVO_PARAMETERS = ServoParameters(
    natural_frequency_rad_s=75,
    damping_ratio=2.5,
    max_speed_deg_s=1500,
    max_acceleration_deg_s2=50_000,
    dead_band_deg=4,
    backlash_deg=8,
)
INITIAL_SERVO_CANDIDATES = (
    ServoParameters(),
    ServoParameters(natural_frequency_rad_s=25, damping_ratio=0.45, max_acceleration_deg_s2=1800),
    ServoParameters(natural_frequency_rad_s=25, damping_ratio=0.45, max_acceleration_deg_s2=700),
    ServoParameters(natural_frequency_rad_s=50, damping_ratio=0.8, max_acceleration_deg_s2=250),
)

# The solver's most steps in each pass. The noise level is estimated again between passes.
INITIAL_FIT_STEP_COUNTS = (5, 7)
REFIT_STEP_COUNTS = (2, 3)
COST_TOLERANCE = 3e-3
# The solver's scales. That of the Jacobian is a fraction of its largest element.
JACOBIAN_SCALE_FRACTION = 0.1
VELOCITY_WEIGHT_SCALE = 0.2
DIFFERENCE_STEPS_PER_SCALE = 10
STD_PER_MEAN_ABSOLUTE_ERROR = 1.25  # √(π/2), for Gaussian noise
EPSILON = 1e-9


@dataclass(frozen=True)
class IdentificationConfig:
    min_frame_count: int = 8  # with fewer usable frames there is no fit
    delay_grid_step_s: float = 0.03  # of the search for the initial fit's starting point
    delay_bound_margin_s: float = 0.15  # the fitted delay may exceed `max_delay_s` by this

    # The prior of an initial fit. Without one on the Jacobian, a huge gain with more lost motion
    # can explain any data. The servo's six values follow the fields of `ServoParameters`: four are
    # of logarithms, and two are in degrees.
    jacobian_prior_std_px_per_deg: float = 80.0
    initial_delay_prior_std_s: float = 0.1
    initial_servo_prior_stds: tuple[float, ...] = (0.5, 0.4, 0.7, 1.2, 0.12, 0.8)
    # The prior of a refit, about the current model. The gain's is relative.
    refit_gain_prior_std: float = 0.04
    refit_delay_prior_std_s: float = 0.015
    refit_servo_prior_stds: tuple[float, ...] = (0.1, 0.1, 0.3, 0.25, 0.08, 0.1)
    velocity_weight_prior_std: float = 2.0  # in both fits

    noise_floor_px: float = 0.2  # added to the residuals' estimated standard deviation
    # Of the Cauchy loss. A late frame in a fast move, or a target that jumps, is an outlier.
    loss_scale_sigmas: float = 2.0
    # Residuals share frames, so each is divided by this to count as less than an independent one.
    residual_correlation_factor: float = 2.0

    # A refit tries this many maximum speeds for each joint, each this fraction of the one before.
    speed_candidate_count: int = 5
    speed_candidate_ratio: float = 0.7
    restart_cost_fraction: float = 0.5  # it restarts from one with less than this of the cost

    # Multiplies the Jacobian's covariance in the regularised inverse: three standard errors.
    regularisation_variance_scale: float = 9.0
    max_confident_gain_std: float = 0.25  # relative
    # A joint is dead if its gain, plus this many standard errors, is under this fraction of the
    # other joint's.
    dead_joint_sigmas: float = 2.0
    dead_joint_gain_fraction: float = 0.1


@dataclass(frozen=True)
class ModelFit:
    # In deg/px from an initial fit. From a refit, a matrix that corrects the gas's steps.
    inverse_jacobian: Array
    regularised_inverse_jacobian: Array  # the same, shrunk in the directions that are uncertain
    plant_model: PlantModel
    relative_gain_std: float  # the gain's relative standard error, in its worst direction
    identification_data: IdentificationData
    residual_fraction: float  # the mean residual over that of a model with zero gain
    dead_joint: int | None  # a joint with no observed response; its gain is a placeholder

    @property
    def is_confident(self) -> bool:
        return self.relative_gain_std < get_config(IdentificationConfig).max_confident_gain_std

    @property
    def active_joint_mask(self) -> NDArray[np.bool]:
        return get_active_joint_mask(self.dead_joint)

    @property
    def px_per_deg(self) -> Array:
        return np.asarray(np.hypot(*np.linalg.inv(self.inverse_jacobian)))


class _FitOptions(NamedTuple):
    """What differs between an initial fit and a refit."""

    prior_image_jacobian: Array
    image_jacobian_prior_std: float
    plant_prior_stds: Array
    step_counts: tuple[int, ...]
    should_detect_dead_joint: bool


class _StartingPoint(NamedTuple):
    image_jacobian: Array
    plant_model: PlantModel
    velocity_weights: Array


class _Prediction(NamedTuple):
    parameters: Array
    poses_deg: Array  # joint × frame
    errors_px: Array  # reference point × horizon × frame


def fit_initial_model(
    data: IdentificationData, initial_plant_model: PlantModel | None = None
) -> ModelFit | None:
    """Fit a head with no earlier model. Return None if `data` has too few usable frames.

    `initial_plant_model` is one more candidate for the solver's starting point.
    """
    config = get_config(IdentificationConfig)
    predictor = DistancePredictor(data, None)
    if predictor.frame_count < config.min_frame_count:
        return None
    options = _FitOptions(
        prior_image_jacobian=np.zeros((2, 2)),
        image_jacobian_prior_std=config.jacobian_prior_std_px_per_deg,
        plant_prior_stds=_pack_plant_stds(
            config.initial_delay_prior_std_s, config.initial_servo_prior_stds
        ),
        step_counts=INITIAL_FIT_STEP_COUNTS,
        should_detect_dead_joint=True,
    )
    start = _search_starting_point(predictor, initial_plant_model)
    return _solve_least_squares(predictor, options, start)


def refit_model(data: IdentificationData, model: HeadModel) -> ModelFit | None:
    """Fit with `model` as the prior. Return None if `data` has too few usable frames."""
    config = get_config(IdentificationConfig)
    predictor = DistancePredictor(data, model)
    if predictor.frame_count < config.min_frame_count:
        return None
    options = _FitOptions(
        prior_image_jacobian=np.eye(2),
        image_jacobian_prior_std=config.refit_gain_prior_std,
        plant_prior_stds=_pack_plant_stds(
            config.refit_delay_prior_std_s, config.refit_servo_prior_stds
        ),
        step_counts=REFIT_STEP_COUNTS,
        should_detect_dead_joint=False,
    )
    velocity_weights = STATIONARY_WEIGHTS if data.is_from_background else ACCELERATING_WEIGHTS
    start = _StartingPoint(np.eye(2), model.plant_model, velocity_weights)
    fit = _solve_least_squares(predictor, options, start)
    slower_model = _search_slower_plant_model(predictor, fit, velocity_weights)
    if slower_model is None:
        return fit
    return _solve_least_squares(predictor, options, start._replace(plant_model=slower_model))


def _search_starting_point(
    predictor: DistancePredictor, extra_plant_model: PlantModel | None
) -> _StartingPoint:
    """Return the best of a grid of servos, delays and velocity weights, by linear estimates."""
    data = predictor.identification_data
    step_s = get_config(IdentificationConfig).delay_grid_step_s
    plant_models, plant_rows = _create_plant_grid(step_s, data.max_delay_s)
    if extra_plant_model:
        plant_models = (*plant_models, extra_plant_model)
        plant_rows = np.vstack([plant_rows, _pack_plant_parameters(extra_plant_model)])
    poses_deg = _simulate_poses_deg(predictor, plant_rows)

    if data.is_from_background:
        weight_candidates = (STATIONARY_WEIGHTS, CONSTANT_VELOCITY_WEIGHTS)
    else:
        weight_candidates = (CONSTANT_VELOCITY_WEIGHTS, ACCELERATING_WEIGHTS)
    scored_starts = []
    for weights in weight_candidates:
        residuals_px, image_jacobians = predictor.solve_linear_estimate(poses_deg, weights)
        best = residuals_px.argmin()
        start = _StartingPoint(image_jacobians[best], plant_models[best], weights)
        scored_starts.append((residuals_px[best], start))
    _, best_start = min(scored_starts, key=lambda scored_start: scored_start[0])
    return best_start


@lru_cache(maxsize=4)
def _create_plant_grid(
    delay_step_s: float, max_delay_s: float
) -> tuple[tuple[PlantModel, ...], Array]:
    """Return each candidate servo with each delay, and the same packed."""
    delays_s = np.arange(delay_step_s / 2, max_delay_s, delay_step_s).tolist()
    plant_models = tuple(
        PlantModel(delay_s, (servo, servo))
        for servo in INITIAL_SERVO_CANDIDATES
        for delay_s in delays_s
    )
    return plant_models, np.array(list(map(_pack_plant_parameters, plant_models)))


def _search_slower_plant_model(
    predictor: DistancePredictor, fit: ModelFit, velocity_weights: Array
) -> PlantModel | None:
    """Return the fit's plant model with lower maximum speeds, if that predicts much better.

    A maximum speed that is too high is never reached, so it gives the solver no gradient.
    """
    config = get_config(IdentificationConfig)
    plant_model = fit.plant_model
    speed_ratios = config.speed_candidate_ratio ** np.arange(config.speed_candidate_count)
    tables = np.repeat(plant_model.parameter_table[..., None], len(speed_ratios), axis=2)
    tables[MAX_SPEED_ROW] *= speed_ratios
    poses_deg = predictor.command_playback.compute_delayed_angles_deg(
        np.full(len(speed_ratios), plant_model.delay_s), tables
    )
    # The joints are independent, so those simulations serve every pair of candidates.
    pairs = np.array(list(np.ndindex(len(speed_ratios), len(speed_ratios))))
    image_jacobian = np.linalg.inv(fit.inverse_jacobian).astype(float)
    residuals_px = predictor.compute_residuals_px(
        image_jacobian, poses_deg[pairs, (0, 1)], velocity_weights
    )
    costs = np.square(residuals_px).mean(axis=(1, 2, 3))  # the first is of the fit itself
    if not costs.min() < costs[0] * config.restart_cost_fraction:
        return None
    pan, tilt = (
        replace(servo, max_speed_deg_s=servo.max_speed_deg_s * float(ratio))
        for servo, ratio in zip(
            plant_model.joints, speed_ratios[pairs[costs.argmin()]], strict=True
        )
    )
    return PlantModel(plant_model.delay_s, (pan, tilt))


class _Objective:
    """The data's residuals under the Cauchy loss, followed by the prior's, and their Jacobian.

    The simulation is differentiated by forward differences, and all else analytically. The joints
    are independent, so one simulation perturbs the same field of both.
    """

    def __init__(
        self, predictor: DistancePredictor, prior_means: Array, prior_stds: Array, scales: Array
    ) -> None:
        self._config = get_config(IdentificationConfig)
        self._predictor = predictor
        self._prior_means = prior_means
        self._prior_stds = prior_stds
        plant_steps = scales[PLANT_SLICE] / DIFFERENCE_STEPS_PER_SCALE
        self._plant_perturbations = PLANT_FIELD_MASKS * plant_steps
        self._difference_steps = self._plant_perturbations.max(axis=1)[:, None, None]
        self._noise_stds_px = np.ones((1, 1))
        # Of the latest parameters only, since the solver asks for their Jacobian next.
        self._prediction: _Prediction | None = None
        self._derivatives: tuple[Array, Array] | None = None

    def update_noise_estimate(self, parameters: Array) -> None:
        """Estimate the standard deviation of the errors at each horizon."""
        means_px = self.compute_absolute_errors_px(parameters).mean(axis=(0, 2))[:, None]
        self._noise_stds_px = STD_PER_MEAN_ABSOLUTE_ERROR * means_px + self._config.noise_floor_px

    def compute_absolute_errors_px(self, parameters: Array) -> Array:
        """Return the size of each distance's error: reference point × horizon × frame."""
        return np.abs(self._predict(parameters).errors_px)

    def compute_residuals(self, parameters: Array) -> Array:
        data_residuals, _ = self._apply_loss(self._predict(parameters).errors_px)
        prior_residuals = (parameters - self._prior_means) / self._prior_stds
        return np.concatenate([data_residuals.ravel(), prior_residuals])

    def compute_jacobian(self, parameters: Array) -> Array:
        _, loss_slopes = self._apply_loss(self._predict(parameters).errors_px)
        data_jacobian = self._differentiate_errors(parameters) * loss_slopes.ravel()
        return np.hstack([data_jacobian, np.diag(1 / self._prior_stds)])

    def _apply_loss(self, errors_px: Array) -> tuple[Array, Array]:
        """Return the signed square root of each error's loss, and its slope along that error."""
        loss_scale = self._config.loss_scale_sigmas
        scales_px = loss_scale * self._noise_stds_px
        squared_ratios = np.square(errors_px / scales_px) + EPSILON**2
        attenuations = np.sqrt(np.log1p(squared_ratios) / squared_ratios)  # 1 for a small error
        weights = 1 / (self._noise_stds_px * self._config.residual_correlation_factor)
        return weights * attenuations * errors_px, weights / (attenuations * (1 + squared_ratios))

    def _predict(self, parameters: Array) -> _Prediction:
        if self._prediction is None or self._prediction.parameters is not parameters:
            poses_deg = _simulate_poses_deg(self._predictor, parameters[None, PLANT_SLICE])[0]
            errors_px = self._predictor.compute_residuals_px(
                _get_image_jacobian(parameters), poses_deg, _get_velocity_weights(parameters)
            )
            self._prediction = _Prediction(parameters, poses_deg, errors_px)
        return self._prediction

    def _differentiate_errors(self, parameters: Array) -> Array:
        """Return the derivatives of the errors in pixels: parameter × error."""
        if self._derivatives is None or self._derivatives[0] is not parameters:
            _, poses_deg, errors_px = self._predict(parameters)
            plant_rows = parameters[PLANT_SLICE] + self._plant_perturbations
            pose_changes_deg = _simulate_poses_deg(self._predictor, plant_rows) - poses_deg
            along_jacobian, along_plant, along_weights = self._predictor.compute_derivatives(
                _get_image_jacobian(parameters),
                poses_deg,
                _get_velocity_weights(parameters),
                pose_changes_deg / self._difference_steps,
            )
            along_delay = along_plant[0].sum(axis=0)  # it applies to both joints
            blocks = along_jacobian, along_delay, along_plant[1:], along_weights
            rows = np.concatenate([block.reshape(-1, errors_px.size) for block in blocks])
            self._derivatives = parameters, rows
        return self._derivatives[1]


def _solve_least_squares(
    predictor: DistancePredictor, options: _FitOptions, start: _StartingPoint
) -> ModelFit:
    """Run the solver from `start`, which is also the prior mean of all but the image Jacobian."""
    config = get_config(IdentificationConfig)
    parameters = np.concatenate(
        [
            start.image_jacobian.ravel(),
            _pack_plant_parameters(start.plant_model),
            start.velocity_weights.ravel(),
        ]
    )
    prior_means = np.concatenate([options.prior_image_jacobian.ravel(), parameters[JACOBIAN_SIZE:]])
    prior_stds = np.concatenate(
        [
            np.full(JACOBIAN_SIZE, options.image_jacobian_prior_std),
            options.plant_prior_stds,
            np.full(start.velocity_weights.size, config.velocity_weight_prior_std),
        ]
    )
    scales = _compute_parameter_scales(start)
    objective = _Objective(predictor, prior_means, prior_stds, scales)
    max_delay_s = predictor.identification_data.max_delay_s + config.delay_bound_margin_s
    lower_bounds, upper_bounds = _compute_bounds(len(parameters), max_delay_s)

    parameters = np.clip(parameters, lower_bounds, upper_bounds)
    for step_count in options.step_counts:
        objective.update_noise_estimate(parameters)
        solver_options = SolverOptions(
            scales, step_count, COST_TOLERANCE, lower_bounds, upper_bounds
        )
        parameters = minimise_squares(objective, parameters, solver_options)
    residual_px = float(objective.compute_absolute_errors_px(parameters).mean())
    residual_jacobian = objective.compute_jacobian(parameters)
    return _create_model_fit(predictor, options, parameters, residual_jacobian, residual_px)


def _compute_parameter_scales(start: _StartingPoint) -> Array:
    """Return a typical change of each parameter."""
    config = get_config(IdentificationConfig)
    jacobian_scale = JACOBIAN_SCALE_FRACTION * np.abs(start.image_jacobian).max() + 1e-6
    return np.concatenate(
        [
            np.full(JACOBIAN_SIZE, jacobian_scale),
            _pack_plant_stds(config.refit_delay_prior_std_s, config.refit_servo_prior_stds),
            np.full(start.velocity_weights.size, VELOCITY_WEIGHT_SCALE),
        ]
    )


def _compute_bounds(parameter_count: int, max_delay_s: float) -> tuple[Array, Array]:
    lower_bounds = np.full(parameter_count, -np.inf)
    upper_bounds = np.full(parameter_count, np.inf)
    lower_bounds[PLANT_SLICE] = _pack_plant_parameters(
        PlantModel(0, (MIN_SERVO_PARAMETERS, MIN_SERVO_PARAMETERS))
    )
    upper_bounds[PLANT_SLICE] = _pack_plant_parameters(
        PlantModel(max_delay_s, (MAX_SERVO_PARAMETERS, MAX_SERVO_PARAMETERS))
    )
    return lower_bounds, upper_bounds


def _create_model_fit(
    predictor: DistancePredictor,
    options: _FitOptions,
    parameters: Array,
    residual_jacobian: Array,
    residual_px: float,
) -> ModelFit:
    image_jacobian = _get_image_jacobian(parameters).copy()
    information = residual_jacobian @ residual_jacobian.T + EPSILON * np.eye(len(parameters))
    covariance = np.linalg.inv(information)[JACOBIAN_SLICE, JACOBIAN_SLICE].astype(float)
    dead_joint = None
    if options.should_detect_dead_joint:
        dead_joint = _detect_dead_joint(predictor, image_jacobian, covariance)
    if dead_joint is not None:
        replace_dead_joint_column(image_jacobian, covariance, dead_joint)
    inverse_jacobian = np.linalg.inv(image_jacobian + EPSILON * np.eye(2)).astype(np.float64)

    velocity_weights = _get_velocity_weights(parameters)
    zero_gain_residuals_px = predictor.compute_stationary_residuals_px(velocity_weights)
    zero_gain_residual_px = float(np.abs(zero_gain_residuals_px).mean())
    return ModelFit(
        inverse_jacobian=inverse_jacobian,
        regularised_inverse_jacobian=_compute_regularised_inverse(image_jacobian, covariance),
        plant_model=_unpack_plant_model(parameters),
        relative_gain_std=_compute_relative_gain_std(inverse_jacobian, covariance),
        identification_data=predictor.identification_data,
        residual_fraction=residual_px / max(zero_gain_residual_px, EPSILON),
        dead_joint=dead_joint,
    )


def _compute_relative_gain_std(inverse_jacobian: Array, covariance: Array) -> float:
    """Return the largest standard deviation of J⁻¹·δJ. `covariance` is of J, row by row."""
    transform = np.kron(inverse_jacobian, np.eye(2))
    return math.sqrt(np.linalg.eigvalsh(transform @ covariance @ transform.T)[-1])


def _compute_regularised_inverse(image_jacobian: Array, covariance: Array) -> Array:
    """Return the map from an error to the step with the least expected ρ², given `covariance`.

    Far from the aim point, a target's ρ shows only whether a move leads toward it. That leaves the
    Jacobian partly unknown, but is enough to reduce the error.
    """
    scale = get_config(IdentificationConfig).regularisation_variance_scale
    penalty = scale * (covariance[:2, :2] + covariance[2:, 2:])
    normal_matrix = image_jacobian.T @ image_jacobian + penalty
    return np.linalg.solve(normal_matrix, image_jacobian.T).astype(np.float64)


def _detect_dead_joint(
    predictor: DistancePredictor, image_jacobian: Array, covariance: Array
) -> int | None:
    """Return a joint whose gain is significantly small, or whose setpoint never changed."""
    config = get_config(IdentificationConfig)
    gains = np.hypot(*image_jacobian)
    gain_stds = np.sqrt(covariance.diagonal().reshape(2, 2).sum(axis=0))
    is_excited = np.ptp(predictor.command_playback.setpoints_deg, axis=0) > 1e-6
    max_gains = (gains + config.dead_joint_sigmas * gain_stds) * is_excited
    weaker_joint = int(max_gains.argmin())
    other_gain = math.hypot(*image_jacobian[:, 1 - weaker_joint])
    if max_gains[weaker_joint] < config.dead_joint_gain_fraction * other_gain:
        return weaker_joint
    return None


def _simulate_poses_deg(predictor: DistancePredictor, plant_rows: Array) -> Array:
    """Simulate results of `_pack_plant_parameters`, and return row × joint × frame."""
    tables = _unpack_servo_parameters(plant_rows[:, 1:])
    return predictor.command_playback.compute_delayed_angles_deg(plant_rows[:, 0], tables)


def _get_image_jacobian(parameters: Array) -> Array:
    return parameters[JACOBIAN_SLICE].reshape(2, 2)


def _get_velocity_weights(parameters: Array) -> Array:
    return parameters[VELOCITY_WEIGHT_SLICE].reshape(STATIONARY_WEIGHTS.shape)


def _pack_plant_parameters(plant_model: PlantModel) -> Array:
    """Return the `PLANT_SLICE` of a parameter vector."""
    table = plant_model.parameter_table
    return np.concatenate(
        [
            [plant_model.delay_s],
            np.log(table[:LOG_PARAMETER_COUNT]).ravel(),
            table[LOG_PARAMETER_COUNT:].ravel(),
        ]
    )


def _pack_plant_stds(delay_std_s: float, servo_stds: tuple[float, ...]) -> Array:
    return np.array([delay_std_s, *np.repeat(servo_stds, 2)])


def _unpack_servo_parameters(servo_rows: Array) -> Array:
    """Convert rows of `SERVO_SLICE` to parameter tables: field × joint × row."""
    tables = servo_rows.T.reshape(-1, 2, len(servo_rows))
    return np.concatenate([np.exp(tables[:LOG_PARAMETER_COUNT]), tables[LOG_PARAMETER_COUNT:]])


def _unpack_plant_model(parameters: Array) -> PlantModel:
    table = _unpack_servo_parameters(parameters[None, SERVO_SLICE])[..., 0]
    pan, tilt = (ServoParameters(*fields) for fields in table.T.tolist())
    return PlantModel(float(parameters[DELAY_INDEX]), (pan, tilt))
