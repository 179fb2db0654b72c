"""The `tuning` setting: overrides of the components' tuned constants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from headctl.config.tuned_components import CONFIG_CLASS_PATHS
from headctl.tuning import override_configs

Tuning = dict[str, dict[str, Any]]  # by component, and then by constant

_applied_tunings: list[Tuning] = []


def create_configs(tuning: Tuning) -> list[object]:
    """Return a config for each component in `tuning`. Raise ValueError if any entry is invalid."""
    configs = []
    for component, values in tuning.items():
        if component not in CONFIG_CLASS_PATHS:
            components = ", ".join(CONFIG_CLASS_PATHS)
            raise ValueError(f"{component!r} is not a component; choose from {components}")
        config = resolve_name(CONFIG_CLASS_PATHS[component])()
        changes = {
            name: _validate_constant(config, component, name, value)
            for name, value in values.items()
        }
        configs.append(replace(config, **changes))
    return configs


def validate_tuning(tuning: Tuning) -> Tuning:
    create_configs(tuning)
    return tuning


def _validate_constant(config: Any, component: str, name: str, value: Any) -> Any:
    """Return `value` in the field's type. It must have the default's shape and sign."""
    field_types: dict[str, Any] = {field.name: field.type for field in fields(config)}
    if name not in field_types:
        raise ValueError(f"{component} has no {name!r}; choose from {', '.join(field_types)}")
    default = getattr(config, name)
    try:
        value = TypeAdapter(field_types[name]).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{component}.{name}: {error.errors()[0]['msg']}") from None
    if not (
        np.shape(value) == np.shape(default)
        and np.isfinite(value).all()
        and np.all((np.sign(value) == np.sign(default)) | (np.sign(default) == 0))
    ):
        raise ValueError(
            f"{component}.{name} must be finite, with the sign and length of its default, {default}"
        )
    return value


@contextmanager
def apply_tuning(tuning: Tuning) -> Iterator[None]:
    """Override constants for the whole process. Create the `Loop` and its detector in the block."""
    with override_configs(*create_configs(tuning)):
        _applied_tunings.append(tuning)
        try:
            yield
        finally:
            _applied_tunings.pop()


def get_tuning() -> Tuning:
    """Return the overrides that are in force."""
    return {name: values for tuning in _applied_tunings for name, values in tuning.items()}
