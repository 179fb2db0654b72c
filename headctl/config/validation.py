"""Format pydantic's validation errors, of settings and of HTTP requests, for users."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from headctl.config.urls import is_safe_to_display
from headctl.control.settings import FollowSettings

MAX_REPORTED_ERROR_COUNT = 10
REQUEST_LOCATION_PREFIXES = ("body", "path", "query")  # FastAPI puts one before the field's name
MESSAGES_BY_ERROR_TYPE = {
    "extra_forbidden": "unknown key",
    "tuple_type": "must be a list in square brackets, such as [1, 2]",
    "string_type": "must be a string: put the value in quotes",
    "json_invalid": 'invalid JSON: expected an object such as {"pan_deg": 3}',
}


class _ValidationErrorLike(Protocol):
    def errors(self) -> Sequence[Any]: ...


def format_validation_error(error: _ValidationErrorLike) -> str:
    """Return one line for each invalid field. Values are omitted: a URL may hold a password."""
    lines = []
    for details in error.errors()[:MAX_REPORTED_ERROR_COUNT]:
        location = _format_location(details)
        message = _format_message(details)
        lines.append(f"{location}: {message}" if location else message)
    return "\n".join(lines)


def _format_location(details: Mapping[str, Any]) -> str:
    """Return the field's dotted path, such as `follow.aim (value 2)`."""
    if details["type"] == "json_invalid":  # its `loc` is a character offset, not a field
        return ""
    keys = details["loc"]
    if len(keys) > 1 and keys[0] in REQUEST_LOCATION_PREFIXES:
        keys = keys[1:]
    return "".join(map(_format_key, keys)).lstrip(". ")


def _format_key(key: int | str) -> str:
    if isinstance(key, int):
        return f" (value {key + 1})"
    return f".{key}" if is_safe_to_display(key) else ".…"


def _format_message(details: Mapping[str, Any]) -> str:
    message: str = MESSAGES_BY_ERROR_TYPE.get(details["type"], details["msg"])
    if details["type"] == "extra_forbidden" and details["loc"][0] in FollowSettings.model_fields:
        message += "; indent it under `follow:`"
    return message.removeprefix("Value error, ")
