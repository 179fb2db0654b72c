"""Routes that export, import and visualise the learned head model."""

from asyncio import to_thread

import numpy as np
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from headctl.control.messages import LoadModel
from headctl.learning.model import HeadModel
from headctl.service.context import ContextDependency
from headctl.service.status import Status
from headctl.storage.model_schema import HeadData
from headctl.types import Array, Pair

router = APIRouter(tags=["model"])
GRID_POINTS_PER_AXIS = 15
# At each grid point, the step's standard deviation is averaged over these image errors.
SAMPLE_ERRORS_PX = 150.0 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


class NeuralGasCell(BaseModel):
    error_px: Pair = Field(description="The cell's image error, at 640×480")
    pose_deg: Pair
    step_deg: Pair = Field(description="The joint step that corrects `error_px` from `pose_deg`")


class NeuralGasStatus(BaseModel):
    cells: list[NeuralGasCell]
    edges: list[list[int]]
    samples: int
    limits_deg: tuple[Pair, Pair]
    doubt_px: list[list[float]] = Field(
        description="The standard deviation of one step's error at 640×480, on a uniform grid "
        "over `limits_deg`: tilt × pan"
    )


@router.get("/model")
async def export_model(context: ContextDependency) -> HeadData:
    """Return the learned head model, or 409 if there is none yet."""
    head_model = context.loop.snapshot.head_model
    if head_model is None:
        raise HTTPException(409, "the head has not been learned yet")
    return await to_thread(HeadData.from_head_model, head_model)


@router.put("/model")
async def import_model(context: ContextDependency, body: HeadData) -> Status:
    """Load and save this head model. If it does not match the mounting, it is learned again."""
    head_model = await to_thread(body.to_head_model)
    return await context.submit_request(LoadModel(head_model))


@router.get("/gas")
async def get_neural_gas(context: ContextDependency) -> NeuralGasStatus:
    """Return the neural gas, for visualisation. It has no cells until the head is learned."""
    head_model = context.loop.snapshot.head_model
    limits_deg = context.loop.snapshot.limits_deg
    if head_model is None:
        return NeuralGasStatus(cells=[], edges=[], samples=0, limits_deg=limits_deg, doubt_px=[])
    return NeuralGasStatus(
        cells=_export_cells(head_model),
        edges=head_model.gas.cells.get_edges(),
        samples=head_model.gas.sample_count,
        limits_deg=limits_deg,
        doubt_px=_compute_step_std_grid_px(head_model, limits_deg).round(1).tolist(),
    )


def _export_cells(head_model: HeadModel) -> list[NeuralGasCell]:
    gas = head_model.gas
    inputs = gas.cells.positions  # cell × (error x, error y, pan, tilt)
    errors_px, poses_deg = inputs.reshape(-1, 2, 2).swapaxes(0, 1)
    inverse_jacobians = gas.compute_inverse_jacobian(errors_px, poses_deg)
    steps_deg = (inverse_jacobians @ errors_px[..., None])[..., 0]
    rows = zip(errors_px.tolist(), poses_deg.tolist(), steps_deg.tolist(), strict=True)
    return [
        NeuralGasCell(error_px=error_px, pose_deg=pose_deg, step_deg=step_deg)
        for error_px, pose_deg, step_deg in rows
    ]


def _compute_step_std_grid_px(head_model: HeadModel, limits_deg: tuple[Pair, Pair]) -> Array:
    """Return the standard deviation of one step's error over a grid of poses: tilt × pan."""
    axes_deg = [np.linspace(low, high, GRID_POINTS_PER_AXIS) for low, high in limits_deg]
    poses_deg = np.dstack(np.meshgrid(*axes_deg))
    step_stds_px = [
        head_model.gas.compute_step_std_px(*np.broadcast_arrays(error_px, poses_deg))
        for error_px in SAMPLE_ERRORS_PX
    ]
    return np.asarray(np.mean(step_stds_px, axis=0))
