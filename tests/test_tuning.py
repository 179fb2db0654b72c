"""The `tuning` setting changes a component's constants without an edit to the source."""

import dataclasses
import importlib
import pkgutil

import numpy as np
import pytest

import headctl
from headctl.bench.harness.rig import make_rig
from headctl.config.sources import load_config
from headctl.config.tuned_components import CONFIG_CLASS_PATHS
from headctl.config.tuning import apply_tuning, create_configs, get_tuning
from headctl.control.planner import MpcConfig
from headctl.control.states.scan import ScanConfig
from headctl.errors import ConfigError
from headctl.tuning import get_config
from sim.specs import draw_head


def test_every_config_class_is_registered():
    paths = set()
    for package in ("vision", "estimation", "learning", "control"):
        for module_info in pkgutil.walk_packages(
            [f"{headctl.__path__[0]}/{package}"], f"headctl.{package}."
        ):
            for name, value in vars(importlib.import_module(module_info.name)).items():
                if name.endswith("Config") and dataclasses.is_dataclass(value):
                    paths.add(f"{value.__module__}:{name}")
    assert paths == set(CONFIG_CLASS_PATHS.values())


def test_every_default_is_a_valid_override():
    defaults = {name: pkgutil.resolve_name(path)() for name, path in CONFIG_CLASS_PATHS.items()}
    tuning = {name: dataclasses.asdict(config) for name, config in defaults.items()}
    assert create_configs(tuning) == list(defaults.values())


def test_override_holds_only_within_its_block():
    tuning = {"mpc": {"effort_weight": "0.5", "braking_errors_deg": [0.01, 0.02]}}
    with apply_tuning(tuning):
        assert get_config(MpcConfig) == MpcConfig(
            effort_weight=0.5, braking_errors_deg=(0.01, 0.02)
        )
        assert get_tuning() == tuning
    assert get_config(MpcConfig) == MpcConfig()
    assert get_tuning() == {}


@pytest.mark.parametrize(
    ("tuning", "expected_message"),
    [
        ({"planner": {}}, "'planner' is not a component; choose from .*mpc"),
        ({"mpc": {"effort": 1}}, "mpc has no 'effort'; choose from .*effort_weight"),
        ({"mpc": {"effort_weight": "high"}}, "mpc.effort_weight: .*number"),
        ({"mpc": {"discount_time_s": 0}}, "sign"),
        ({"mpc": {"discount_time_s": float("inf")}}, "finite"),
        ({"trainer": {"acceptance_stds": [0.1]}}, "length"),
    ],
)
def test_invalid_override_names_its_cause(tuning, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        create_configs(tuning)


def test_tuning_is_read_from_the_file_and_the_environment(tmp_path, monkeypatch):
    (path := tmp_path / "config.yaml").write_text("tuning:\n  mpc: {effort_weight: 0.4}\n")
    monkeypatch.setenv("HEADCTL_TUNING__SCAN__SPEED_DEG_S", "20")
    assert create_configs(load_config(path).tuning) == [
        MpcConfig(effort_weight=0.4),
        ScanConfig(speed_deg_s=20),
    ]
    path.write_text("tuning:\n  mpc: {effort_weight: -1}\n")
    with pytest.raises(ConfigError, match=r"mpc\.effort_weight"):
        load_config(path)


def test_override_changes_the_moves_of_a_head():
    with apply_tuning({"excitation": {"max_amplitude_deg": 0.6}}):
        rig = make_rig(draw_head("hobby", 1), lambda time_s: (0, 0), 1).run_until(1.4)
    default_rig = make_rig(draw_head("hobby", 1), lambda time_s: (0, 0), 1).run_until(1.4)
    widest_deg, default_widest_deg = (
        np.abs(np.array(run.commands)[:, 1:]).max() for run in (rig, default_rig)
    )
    assert widest_deg < 0.75 * default_widest_deg
