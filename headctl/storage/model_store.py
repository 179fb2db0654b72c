"""A rig's model files: the current head model, and an archive of the models that it replaced."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from headctl.config.paths import expand_user_path
from headctl.config.validation import format_validation_error
from headctl.learning.model import HeadModel, select_models_to_keep
from headctl.learning.serialisation import write_atomically
from headctl.storage.model_schema import FORMAT_VERSION, HeadData

MODEL_SUFFIX = ".json"
ARCHIVE_SUFFIX = ".earlier"
TEMPORARY_SUFFIX = ".draft"  # used by `write_atomically`
MAX_TEMPORARY_FILE_AGE_S = 60.0  # a newer file may belong to another process's save in progress

log = logging.getLogger(__name__)


def read_json(path: Path, max_format_version: int) -> object:
    """Parse a state file. Raise OSError if its `format` exceeds `max_format_version`."""
    content = json.loads(path.read_bytes())
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > max_format_version:
        raise OSError(
            f"{path} has format {version}, from a newer headctl, and this version reads up to "
            f"format {max_format_version}: upgrade, or choose another --state-dir"
        )
    return content


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def get_file_stem(rig_name: str) -> str:
    return f"head-{_compute_digest(os.fsencode(rig_name))}"


class Store:
    """Stores a rig's head model in the directory `folder`.

    It writes under the name `rig`, and reads the newest file under `rig` or any of `other_names`.
    """

    def __init__(self, folder: str | Path, rig: str, other_names: Iterable[str] = ()) -> None:
        self._file_stems = [get_file_stem(name) for name in (rig, *other_names)]
        self.path = expand_user_path(folder) / f"{self._file_stems[0]}{MODEL_SUFFIX}"

    def list_files(self, suffix: str) -> list[Path]:
        """Return this rig's files that end in `suffix`, newest first."""
        timestamped_paths = []
        for path in self.path.parent.glob(f"head-*{suffix}"):
            with suppress(FileNotFoundError):  # another process may have deleted the file
                if path.name.partition(".")[0] in self._file_stems:
                    timestamped_paths.append((path.stat().st_mtime_ns, path))
        return [path for _, path in sorted(timestamped_paths, reverse=True)]

    def load(self) -> HeadModel | None:
        """Return the newest valid model, or None. Raise OSError for a file of a newer format."""
        self._delete_stale_temporary_files()
        for path in self.list_files(MODEL_SUFFIX):
            if data := self._read_model_file(path):
                return data.to_head_model()
        return None

    def load_archived_models(self) -> list[HeadModel]:
        """Return the valid archived models, newest first."""
        archive = map(self._read_model_file, self.list_files(ARCHIVE_SUFFIX))
        return [data.to_head_model() for data in archive if data]

    def save(self, head: HeadModel) -> None:
        """Write the model `head` atomically. Archive the saved model unless `head` updates it."""
        data = HeadData.from_head_model(head)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if saved_paths := self.list_files(MODEL_SUFFIX):
            saved_data = self._read_model_file(saved_paths[0])
            if saved_data and _is_new_model(data, saved_data):
                self._archive_model(saved_paths[0].read_bytes())
        write_atomically(self.path, data.model_dump_json().encode())

    def _delete_stale_temporary_files(self) -> None:
        """Delete the files left by a process that was killed during a save."""
        with suppress(OSError):
            for path in self.list_files(TEMPORARY_SUFFIX):
                if abs(time.time() - path.stat().st_mtime) > MAX_TEMPORARY_FILE_AGE_S:
                    path.unlink()

    def _read_model_file(self, path: Path) -> HeadData | None:
        """Return the file's content. If it is invalid, rename it to *.damaged and return None."""
        try:
            return HeadData.model_validate(read_json(path, FORMAT_VERSION))
        except (ValueError, RecursionError) as error:
            message = str(error)
            if isinstance(error, ValidationError):
                message = format_validation_error(error).split("\n")[0]
            log.warning("A saved head model is damaged (%s), and will be learned again.", message)
        try:
            backup_path = path.replace(f"{path}.{_compute_digest(path.read_bytes())[:8]}.damaged")
            log.warning("The damaged file was renamed to %s", backup_path)
        except OSError as error:
            log.warning("Cannot rename the damaged file: %s", error)
        return None

    def _archive_model(self, content: bytes) -> None:
        """Add a model file's `content` to the archive, and prune the archive."""
        digest = _compute_digest(content)[:8]
        write_atomically(self.path.with_suffix(f".{digest}{ARCHIVE_SUFFIX}"), content)
        sample_counts = {}
        for path in self.list_files(ARCHIVE_SUFFIX):
            if data := self._read_model_file(path):
                sample_counts[path] = data.samples
        retained_paths = select_models_to_keep(list(sample_counts), sample_counts.__getitem__)
        for path in sample_counts.keys() - retained_paths:
            path.unlink(missing_ok=True)


class ReadOnlyStore(Store):
    """Loads a rig's models, and saves none."""

    def save(self, head: HeadModel) -> None:
        """Discard the model `head`."""


def _is_new_model(data: HeadData, saved_data: HeadData) -> bool:
    """Return True if `data` comes from a new identification, and not from updating `saved_data`."""
    # A PTZ camera's base inverse Jacobian also changes with its zoom, so there it is ignored.
    has_new_jacobian = saved_data.seed_deg_px != data.seed_deg_px and not data.speeds
    return has_new_jacobian or saved_data.samples > data.samples
