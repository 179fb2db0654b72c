"""Home Assistant MQTT discovery: one retained configuration message for each entity."""

import hashlib
import json
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

from headctl.control.messages import Mode

DISCOVERY_PREFIX = "homeassistant"


class Entity(NamedTuple):
    component: str  # Home Assistant's entity type
    object_id: str
    name: str
    options: dict[str, Any]


def get_device_id(node_id: str) -> str:
    """Return an id of ASCII letters, digits, _ and -, which is all that a discovery topic allows.

    If a character was replaced, a hash of `node_id` keeps the id unique.
    """
    ascii_node_id = re.sub("[^a-z0-9_-]", "_", node_id)
    if ascii_node_id != node_id:
        ascii_node_id += f"_{hashlib.sha256(node_id.encode()).hexdigest()[:6]}"
    return f"headctl_{ascii_node_id}"


def build_discovery_payloads(
    node_id: str, device_name: str, preset_names: Iterable[str], has_picture: bool
) -> dict[str, str]:
    """Return each entity's JSON configuration, by discovery topic."""
    device_id = get_device_id(node_id)
    common_options = {
        "availability_topic": f"headctl/{node_id}/online",
        "device": {
            "identifiers": [device_id],
            "name": device_name,
            "sw_version": version("headctl"),
        },
        "origin": {"name": "headctl"},
    }
    payloads = {}
    for entity in _build_entities(f"headctl/{node_id}", preset_names, has_picture):
        topic = f"{DISCOVERY_PREFIX}/{entity.component}/{device_id}/{entity.object_id}/config"
        identity = {"name": entity.name, "unique_id": f"{device_id}_{entity.object_id}"}
        payloads[topic] = json.dumps(identity | entity.options | common_options)
    return payloads


def _build_entities(
    base_topic: str, preset_names: Iterable[str], has_picture: bool
) -> list[Entity]:
    def build_state_options(key: str) -> dict[str, str]:
        return {
            "state_topic": f"{base_topic}/state",
            "value_template": f"{{{{ value_json.{key} }}}}",
        }

    def build_command_options(command_name: str) -> dict[str, str]:
        return {"command_topic": f"{base_topic}/set/{command_name}"}

    mode_options = build_state_options("mode") | {"device_class": "enum", "options": list(Mode)}
    presence_options = build_state_options("present") | {"device_class": "occupancy"}
    tracking_options = build_state_options("tracking") | build_command_options("tracking")
    target_options = build_state_options("target") | build_command_options("target")
    entities = [
        Entity("sensor", "mode", "Mode", mode_options),
        Entity("binary_sensor", "present", "Present", presence_options),
        Entity("switch", "tracking", "Tracking", tracking_options),
        Entity("text", "target", "Target", target_options),
        Entity("button", "stop", "Stop", build_command_options("stop")),
        Entity("button", "home", "Home", build_command_options("home")),
    ]
    for preset_name in preset_names:
        # The name is hashed, since it may have characters that a topic or a template cannot.
        object_id = f"preset_{hashlib.sha256(preset_name.encode()).hexdigest()[:12]}"
        options = build_command_options("preset") | {"payload_press": preset_name}
        entities.append(Entity("button", object_id, f"Go to {preset_name}", options))
    if has_picture:
        entities.append(Entity("camera", "picture", "Picture", {"topic": f"{base_topic}/picture"}))
    return entities
