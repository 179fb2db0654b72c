"""The JSON schema of a head model, and conversion to and from `HeadModel`.

Field names are stored keys, and class names are published in /openapi.json, so neither may change.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from headctl.fields import StrictModel
from headctl.learning import ActorCritic
from headctl.learning.identification import MAX_SERVO_PARAMETERS
from headctl.learning.model import (
    ACTOR_GRID_SHAPE,
    ACTOR_HIDDEN_UNIT_COUNT,
    ACTOR_OUTPUT_COUNT,
    HeadModel,
    create_actor,
)
from headctl.learning.neural_gas.cells import NO_EDGE, Cells
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.map_prior import INPUT_SCALES
from headctl.learning.plant_model import PlantModel, ServoParameters
from headctl.learning.speed_table import SpeedTable
from headctl.types import Array

FORMAT_VERSION = 2
MAX_CELL_COUNT = 200
COVARIANCE_JITTER = 1e-9  # added to the diagonal, so that the Cholesky factorisation succeeds
COVARIANCE_DECIMALS = 7
MAX_CONDITION_NUMBER = 100  # of the base inverse Jacobian
MIN_SINGULAR_VALUE_DEG_PER_PX = 1e-5
MIN_LOCAL_MAP_DETERMINANT = 1e-9
ACTOR_PARAMETER_SIZES = {
    "hidden_weights": math.prod(ACTOR_GRID_SHAPE) * ACTOR_HIDDEN_UNIT_COUNT,
    "hidden_biases": ACTOR_HIDDEN_UNIT_COUNT,
    "output_weights": ACTOR_HIDDEN_UNIT_COUNT * ACTOR_OUTPUT_COUNT,
    "output_biases": ACTOR_OUTPUT_COUNT,
}

BoundedFloat = Annotated[float, Field(ge=-100, le=100)]
Matrix = tuple[tuple[BoundedFloat, BoundedFloat], tuple[BoundedFloat, BoundedFloat]]
CellIndex = Annotated[int, Field(ge=0, lt=MAX_CELL_COUNT)]
EdgeAge = Annotated[int, Field(ge=0, le=1000)]


class _BaseJointData(StrictModel):
    top_speed_deg_s: float = Field(ge=1, le=5000)
    dead_band_deg: float = Field(ge=0, le=10)
    backlash_deg: float = Field(ge=0, le=10)


class JointData(_BaseJointData):
    frequency_rad_s: float = Field(ge=1, le=100)
    damping: float = Field(ge=0.1, le=5)
    ramp_deg_s2: float = Field(ge=10, le=100_000)

    @classmethod
    def from_servo_parameters(cls, joint: ServoParameters) -> Self:
        return cls(
            frequency_rad_s=joint.natural_frequency_rad_s,
            damping=joint.damping_ratio,
            top_speed_deg_s=joint.max_speed_deg_s,
            ramp_deg_s2=joint.max_acceleration_deg_s2,
            dead_band_deg=joint.dead_band_deg,
            backlash_deg=joint.backlash_deg,
        )

    def to_servo_parameters(self) -> ServoParameters:
        return ServoParameters(
            natural_frequency_rad_s=self.frequency_rad_s,
            damping_ratio=self.damping,
            max_speed_deg_s=self.top_speed_deg_s,
            max_acceleration_deg_s2=self.ramp_deg_s2,
            dead_band_deg=self.dead_band_deg,
            backlash_deg=self.backlash_deg,
        )


class Format1JointData(_BaseJointData):
    lag_s: float = Field(ge=0.001, le=1)

    def to_servo_parameters(self) -> ServoParameters:
        """Return a second-order servo with the same lag and the maximum acceleration.

        It has the default damping ratio, which gives the slight overshoot of a typical servo.
        """
        damping_ratio = ServoParameters().damping_ratio
        frequency_rad_s = min(
            2 * damping_ratio / self.lag_s, MAX_SERVO_PARAMETERS.natural_frequency_rad_s
        )
        return ServoParameters(
            natural_frequency_rad_s=frequency_rad_s,
            damping_ratio=damping_ratio,
            max_speed_deg_s=self.top_speed_deg_s,
            max_acceleration_deg_s2=MAX_SERVO_PARAMETERS.max_acceleration_deg_s2,
            dead_band_deg=self.dead_band_deg,
            backlash_deg=self.backlash_deg,
        )


class CellData(StrictModel):
    position: tuple[BoundedFloat, BoundedFloat, BoundedFloat, BoundedFloat]
    map: Matrix


class ActorData(StrictModel):
    """The actor-critic's weights, in row-major order."""

    hidden_weights: list[BoundedFloat]
    hidden_biases: list[BoundedFloat]
    output_weights: list[BoundedFloat]
    output_biases: list[BoundedFloat]


