"""Routes for the `follow` settings."""

from fastapi import APIRouter

from headctl.control.messages import Configure
from headctl.control.settings import FollowSettings
from headctl.runtime.loop import Retarget
from headctl.service.context import ContextDependency
from headctl.service.routes.target import load_detector

router = APIRouter(tags=["settings"])


@router.get("/settings")
async def get_settings(context: ContextDependency) -> FollowSettings:
    return context.loop.snapshot.settings


@router.patch("/settings")
async def update_settings(context: ContextDependency, body: FollowSettings) -> FollowSettings:
    """Update only the settings that are in the body. The new values persist across restarts."""
    updates = body.model_dump(mode="json", exclude_unset=True)
    return await context.apply_settings_request(Configure(updates), set(updates))


@router.delete("/settings")
async def reset_settings(context: ContextDependency) -> FollowSettings:
    """Restore the config file's settings and target. A stopped head stays stopped."""
    application = context.application
    detector = None
    if application.target != application.initial_target:
        # Load it first, so that a failure changes nothing.
        detector = await load_detector(context, application.initial_target)
    await context.submit_request(Configure(application.config.follow.model_dump()))
    if detector:
        await context.submit_request(Retarget(detector))
        application.set_target(application.initial_target)
    application.overrides.clear_overrides()
    await context.save_overrides()
    return context.loop.snapshot.settings
