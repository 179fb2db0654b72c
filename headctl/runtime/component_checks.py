"""Validate user-supplied components before the loop uses them, for clear error messages."""

import numpy as np

from headctl.storage.model_store import Store


def check_components(camera: object, detector: object, servos: object, store: object) -> None:
    """Raise TypeError if a component lacks a required method, or `store` has the wrong type."""
    command_method = "set_speed_steps" if hasattr(servos, "set_speed_steps") else "move"
    _require_methods("camera", camera, ("open", "read", "close"), 'LiveCamera("0")')
    _require_methods("detector", detector, ("__call__",), 'make_detector("face")')
    _require_methods(
        "servos", servos, ("start", command_method, "close"), 'ServoLink(DRIVERS["maestro"], port)'
    )
    if not isinstance(store, Store | None):
        raise TypeError(
            f'store: expected Store(directory, "a name") or None, got {type(store).__name__}'
        )


def _require_methods(
    parameter_name: str, component: object, method_names: tuple[str, ...], example: str
) -> None:
    missing_names = [name for name in method_names if not callable(getattr(component, name, None))]
    if missing_names:
        raise TypeError(
            f"{parameter_name}: {type(component).__name__} has no method "
            f"{', '.join(missing_names)}; a built-in implementation is {example}"
        )


def check_limits(servos: object) -> None:
    """Raise ValueError unless `servos.limits_deg` is 2×2, with low <= high in each row."""
    limits_deg = np.array(getattr(servos, "limits_deg", None), object)
    if limits_deg.shape != (2, 2) or not (limits_deg[:, 0] <= limits_deg[:, 1]).all():
        raise ValueError("servos.limits_deg must be ((pan low, high), (tilt low, high))")
