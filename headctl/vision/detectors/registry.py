"""Target names, such as `color:red`, and the detector for each."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from headctl.vision.detectors.colour import ColourDetector, parse_colour
from headctl.vision.detectors.external import ExternalDetector
from headctl.vision.detectors.faces import FaceDetector
from headctl.vision.detectors.markers import MarkerDetector, parse_marker
from headctl.vision.detectors.models import FASTEST_DET, NANO_BACKBONE, NANO_HEAD, YUNET
from headctl.vision.detectors.nanotrack import NanoTrack
from headctl.vision.detectors.objects import ObjectDetector, get_label_index
from headctl.vision.detectors.search import PatchSearch
from headctl.vision.detectors.selection import SelectionTracker
from headctl.vision.tracklets.tracker import FlowTracker
from headctl.vision.types import Detector

# Takes the directory of model files, if any. Construction is deferred to the factory, since it may
# be slow, and validating a target's name must be fast.
DetectorFactory = Callable[[Path | None], Detector]


def _make_face_detector(model_directory: Path | None) -> Detector:
    return FlowTracker(PatchSearch(FaceDetector(YUNET.resolve_path(model_directory))))


def _make_selection_detector(model_directory: Path | None) -> Detector:
    backbone_path = NANO_BACKBONE.resolve_path(model_directory)
    head_path = NANO_HEAD.resolve_path(model_directory)
    return SelectionTracker(NanoTrack(backbone_path, head_path))


def _make_colour_factory(name: str) -> DetectorFactory:
    hsv_range = parse_colour(name)
    return lambda model_directory: ColourDetector(hsv_range)


def _make_marker_factory(specification: str) -> DetectorFactory:
    marker_id, dictionary_id = parse_marker(specification)

    def make_marker_detector(model_directory: Path | None) -> Detector:
        return FlowTracker(PatchSearch(MarkerDetector(marker_id, dictionary_id)))

    return make_marker_detector


def _make_object_factory(labels: str, should_aim_at_head: bool = False) -> DetectorFactory:
    class_indices = [get_label_index(label.strip()) for label in labels.strip(", ").split(",")]

    def make_object_detector(model_directory: Path | None) -> Detector:
        model_path = FASTEST_DET.resolve_path(model_directory)
        patch_detector = ObjectDetector(model_path, class_indices, should_aim_at_head)
        return FlowTracker(PatchSearch(patch_detector))

    return make_object_detector


SIMPLE_TARGETS: dict[str, DetectorFactory] = {
    "face": _make_face_detector,
    "person": _make_object_factory("person", should_aim_at_head=True),
    "external": lambda model_directory: ExternalDetector(),
    "select": _make_selection_detector,
}
# Each takes the text after the colon.
PARAMETERISED_TARGETS: dict[str, Callable[[str], DetectorFactory]] = {
    "color": _make_colour_factory,
    "aruco": _make_marker_factory,
    "object": _make_object_factory,
}


def _format_target_kinds() -> str:
    return ", ".join([*SIMPLE_TARGETS, *PARAMETERISED_TARGETS])


def normalise_target(target: str) -> str:
    """Return the canonical spelling of `target`. Raise ValueError if it is invalid."""
    if re.search(r"[@?=]|:\s*/", target):  # later errors quote `target`; a URL may hold a password
        raise ValueError(
            f"a URL is not a target: give it as `camera`, and choose from {_format_target_kinds()}"
        )
    target = ":".join(field.strip() for field in target.lower().split(":"))
    target = target.replace("colour:", "color:")
    parse_target(target)
    return target


def make_detector(target: str, models: Path | None = None) -> Detector:
    """Return the built-in detector for a `--target` name. `models` is the model directory."""
    return parse_target(normalise_target(target))(models)


def parse_target(target: str) -> DetectorFactory:
    """Return the factory for a normalised `target`, or raise ValueError with suggestions."""
    kind, _, parameter = target.partition(":")
    if kind in PARAMETERISED_TARGETS:
        return PARAMETERISED_TARGETS[kind](parameter)
    if target in SIMPLE_TARGETS:
        return SIMPLE_TARGETS[target]
    advice = f"choose from {_format_target_kinds()}"
    for suggested_kind in ("color", "object"):
        with suppress(ValueError):
            PARAMETERISED_TARGETS[suggested_kind](target)
            advice = f"did you mean {suggested_kind}:{target}? Or {advice}"
    raise ValueError(f"unknown target {target!r}: {advice}")
