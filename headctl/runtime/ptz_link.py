"""Build a PTZ camera's link and video source from the config.

The limits are relative to the centre: the first position that the camera reported. It is saved, so
that the limits stay fixed across restarts.
"""

from dataclasses import replace
from pathlib import Path

from firmware_bridge.ptz.link import PtzLink
from firmware_bridge.ptz.visca import ViscaDriver
from headctl.config.schema import Config
from headctl.errors import ConfigError
from headctl.fields import StrictModel
from headctl.learning.serialisation import write_atomically
from headctl.storage.model_store import Store, read_json
from headctl.storage.ptz_units import ViscaUnits
from headctl.storage.rig_id import get_servo_names
from headctl.types import Pair
from headctl.vision.cameras.live import LiveCamera

FORMAT_VERSION = 1
CENTRE_SUFFIX = ".centre"


class _CentreFile(StrictModel):
    format: int
    centre: Pair


def make_ptz_link(config: Config) -> PtzLink:
    """Create the link. `wiring.centre` takes precedence over a saved centre."""
    servo_names = get_servo_names(config)
    wiring = config.ptz_wiring
    store = Store(config.state_dir, servo_names[0], servo_names)
    centre_paths = store.list_files(CENTRE_SUFFIX)
    if centre_paths and wiring.centre is None:
        wiring = replace(wiring, centre=_load_centre(centre_paths[0]))

    def save_centre(centre: Pair) -> str | None:
        """Write the centre file. Return a warning if that fails."""
        try:
            config.state_dir.mkdir(parents=True, exist_ok=True)
            content = _CentreFile(format=FORMAT_VERSION, centre=centre).model_dump_json()
            write_atomically(store.path.with_suffix(CENTRE_SUFFIX), content.encode())
        except OSError as error:
            return f"the limits will move at a restart, unless wiring.centre is {centre}: {error}"
        return None

    if config.ptz_driver_class is ViscaDriver:
        return PtzLink(config.servos, wiring, save_centre, ViscaUnits(config).select_units)
    return PtzLink(config.servos, wiring, save_centre)


def _load_centre(path: Path) -> Pair:
    try:
        return _CentreFile.model_validate(read_json(path, FORMAT_VERSION)).centre
    except ValueError:
        raise ConfigError(
            f"{path} is damaged, and the camera's limits depend on it: point the camera at the "
            "centre of its range, and delete that file"
        ) from None


class OnvifStreamCamera(LiveCamera):
    """A camera that gets its stream's URL from the ONVIF device each time it is opened."""

    def __init__(self, link: PtzLink) -> None:
        super().__init__("")
        self.link = link

    def open(self) -> None:
        self.set_source(self.link.get_stream_url())
        super().open()
