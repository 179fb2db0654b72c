"""The exit code and the message for each expected error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_bridge.transports.base import SettingError
from headctl.errors import ConfigError, Refused

EXIT_FAILURE = 1
EXIT_INVALID_CONFIG = 2
EXTRAS_BY_MODULE = {"matplotlib": "plots", "onvif": "onvif"}


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Print an expected error without a traceback, and exit.

    The exit code is 2 for an invalid setting, a refused request or rejected credentials, and 1 for
    a missing device, file or optional dependency.
    """
    try:
        yield
    except (ConfigError, Refused, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        is_config_error = isinstance(error, ConfigError | Refused | SettingError)
        raise SystemExit(EXIT_INVALID_CONFIG if is_config_error else EXIT_FAILURE) from None
    except ModuleNotFoundError as error:
        package_name = (error.name or "").partition(".")[0]
        extra = EXTRAS_BY_MODULE.get(package_name)
        if extra is None:
            raise
        print(f"error: this needs the extra `{extra}`: pip install '.[{extra}]'", file=sys.stderr)
        raise SystemExit(EXIT_FAILURE) from None
