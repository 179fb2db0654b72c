"""Persist the state that changes at run time: settings, target, presets, zone aims and Stop."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, JsonValue, ValidationError

from headctl.config.schema import Config
from headctl.config.validation import format_validation_error
from headctl.control.settings import FollowSettings
from headctl.errors import ConfigError
from headctl.estimation.zones import ZoneAims
from headctl.fields import StrictModel
from headctl.learning.serialisation import write_atomically
from headctl.storage.model_store import Store, get_file_stem, read_json
from headctl.storage.reserve_file import ReserveFile
from headctl.storage.rig_id import get_channel_names, get_rig_names, get_servo_names
from headctl.types import Pair

FORMAT_VERSION = 2
OVERRIDES_SUFFIX = ".changes"
RESERVE_SUFFIX = ".changes-reserve"
RETRY_INTERVAL_S = 0.25

log = logging.getLogger(__name__)


class Change(BaseModel):
    value: JsonValue
    # The file's or environment's value at the time. If that changes, the override is dropped.
    file: JsonValue


class _OverridesFile(StrictModel):
    format: Literal[1, 2]
    stopped: bool
    changes: dict[str, Change]
    presets: dict[str, Pair] = Field(default_factory=dict)
    zone_aims: ZoneAims = ()  # added in format 2


class RuntimeOverrides:
    def __init__(self, config: Config, is_persistent: bool = True) -> None:
        """Load the rig's saved overrides, if `is_persistent`.

        Raise ConfigError if they are invalid, rather than run without a user's limits or Stop.
        """
        self.config = config  # with the saved overrides applied
        self.is_stopped = False
        self.presets: dict[str, Pair] = {}
        self.zone_aims: ZoneAims = ()
        self.dropped_names: list[str] = []  # overrides whose file value has since changed
        self.warning: str | None = None
        self._overrides: dict[str, Change] = {}
        self._file_values, self._explicit_names = _get_file_values(config)
        self._flag_overridden_names = set(config.values_overridden_by_flags)
        self._lock = threading.Lock()
        self._written_content = self._serialise_state()
        self._reserved_content: str | None = None
        self._paths: list[Path] = []
        self._reserve_file: ReserveFile | None = None
        if is_persistent:
            self._open_files(config)

    def _open_files(self, config: Config) -> None:
        # Limits belong to the servos. They are saved under the board's name, which survives a
        # change of camera, and under the rig's name, which survives a renumbered port.
        servo_names = get_servo_names(config)
        rig_names = get_rig_names(config)
        channel_names = get_channel_names(config)
        output_names = dict.fromkeys([*(channel_names or servo_names[:1]), rig_names[0]])
        self._paths = [
            config.state_dir / f"{get_file_stem(name)}{OVERRIDES_SUFFIX}" for name in output_names
        ]
        self._reserve_file = ReserveFile(self._paths[0].with_suffix(RESERVE_SUFFIX))

        store = Store(config.state_dir, servo_names[0], servo_names + rig_names + channel_names)
        regular_paths = store.list_files(OVERRIDES_SUFFIX)
        reserve_paths = [
            path for path in store.list_files(RESERVE_SUFFIX) if ReserveFile(path).read()
        ]
        paths = sorted(reserve_paths + regular_paths, key=lambda path: -path.stat().st_mtime_ns)
        if paths:
            self._load_newest_file(paths, config)
        if reserve_paths:
            self._written_content = ""  # makes the next save write the regular files

    def _load_newest_file(self, paths: list[Path], config: Config) -> None:
        """Apply the first of `paths`. If it is invalid, raise ConfigError that lists them all."""
        try:
            saved = _OverridesFile.model_validate(read_json(paths[0], FORMAT_VERSION))
            self._apply_saved_overrides(saved, config)
        except (ValueError, RecursionError) as error:
            cause = format_validation_error(error) if isinstance(error, ValidationError) else error
            raise ConfigError(
                f"{cause}\nThe cause is in the saved run-time overrides. A new value in the config "
                "file replaces its override. To discard all overrides, presets and any stop, "
                f"delete {' and '.join(map(str, paths))}"
            ) from None

    def _apply_saved_overrides(self, saved: _OverridesFile, config: Config) -> None:
        self.is_stopped = saved.stopped
        self.presets = saved.presets
        self.zone_aims = saved.zone_aims
        upgraded = saved.model_copy(update={"format": FORMAT_VERSION})
        self._written_content = upgraded.model_dump_json(indent=2)
        self._overrides = {
            name: override
            for name, override in saved.changes.items()
            if name not in self._explicit_names or override.file == self._file_values[name]
        }
        self.dropped_names = sorted(saved.changes.keys() - self._overrides.keys())
        values = {name: override.value for name, override in self.active_overrides.items()}
        target = values.pop("target", config.target)
        follow = config.follow.model_dump() | values
        self.config = Config.model_validate(dict(config) | {"target": target, "follow": follow})

    @property
    def active_overrides(self) -> dict[str, Change]:
        """The overrides that no command-line flag supersedes."""
        return {
            name: override
            for name, override in self._overrides.items()
            if name not in self._flag_overridden_names
        }

    def set_overrides(self, values: dict[str, Any]) -> None:
        """Override each setting in `values`. A value equal to the file's removes the override.

        An existing override keeps its recorded file value. So one that is changed in a run without
        the config file still applies in a later run with that file.
        """
        overrides = dict(self._overrides)
        for name, value in values.items():
            file_value = overrides[name].file if name in overrides else self._file_values[name]
            overrides[name] = Change(value=value, file=file_value)
            if value == file_value == self._file_values[name]:
                del overrides[name]
        self._overrides = overrides
        self._flag_overridden_names = self._flag_overridden_names - values.keys()

    def clear_overrides(self) -> None:
        self._overrides = {}

    def save(self) -> None:
        """Write the state if it changed, and set `warning` on failure. Thread-safe; may block."""
        with self._lock:
            content = self._serialise_state()
            try:
                if content != self._written_content or self.warning:
                    for path in self._paths:
                        path.parent.mkdir(parents=True, exist_ok=True)
                        write_atomically(path, content.encode())
                    self._written_content = content
                    self._clear_reserve()
            except OSError as error:
                self._handle_save_error(content, error)
                return
            if self.warning:
                log.info("The last stop or change of settings is now saved.")
            self.warning = None

    @contextmanager
    def retry_saves(self) -> Iterator[None]:
        """Reserve disk space, and repeat a failed save until it succeeds and again on exit."""
        close_event = threading.Event()

        def retry_failed_save() -> None:
            while not close_event.wait(RETRY_INTERVAL_S):
                if self.warning:
                    self.save()

        self.save()
        if self._reserve_file and not self.warning:
            with suppress(OSError):  # a later save reports the error
                self._reserve_file.allocate_space()
        threading.Thread(target=retry_failed_save, name="headctl-changes", daemon=True).start()
        try:
            yield
        finally:
            close_event.set()
            self.save()

    def _clear_reserve(self) -> None:
        self._reserved_content = None
        with suppress(OSError):  # the file may not exist, and stale content is never loaded
            if self._reserve_file and self._reserve_file.read():
                self._reserve_file.write(b"")

    def _handle_save_error(self, content: str, error: OSError) -> None:
        """Write `content` to the reserve file instead, and set `warning`."""
        if self._reserve_file and content != self._reserved_content:
            with suppress(OSError):
                self._reserve_file.write(content.encode())
                self._reserved_content = content
        outcome = (
            "it is in reserved space"
            if content == self._reserved_content
            else "a restart will undo it"
        )
        warning = f"cannot save the last stop or change of settings ({error.strerror}): {outcome}"
        if warning != self.warning:
            log.warning("In %s: %s. Saving will be retried.", self.config.state_dir, warning)
        self.warning = warning

    def _serialise_state(self) -> str:
        saved = _OverridesFile(
            format=2,
            stopped=self.is_stopped,
            changes=self._overrides,
            presets=self.presets,
            zone_aims=self.zone_aims,
        )
        return saved.model_dump_json(indent=2)


def _get_file_values(config: Config) -> tuple[dict[str, Any], set[str]]:
    """Return each setting's value without any flag, and the names that were set explicitly."""
    values = config.follow.model_dump(mode="json") | {"target": config.target}
    explicit_names = config.follow.model_fields_set | ({"target"} if config.target else set())
    defaults = FollowSettings().model_dump(mode="json")
    for name, file_value in config.values_overridden_by_flags.items():
        values[name] = defaults.get(name) if file_value is None else str(file_value).lower()
        if file_value is None:
            explicit_names.discard(name)
    return values, explicit_names
