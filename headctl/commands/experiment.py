"""`headctl experiment`: reproduce a paper's experiment, or run the neural gas on a head."""

import sys
from pathlib import Path

from headctl.commands.results import print_result
from headctl.experiments.head import run_head_experiment
from headctl.experiments.hill_car import run_hill_car_experiment
from headctl.experiments.neural_gas import run_neural_gas_experiment


def run_experiment(
    experiment_name: str,
    seeds: range,
    sample_count: int,
    output_directory: Path,
    as_json: bool,
    network_name: str | None = None,
) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    if experiment_name == "hill-car":
        result = run_hill_car_experiment(
            seeds, sample_count, output_directory, network_name=network_name
        )
    elif experiment_name == "head":
        result = run_head_experiment(seeds, sample_count, output_directory)
    else:
        result = run_neural_gas_experiment(seeds, sample_count, output_directory)
    print_result(result, as_json)
    print(f"Figures are in {output_directory}", file=sys.stderr)
