"""Keep a rig's Stop, limits, centre and presets when its port or network address changes.

Files are named by a hash of the address, so each rig also has a `.rig` record that holds it.
"""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from headctl.config.schema import SIM, Config
from headctl.errors import ConfigError
from headctl.fields import StrictModel
from headctl.learning.serialisation import write_atomically
from headctl.storage.model_store import get_file_stem, read_json
from headctl.storage.rig_id import (
    get_channel_names,
    get_device_keys,
    get_lock_keys,
    get_rig_names,
    get_servo_names,
    parse_endpoint,
    resolve_host,
)
from headctl.storage.rig_lock import get_holder, lock_rig

FORMAT_VERSION = 1
RECORD_SUFFIX = ".rig"
STATE_SUFFIXES = (".changes", ".centre")  # the files that a rig must not silently lose
NEW_RIG = "none"  # as the value of `carry_over`

log = logging.getLogger(__name__)


class RigRecord(StrictModel):
    """The content of a `.rig` file."""

    format: Literal[1] = 1
    servos_name: str | None  # None for files from a version that wrote no records
    board_stem: str  # the file stem of the servo board's files
    head_stem: str | None = None  # the file stem of the camera and servo combination's files
    is_confirmed: bool = True  # False while this may be a saved rig at a new address
    previous_ids: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.board_stem.removeprefix("head-")[:8]

    @property
    def description(self) -> str:
        return f"{self.id} ({self.servos_name or 'a PTZ camera whose address was not saved'})"


class RigRegistry:
    """Matches the configured rig against the records in `state_dir`."""

    def __init__(self, config: Config) -> None:
        self.warning: str | None = None  # set while the rig is not confirmed; it must not move
        self._config = config
        self._directory = config.state_dir
        self._record = _make_record(config)

    def register_rig(self) -> None:
        """Move a saved rig's files to this address if it is the same rig, or set `warning`."""
        config = self._config
        if config.servos == SIM or get_channel_names(
            config
        ):  # simulated and I²C addresses are fixed
            return
        own_stems = {get_file_stem(name) for name in get_servo_names(config)}
        records = self._load_records()
        other_records = [record for record in records if record.board_stem not in own_stems]
        own_record = next((record for record in records if record.board_stem in own_stems), None)
        if own_record:
            is_known = own_record.is_confirmed
            self._record = self._record.model_copy(update={"previous_ids": own_record.previous_ids})
        else:
            is_known = any(map(self._has_state, own_stems))

        if config.carry_over not in (None, NEW_RIG, self._record.id, *self._record.previous_ids):
            self._migrate_rig_files(self._get_requested_record(other_records))
        elif not is_known:
            if matching_record := self._find_same_device(other_records):
                self._migrate_rig_files(matching_record)
            elif config.carry_over != NEW_RIG:
                self.warning = _describe_candidates(self._find_candidates(other_records))
        self._save_record()

    def confirm_new_rig(self) -> None:
        if self.warning:
            self.warning = None
            self._save_record()

    def _save_record(self) -> None:
        record = self._record.model_copy(update={"is_confirmed": self.warning is None})
        with suppress(OSError):  # saving the overrides fails too, and reports the error
            self._directory.mkdir(parents=True, exist_ok=True)
            path = self._directory / f"{record.board_stem}{RECORD_SUFFIX}"
            write_atomically(path, record.model_dump_json(indent=2).encode())

    def _load_records(self) -> list[RigRecord]:
        """Return the saved records, and a placeholder for each `.centre` file without one.

        A damaged record is skipped, since the rig's files are still found by their stem.
        """
        records = []
        for path in sorted(self._directory.glob(f"head-*{RECORD_SUFFIX}")):
            with suppress(OSError, ValueError, RecursionError):
                records.append(RigRecord.model_validate(read_json(path, FORMAT_VERSION)))
        recorded_stems = {record.board_stem for record in records}
        return records + [
            RigRecord(servos_name=None, board_stem=path.stem)
            for path in sorted(self._directory.glob("head-*.centre"))
            if path.stem not in recorded_stems
        ]

    def _has_state(self, stem: str) -> bool:
        return any(os.path.exists(self._directory / f"{stem}{suffix}") for suffix in STATE_SUFFIXES)

    def _has_same_driver(self, record: RigRecord) -> bool:
        if record.servos_name is None:
            return self._config.ptz_driver_class is not None
        return record.servos_name.partition(":")[0] == self._config.servos.partition(":")[0]

    def _find_same_device(self, other_records: list[RigRecord]) -> RigRecord | None:
        """Match by resolved address, or as a renumbered port with the same camera."""
        device_keys = get_device_keys(self._config.servos_name)
        head_stems = {get_file_stem(name) for name in get_rig_names(self._config)}
        for record in filter(self._has_same_driver, other_records):
            if not (record.servos_name and record.is_confirmed):
                continue
            is_same_device = record.head_stem in head_stems or bool(
                device_keys & get_device_keys(record.servos_name)
            )
            if is_same_device and not _is_running(record):
                return record
        recorded_stems = {record.board_stem for record in other_records if record.servos_name}
        for alias in self._list_aliases():
            if alias.board_stem not in recorded_stems and self._has_state(alias.board_stem):
                return alias
        return None

    def _list_aliases(self) -> list[RigRecord]:
        """Return a record for each alias of the host, to find files that have no record."""
        config = self._config
        endpoint = parse_endpoint(config.servos_name)
        if endpoint is None:
            return []
        host = endpoint[0]
        records = []
        for alias in sorted(resolve_host(host) - {host}):
            url_host = f"[{alias}]" if ":" in alias else alias
            with suppress(ValueError):
                servos = config.servos_name.replace(f"//{host}:", f"//{url_host}:")
                records.append(_make_record(config.model_copy(update={"servos": servos})))
        return [record for record in records if record.board_stem != self._record.board_stem]

    def _find_candidates(self, other_records: list[RigRecord]) -> list[RigRecord]:
        """Return the saved rigs that this one may be, excluding those whose port still exists."""
        return [
            record
            for record in other_records
            if record.is_confirmed
            and self._has_same_driver(record)
            and self._has_state(record.board_stem)
            and not os.path.exists((record.servos_name or "").partition(":")[2])
            and not _is_running(record)
        ]

    def _get_requested_record(self, other_records: list[RigRecord]) -> RigRecord:
        """Return the record whose id is `carry_over`, or raise ConfigError."""
        available_records = [
            record
            for record in other_records
            if self._has_same_driver(record) and not _is_running(record)
        ]
        for record in available_records:
            if record.id == self._config.carry_over:
                return record
        choices = ", ".join([*(record.description for record in available_records), NEW_RIG])
        raise ConfigError(
            f"carry_over: no saved rig that has this driver and is not running has the id "
            f"{self._config.carry_over}; choose from {choices}"
        )

    def _migrate_rig_files(self, source: RigRecord) -> None:
        """Rename the files of `source` to this rig's stems.

        The source's record is deleted last, so that the next start completes an interrupted move.
        """
        record = self._record
        stem_map = {source.board_stem: record.board_stem, source.head_stem: record.head_stem}
        self._back_up_unmatched_state(source)
        for old_stem, new_stem in stem_map.items():
            if old_stem and old_stem != new_stem:
                for path in sorted(self._directory.glob(f"{old_stem}.*")):
                    if path.suffix != RECORD_SUFFIX:
                        _move_file(path, path.with_name(path.name.replace(old_stem, str(new_stem))))
        (self._directory / f"{source.board_stem}{RECORD_SUFFIX}").unlink(missing_ok=True)
        previous_ids = tuple(dict.fromkeys((*record.previous_ids, *source.previous_ids, source.id)))
        self._record = record.model_copy(update={"previous_ids": previous_ids})
        log.info("The saved rig %s is now at %s.", source.description, record.servos_name)

    def _back_up_unmatched_state(self, source: RigRecord) -> None:
        """Back up this rig's files that would take precedence over those of `source`."""
        units_path = self._directory / f"{self._record.board_stem}.units"
        if units_path.exists() and self._has_state(source.board_stem):
            _move_to_backup(units_path)  # a source with no `.units` file uses the default scale
        # The newest overrides file is the one that is loaded, so none of this rig's may remain.
        if (self._directory / f"{source.board_stem}.changes").exists():
            for stem in {self._record.board_stem, self._record.head_stem} - {source.head_stem}:
                for path in self._directory.glob(f"{stem}.changes*"):
                    if path.suffix != ".replaced":
                        _move_to_backup(path)