class SpeedsData(StrictModel):
    """The speed table of one joint of a PTZ camera, starting at step 1."""

    rates_deg_s: list[Annotated[float, Field(ge=1e-4, le=1e5)]] = Field(min_length=1, max_length=64)
    doubt: list[BoundedFloat]  # the covariance of the log rates; see `_encode_covariance`
    reports: Literal[-1, 0, 1]  # the sign of the position feedback

    @classmethod
    def from_speed_table(cls, speed_table: SpeedTable) -> "SpeedsData":
        return cls.model_validate(
            {
                "rates_deg_s": np.exp(speed_table.log_rates).tolist(),
                "doubt": _encode_covariance(speed_table.covariance),
                "reports": speed_table.position_feedback_sign,
            }
        )

    @model_validator(mode="after")
    def _validate_covariance_size(self) -> Self:
        self.to_speed_table()
        return self

    def to_speed_table(self) -> SpeedTable:
        log_rates = np.log(self.rates_deg_s)
        return SpeedTable(log_rates, _decode_covariance(self.doubt, len(log_rates)), self.reports)


def _encode_covariance(covariance: Array) -> list[float]:
    """Return the lower triangle of the Cholesky factor, in row-major order.

    Any such list decodes to a positive semi-definite matrix.
    """
    factor = np.linalg.cholesky(covariance + COVARIANCE_JITTER * np.eye(len(covariance)))
    return list(factor[np.tril_indices(len(factor))].round(COVARIANCE_DECIMALS).tolist())


def _decode_covariance(factor_entries: list[float], size: int) -> Array:
    """Return the `size` × `size` covariance that `_encode_covariance` encoded."""
    expected_count = size * (size + 1) // 2
    if len(factor_entries) != expected_count:
        raise ValueError(f"doubt must have {expected_count} numbers, got {len(factor_entries)}")
    factor = np.zeros((size, size))
    factor[np.tril_indices(size)] = factor_entries
    return factor @ factor.T


def _encode_actor(actor: ActorCritic) -> dict[str, list[float]]:
    return {name: getattr(actor.network, name).ravel().tolist() for name in ACTOR_PARAMETER_SIZES}


def _decode_actor(actor_data: ActorData) -> ActorCritic:
    actor = create_actor()
    for name, values in actor_data:
        getattr(actor.network, name).flat = values
    return actor


