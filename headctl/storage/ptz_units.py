"""A PTZ camera's position scale, in device units per degree.

Limits, home, presets and zones are stored in degrees, so a rig's scale must not change implicitly.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from firmware_bridge.ptz.driver import PositionScale
from firmware_bridge.ptz.link import PtzLink
from firmware_bridge.ptz.visca_models import DEFAULT_SCALE
from headctl.config.schema import Config, UnitsPerDegree
from headctl.errors import ConfigError
from headctl.fields import StrictModel
from headctl.learning.model import HeadModel
from headctl.learning.serialisation import write_atomically
from headctl.storage.model_store import Store, read_json
from headctl.storage.rig_id import get_rig_names, get_servo_names
from headctl.types import Pair

FORMAT_VERSION = 1
UNITS_SUFFIX = ".units"
EXISTING_RIG_SUFFIXES = (".centre", ".changes", ".json")  # any such file marks an existing rig
MIN_PX_PER_DEG = 3.5  # at the centre of a 116° lens, at 640×480; no PTZ camera is wider


class _UnitsFile(StrictModel):
    format: int
    units_per_deg: tuple[UnitsPerDegree, UnitsPerDegree]


class ViscaUnits:
    """Selects the scale: the camera model's for a new rig, the original one for an existing rig."""

    def __init__(self, config: Config) -> None:
        servo_names = get_servo_names(config)
        store = Store(config.state_dir, servo_names[0], servo_names + get_rig_names(config))
        self._path = store.path.with_suffix(UNITS_SUFFIX)
        self._units_per_deg: Pair | None = None
        if paths := store.list_files(UNITS_SUFFIX):
            self._units_per_deg = _load_units(paths[0])
        elif any(map(store.list_files, EXISTING_RIG_SUFFIXES)):
            self._units_per_deg = DEFAULT_SCALE.units_per_deg

    def select_units(self, scale: PositionScale) -> Pair:
        """Return the rig's units per degree. A new rig adopts and saves those of `scale`."""
        if self._units_per_deg is None:
            self._units_per_deg = scale.units_per_deg
            units_file = _UnitsFile(format=FORMAT_VERSION, units_per_deg=scale.units_per_deg)
            with suppress(OSError):  # saving the centre fails too, and reports the error
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._path, units_file.model_dump_json().encode())
        return self._units_per_deg


def _load_units(path: Path) -> Pair:
    try:
        return _UnitsFile.model_validate(read_json(path, FORMAT_VERSION)).units_per_deg
    except ValueError:
        raise ConfigError(
            f"{path} is damaged, and the camera's limits depend on it: set "
            "wiring.units_per_deg, and delete that file"
        ) from None


def get_units_warning(config: Config, link: PtzLink, head_model: HeadModel | None) -> str | None:
    """Return a warning if the scale is wrong, which makes the limits narrower than configured."""
    scale = link.position_scale
    if config.wiring.units_per_deg or scale is None:
        return None
    if not scale.model:
        return _check_image_scale(head_model)
    model_units_per_deg = scale.units_per_deg[0]
    rig_units_per_deg = link.units_per_deg[0]
    if model_units_per_deg == rig_units_per_deg:
        return None
    return (
        f"the {scale.model} has {model_units_per_deg:.1f} units a degree, and this rig keeps the "
        f"{rig_units_per_deg:.1f} that it was set up with, so its limits are narrower than they "
        "say: set wiring.units_per_deg, and then check its limits, home, presets and zones"
    )


def _check_image_scale(head_model: HeadModel | None) -> str | None:
    """Return a warning if a reported degree moves the image by less than `MIN_PX_PER_DEG`."""
    if head_model is None or not head_model.speed_tables:
        return None
    if not any(table.position_feedback_sign for table in head_model.speed_tables):
        return None
    px_per_deg = float(head_model.gas.compute_px_per_deg(np.zeros(2)).max())
    if px_per_deg >= MIN_PX_PER_DEG:
        return None
    return (
        f"a reported degree moves the picture {px_per_deg:.1f} px, which fits no lens, so the "
        "limits are narrower than they say: set wiring.units_per_deg from the camera's manual"
    )