@contextmanager
def claim_rig(config: Config, command: str, is_stoppable: bool = False) -> Iterator[RigRegistry]:
    """Lock and register the rig.

    Raise ConfigError for an unconfirmed rig, unless `is_stoppable`: the command can start stopped.
    """
    rig_name = "this simulated rig's `state_dir`" if config.servos == SIM else config.servos_name
    with lock_rig(get_lock_keys(config), rig_name, command):
        registry = RigRegistry(config)
        registry.register_rig()
        if registry.warning and not is_stoppable:
            raise ConfigError(registry.warning)
        yield registry


def _make_record(config: Config) -> RigRecord:
    return RigRecord(
        servos_name=config.servos_name,
        board_stem=get_file_stem(get_servo_names(config)[0]),
        head_stem=get_file_stem(get_rig_names(config)[0]),
    )


def _is_running(record: RigRecord) -> bool:
    return record.servos_name is not None and get_holder(record.servos_name) is not None


def _describe_candidates(candidates: list[RigRecord]) -> str | None:
    if not candidates:
        return None
    names = " or ".join(record.description for record in candidates)
    rig_id = candidates[0].id if len(candidates) == 1 else "ID"
    return (
        f"this may be the saved rig {names} at a new address. To carry over its Stop, limits, "
        f"centre and presets, restart with `--carry-over {rig_id}`. To start as a new rig, send "
        f"`track` or restart with `--carry-over {NEW_RIG}`"
    )


def _move_file(source: Path, destination: Path) -> None:
    if destination.exists():
        _move_to_backup(destination)
    source.replace(destination)


def _move_to_backup(path: Path) -> None:
    path.replace(f"{path}.{secrets.token_hex(4)}.replaced")
