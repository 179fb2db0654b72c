"""What `from headctl import …` offers."""

from firmware_bridge.ptz.link import PtzLink
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import ServoLink
from headctl.config.tuning import apply_tuning
from headctl.control.messages import (
    CancelPick,
    Configure,
    Home,
    Jog,
    Learn,
    Look,
    Mode,
    Move,
    Pick,
    Practise,
    Stop,
    Track,
)
from headctl.control.settings import FollowSettings
from headctl.errors import Refused
from headctl.learning import ActorCritic, Network, NeuralGas
from headctl.observation import Sighting
from headctl.runtime.loop import Loop, Retarget
from headctl.runtime.process import tune_process
from headctl.service.service import serve
from headctl.storage.model_store import Store
from headctl.vision.cameras.live import LiveCamera
from headctl.vision.detectors.registry import make_detector

__all__ = [
    "DRIVERS",
    "ActorCritic",
    "CancelPick",
    "Configure",
    "FollowSettings",
    "Home",
    "Jog",
    "Learn",
    "LiveCamera",
    "Look",
    "Loop",
    "Mode",
    "Move",
    "Network",
    "NeuralGas",
    "Pick",
    "Practise",
    "PtzLink",
    "Refused",
    "Retarget",
    "ServoLink",
    "Sighting",
    "Stop",
    "Store",
    "Track",
    "apply_tuning",
    "make_detector",
    "serve",
    "tune_process",
]
