"""Replace a rig's synthetic vision with the real vision pipeline, on rendered images."""

from collections.abc import Callable
from dataclasses import replace

from headctl.bench.harness.rig import Rig
from headctl.control.controller import Controller
from headctl.observation import FramePrediction, Observation
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.pipeline import VisionPipeline
from headctl.vision.types import Detector, Image
from sim.head import SimFrame
from sim.render import Renderer


def attach_rendered_vision(
    rig: Rig[Controller], detector: Detector, render_frame: Callable[[SimFrame], Image]
) -> None:
    pipeline = VisionPipeline(detector)

    def observe_frame(
        frame: SimFrame, time_s: float, frame_index: int, prediction: FramePrediction
    ) -> Observation | None:
        report = rig.controller.get_report()
        pipeline.run_deferred_work(report.detections, report.target_id)
        return pipeline.process_frame(Frame(render_frame(frame), time_s, frame_index), prediction)

    rig.vision = observe_frame


def attach_sprite_target(
    rig: Rig[Controller], detector: Detector, sprite: Image, size_deg: float
) -> None:
    """Render the target as `sprite`, with no simulated noise: the detector's own is under test."""
    rig.head.spec = replace(rig.head.spec, detector_noise_px=0.0)
    rig.head.targets[0].size_deg = size_deg
    attach_rendered_vision(rig, detector, Renderer(rig.head, [sprite]))
