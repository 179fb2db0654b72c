"""Disk space that is allocated in advance, so that a Stop can be saved on a full disk."""

import os
from pathlib import Path

SIZE_BYTES = 128 * 1024  # over twice the size of a file with the maximum presets and zones


class ReserveFile:
    """A space-padded file, overwritten in place. On a copy-on-write file system this may fail."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def allocate_space(self) -> None:
        """Create the file, or erase its content."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        if self._path.stat().st_size < SIZE_BYTES or self.read():
            self.write(b"")

    def read(self) -> bytes:
        """Return the content, which is empty unless a save has failed since `allocate`."""
        return self._path.read_bytes().strip()

    def write(self, content: bytes) -> None:
        with self._path.open("r+b") as file:
            file.write(content.ljust(max(SIZE_BYTES, self._path.stat().st_size)))
            file.flush()
            os.fsync(file.fileno())
