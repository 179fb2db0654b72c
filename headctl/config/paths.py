"""Expansion of user-supplied paths."""

import os
from pathlib import Path


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, accept a file name such as `~clip.mp4`."""
    return Path(os.path.expanduser(path))
