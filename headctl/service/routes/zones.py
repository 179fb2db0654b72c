"""Routes for ignored zones: regions of the room in which no candidate is followed."""

from fastapi import APIRouter, HTTPException

from headctl.control.messages import AddIgnoreZone, Configure, Request
from headctl.fields import StrictModel, Zone
from headctl.service.context import ContextDependency, ServiceContext
from headctl.service.routes.target import NormalisedBox

router = APIRouter(tags=["zones"])
ZONES_SETTING_NAME = "ignore_zones_deg"
MIN_ZONE_SIZE_FRACTION = 0.01  # of the image's width and height


class ZoneBody(StrictModel):
    box: NormalisedBox


async def _apply_zones_request(context: ServiceContext, request: Request) -> tuple[Zone, ...]:
    settings = await context.apply_settings_request(request, {ZONES_SETTING_NAME})
    return settings.ignore_zones_deg


@router.get("/zones")
async def list_zones(context: ContextDependency) -> tuple[Zone, ...]:
    """Return each zone's corners, as the pan and tilt angles that would aim at them."""
    return context.loop.snapshot.settings.ignore_zones_deg


@router.post("/zones")
async def add_zone(context: ContextDependency, body: ZoneBody) -> tuple[Zone, ...]:
    """Ignore the region of the room that is now in `box`. The zone persists across restarts."""
    _, _, width, height = body.box
    if min(width, height) < MIN_ZONE_SIZE_FRACTION:
        raise HTTPException(
            422, f"box: width and height must be at least {MIN_ZONE_SIZE_FRACTION:.0%} of the image"
        )
    return await _apply_zones_request(context, AddIgnoreZone(body.box))


@router.delete("/zones")
async def clear_zones(context: ContextDependency) -> tuple[Zone, ...]:
    return await _apply_zones_request(context, Configure({ZONES_SETTING_NAME: ()}))


@router.delete("/zones/{index}")
async def remove_zone(context: ContextDependency, index: int) -> tuple[Zone, ...]:
    """Remove the zone at `index`, which counts from 0."""
    zones = await list_zones(context)
    if not 0 <= index < len(zones):
        raise HTTPException(
            404, f"there is no zone {index}: there are {len(zones)}, indexed from 0"
        )
    remaining_zones = zones[:index] + zones[index + 1 :]
    return await _apply_zones_request(context, Configure({ZONES_SETTING_NAME: remaining_zones}))
