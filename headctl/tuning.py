"""The values of the tuned constants that are in force in this process.

Each component declares its constants in a frozen dataclass, and reads them with `get_config`.
`headctl.config.tuning` lists those classes, and applies the user's `tuning` setting.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

ConfigType = TypeVar("ConfigType")

_configs: dict[type, Any] = {}


def get_config(config_type: type[ConfigType]) -> ConfigType:
    """Return the overriding instance of `config_type`, or else one with its defaults."""
    if config_type not in _configs:
        _configs[config_type] = config_type()
    config: ConfigType = _configs[config_type]
    return config


@contextmanager
def override_configs(*configs: object) -> Iterator[None]:
    """Make `get_config` return `configs`, in every thread, until the block ends."""
    previous_configs = {type(config): get_config(type(config)) for config in configs}
    _configs.update({type(config): config for config in configs})
    try:
        yield
    finally:
        _configs.update(previous_configs)
