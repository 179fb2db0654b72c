"""Merge the settings from the config file, the environment and the command-line flags."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from headctl.config.client import ENVIRONMENT_PREFIX
from headctl.config.loader import read_config_file
from headctl.config.schema import ClientConfig, Config
from headctl.config.validation import format_validation_error
from headctl.errors import ConfigError
from headctl.fields import StrictModel

ModelT = TypeVar("ModelT", bound=StrictModel)


class _ConfigEnvironment(BaseSettings, Config):  # type: ignore[misc]
    """Declares the environment variables of `Config` to pydantic-settings."""


def load_config(path: Path | None = None, **flags: Any) -> Config:
    """Merge and validate the settings. A flag whose value is None is ignored.

    `flags` take precedence over the environment, and the environment over the file at `path`.
    """
    base_values = _read_file_and_environment(path)
    config = validate_config(merge_settings(base_values, flags))
    if flags.get("target"):
        config.values_overridden_by_flags["target"] = base_values.get("target")
    for name, value in flags.get("follow", {}).items():
        if value:
            config.values_overridden_by_flags[name] = base_values.get("follow", {}).get(name)
    return config


def validate_config(values: dict[str, Any]) -> Config:
    """Build a `Config` from `values` only, without reading a file or the environment."""
    return _validate_model(Config, values)


def validate_client_config(values: dict[str, Any]) -> ClientConfig:
    return _validate_model(ClientConfig, values)


def _read_file_and_environment(path: Path | None) -> dict[str, Any]:
    try:
        environment_values = EnvSettingsSource(
            _ConfigEnvironment,
            env_prefix=ENVIRONMENT_PREFIX,
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )()
    except SettingsError as error:
        raise ConfigError(f"{error}: lists and sections in the environment must be JSON") from None
    file_values = read_config_file(path) if path else {}
    return merge_settings(file_values, environment_values)


def _validate_model(model_class: type[ModelT], values: dict[str, Any]) -> ModelT:
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        raise ConfigError(format_validation_error(error)) from None


def merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`, merging each section by key. None means unset."""
    # A known key with a null value, such as a section whose lines are all comments, is unset. An
    # unknown key is kept, so that validation reports it.
    merged = {
        key: value
        for key, value in base.items()
        if value is not None or key not in Config.model_fields
    }
    for key, value in overrides.items():
        base_section = merged.get(key, {})
        if isinstance(value, dict) and isinstance(base_section, dict):
            section = {name: entry for name, entry in value.items() if entry is not None}
            merged[key] = base_section | section
        elif value is not None:
            merged[key] = value
    return merged
