"""Print pip constraints that pin each dependency to its lowest declared release series."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for dependency in project["dependencies"]:
    requirement = dependency.partition(";")[0]  # without its environment marker
    if ">=" in requirement:
        print(requirement.replace(">=", "==") + ".*")
