"""Make any pan/tilt camera head follow a target. Public names are imported on first access."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headctl.public import *  # noqa: F403

_LOWER_CASE_EXPORTS = ("apply_tuning", "serve", "make_detector", "tune_process", "__all__")


def __getattr__(name: str) -> object:
    # Any other name may be a submodule's, and must not trigger the slow import of `public`.
    if name[0].isupper() or name in _LOWER_CASE_EXPORTS:
        if "headctl.public" not in sys.modules:
            import_module("headctl.kernels").prepare_kernels(needs_simulator=False)
        attribute = getattr(import_module("headctl.public"), name, None)
        if attribute:
            return attribute
    raise AttributeError(f"module 'headctl' has no attribute {name!r}")