class HeadData(StrictModel):
    """A head model in the form that is saved, exported and imported."""

    format: Literal[1, 2]
    delay_s: float = Field(ge=0, le=2.5)
    joints: tuple[JointData | Format1JointData, JointData | Format1JointData]
    seed_deg_px: Matrix  # the base inverse Jacobian
    cells: list[CellData] = Field(min_length=2, max_length=MAX_CELL_COUNT)
    edges: list[tuple[CellIndex, CellIndex, EdgeAge]]
    doubt: list[BoundedFloat]  # the neural gas's covariance; see `_encode_covariance`
    samples: int = Field(ge=0, le=2**53)
    actor: ActorData | None = None
    actor_samples: int = Field(0, ge=0, le=2**53)
    dead_joint: Literal[0, 1] | None = None
    speeds: tuple[SpeedsData, SpeedsData] | None = None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        cell_count = len(self.cells)
        _decode_covariance(self.doubt, 2 * cell_count)
        if any(max(first, second) >= cell_count for first, second, _ in self.edges):
            raise ValueError(f"edges: each cell index must be less than {cell_count}")
        largest_gain, smallest_gain = np.linalg.svdvals(self.seed_deg_px)
        if smallest_gain < max(largest_gain / MAX_CONDITION_NUMBER, MIN_SINGULAR_VALUE_DEG_PER_PX):
            raise ValueError("seed_deg_px is singular: the joints must span the image plane")
        if min(abs(np.linalg.det(cell.map)) for cell in self.cells) < MIN_LOCAL_MAP_DETERMINANT:
            raise ValueError("a cell's map is singular")
        for name, size in ACTOR_PARAMETER_SIZES.items():
            if self.actor and len(getattr(self.actor, name)) != size:
                raise ValueError(f"actor.{name} must have {size} numbers")
        return self

    @classmethod
    def from_head_model(cls, head_model: HeadModel) -> "HeadData":
        gas = head_model.gas
        plant_model = head_model.plant_model
        positions = gas.cells.positions / INPUT_SCALES
        cells = zip(positions.tolist(), gas.rule.local_maps.tolist(), strict=True)
        edges = [
            (first, second, int(gas.cells.edge_ages[first, second]))
            for first, second in gas.cells.get_edges()
        ]
        speeds = None
        if head_model.speed_tables:
            speeds = tuple(map(SpeedsData.from_speed_table, head_model.speed_tables))
        return cls.model_validate(
            {
                "format": FORMAT_VERSION,
                "delay_s": plant_model.delay_s,
                "joints": [JointData.from_servo_parameters(joint) for joint in plant_model.joints],
                "seed_deg_px": gas.rule.base_inverse_jacobian_deg_per_px.tolist(),
                "cells": [{"position": position, "map": matrix} for position, matrix in cells],
                "edges": edges,
                "doubt": _encode_covariance(gas.rule.output_covariance),
                "samples": gas.sample_count,
                "actor": _encode_actor(head_model.actor) if head_model.actor else None,
                "actor_samples": head_model.actor_sample_count,
                "dead_joint": head_model.dead_joint,
                "speeds": speeds,
            }
        )

    def to_head_model(self) -> HeadModel:
        pan_parameters, tilt_parameters = (joint.to_servo_parameters() for joint in self.joints)
        speed_tables = None
        if self.speeds:
            speed_tables = (self.speeds[0].to_speed_table(), self.speeds[1].to_speed_table())
        return HeadModel(
            gas=self._decode_gas(),
            plant_model=PlantModel(self.delay_s, (pan_parameters, tilt_parameters)),
            actor=_decode_actor(self.actor) if self.actor else None,
            actor_sample_count=self.actor_samples,
            dead_joint=self.dead_joint,
            speed_tables=speed_tables,
        )

    def _decode_gas(self) -> HeadGas:
        cell_count = len(self.cells)
        edge_ages = np.full((cell_count, cell_count), NO_EDGE)
        for first, second, age in self.edges:
            edge_ages[first, second] = age
            edge_ages[second, first] = age
        positions = np.array([cell.position for cell in self.cells]) * INPUT_SCALES
        gas = HeadGas(Cells(positions, edge_ages, INPUT_SCALES), seed=self.samples)
        gas.sample_count = self.samples
        gas.rule.base_inverse_jacobian_deg_per_px = np.array(self.seed_deg_px)
        gas.rule.local_maps = np.array([cell.map for cell in self.cells])
        gas.rule.set_output_covariance(_decode_covariance(self.doubt, 2 * cell_count))
        return gas
