"""Save and load a learner as an .npz file of plain arrays, with atomic writes and no pickle."""

import io
import json
import os
import re
import secrets
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

FORMAT_VERSION = 2


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file and rename it, so that `path` is never incomplete."""
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class SerialisableLearner:
    """A learner that is restored by `cls(**constructor_arguments)` and then its `state`."""

    stored_kind: ClassVar[str]  # identifies the class in the file's header
    constructor_arguments: dict[str, Any]
    # The file format: each array's stored name, and the attribute that holds it. The arrays of an
    # attribute that has its own `state` are stored as "<attribute's name>.<array's name>".
    state: ClassVar[dict[str, str]]

    def save(self, path: str | Path) -> None:
        arrays = {}
        for stored_name, owner, attribute in _iterate_state_attributes(self):
            value = getattr(owner, attribute)
            if isinstance(value, np.random.Generator):
                value = json.dumps(value.bit_generator.state)
            arrays[stored_name] = value
        header = {
            "format": FORMAT_VERSION,
            "kind": self.stored_kind,
            "arguments": self.constructor_arguments,
        }
        buffer = io.BytesIO()
        np.savez(buffer, header=json.dumps(header), **arrays)
        write_atomically(Path(path).expanduser(), buffer.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the saved learner. Its further training is identical to that of the original."""
        try:
            arrays = _read_arrays(Path(path).expanduser())
            header = json.loads(arrays["header"].item())
            if header["format"] > FORMAT_VERSION or header["kind"] != cls.stored_kind:
                raise ValueError(
                    f"expected kind {cls.stored_kind} and format at most {FORMAT_VERSION}, "
                    f"got kind {header['kind']} and format {header['format']}"
                )
            learner = cls(**header["arguments"])
            _restore_state(learner, arrays)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a saved {cls.__name__}: {error}") from error
        return learner


def _read_arrays(path: Path) -> dict[str, Any]:
    with np.load(io.BytesIO(path.read_bytes())) as archive:
        # In format 1, any component of a name might begin with an underscore.
        return {re.sub(r"\b_", "", name): archive[name] for name in archive}


def _restore_state(learner: SerialisableLearner, arrays: dict[str, Any]) -> None:
    for stored_name, owner, attribute in _iterate_state_attributes(learner):
        current_value = getattr(owner, attribute)
        array = arrays[stored_name]
        if isinstance(current_value, np.random.Generator):
            current_value.bit_generator.state = json.loads(array.item())
        else:
            setattr(owner, attribute, array if array.ndim else array.item())


def _iterate_state_attributes(owner: Any, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    """Yield (stored name, owner, attribute name) for each value that is not None, recursively."""
    for stored_name, attribute in owner.state.items():
        value = getattr(owner, attribute)
        if hasattr(value, "state"):
            yield from _iterate_state_attributes(value, f"{prefix}{stored_name}.")
        elif value is not None:
            yield prefix + stored_name, owner, attribute
