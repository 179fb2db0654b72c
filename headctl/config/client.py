"""The settings of `headctl stop`, `status` and `track`.

Importing pydantic would double the time that a stop takes. So values that need no conversion are
used as they are, and only the others are validated by `ClientConfig`, which words the errors.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

ENVIRONMENT_PREFIX = "HEADCTL_"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
MAX_PORT = 65535
TOKEN_PATTERN = "[!-~]+"


class Endpoint(NamedTuple):
    """The address and the token of a running headctl."""

    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    token: str | None = None


def load_endpoint(path: Path | None = None, **flags: Any) -> Endpoint:
    """Load only the client's settings, so that no other invalid setting blocks `headctl stop`.

    The precedence is that of `load_config`: `flags`, the environment, and then the file at `path`.
    """
    values: dict[str, Any] = {}
    for source in (_read_file(path), _read_environment(), flags):
        values |= {name: source[name] for name in Endpoint._fields if source.get(name) is not None}
    return _parse_plain_values(**values) or _validate_values(values)


def _read_file(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    from headctl.config.loader import read_config_file

    return read_config_file(path)


def _read_environment() -> dict[str, str | None]:
    """Read as pydantic-settings does: names are case-insensitive, and an empty value is unset."""
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    return {name: variables.get(ENVIRONMENT_PREFIX + name.upper()) for name in Endpoint._fields}


def _parse_plain_values(
    host: object = DEFAULT_HOST, port: object = DEFAULT_PORT, token: object = None
) -> Endpoint | None:
    """Return None unless each value is valid, and in its usual form."""
    if not (isinstance(host, str) and host and host.isascii()):
        return None
    if not (re.fullmatch("[0-9]{1,5}", str(port)) and int(str(port)) <= MAX_PORT):
        return None
    if token is None or (isinstance(token, str) and re.fullmatch(TOKEN_PATTERN, token)):
        return Endpoint(host, int(str(port)), token)
    return None


def _validate_values(values: dict[str, Any]) -> Endpoint:
    from headctl.config.sources import validate_client_config

    config = validate_client_config(values)
    token = config.token.get_secret_value() if config.token else None
    return Endpoint(config.host, config.port, token)
