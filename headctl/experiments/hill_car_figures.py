"""Figures 3 to 6 of the Gauss-Sigmoid paper, drawn from trained agents."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse

from headctl.learning import ActorCritic
from headctl.types import Array, Pair
from sim.hill_car import MAX_FORCE, MAX_SPEED

# By name: an agent, and its trajectory from the valley as rows of (x, v).
AgentTrajectories = dict[str, tuple[ActorCritic, Array]]
STATE_GRID = np.dstack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2))
FIGURE_DPI = 80
GAUSSIAN_PLOT_LIMIT = 1.3  # beyond the states' ±1, to show the units at the edges


def plot_policies(agents: AgentTrajectories, output_directory: Path) -> None:
    """Draw Fig. 3 and 4: the value and the force at each state."""
    value_figure, _ = _plot_state_maps(agents, should_plot_force=False)
    value_figure.savefig(output_directory / "hill-car-3-value.png", dpi=FIGURE_DPI)
    force_figure, _ = _plot_state_maps(agents, should_plot_force=True)
    force_figure.savefig(output_directory / "hill-car-4-force.png", dpi=FIGURE_DPI)


def plot_learning_curves(
    curves: dict[str, Array], interval_steps: int, optimal_mean_steps: float, output_directory: Path
) -> None:
    """Draw Fig. 5, from curves that have one value every `interval_steps`."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(interval_steps * np.arange(1, len(curve) + 1), curve, label=name)
    axes.axhline(optimal_mean_steps, color="grey", linestyle=":", label="optimum")
    axes.set(xlabel="learning steps", ylabel="mean steps to the top", yscale="log")
    axes.legend()
    figure.savefig(output_directory / "hill-car-5-learning.png", dpi=FIGURE_DPI)


def plot_gaussians(agents: AgentTrajectories, output_directory: Path) -> None:
    """Draw Fig. 6: each Gaussian's centre and width, over the value function."""
    figure, panels = _plot_state_maps(agents, should_plot_force=False)
    for axes, (agent, _) in zip(panels, agents.values(), strict=True):
        layer = agent.network.gaussians
        assert layer
        for (x, v), (x_width, v_width) in zip(layer.centres.T, layer.widths.T, strict=True):
            centre = (x, v * MAX_SPEED)
            axes.add_patch(
                Ellipse(centre, x_width, v_width * MAX_SPEED, fill=False, color="tomato")
            )
        axes.set(
            xlim=(-GAUSSIAN_PLOT_LIMIT, GAUSSIAN_PLOT_LIMIT),
            ylim=(-GAUSSIAN_PLOT_LIMIT * MAX_SPEED, GAUSSIAN_PLOT_LIMIT * MAX_SPEED),
        )
    figure.savefig(output_directory / "hill-car-6-gaussians.png", dpi=FIGURE_DPI)


def _plot_state_maps(
    agents: AgentTrajectories, should_plot_force: bool
) -> tuple[Figure, list[Axes]]:
    """Draw one panel for each agent: its force or its value over (x, v), and its trajectory."""
    figure = Figure(figsize=(1 + 3.6 * len(agents), 3.6), layout="constrained")
    panels = list(figure.subplots(1, len(agents), squeeze=False)[0])
    for axes, (name, (agent, trajectory)) in zip(panels, agents.items(), strict=True):
        if should_plot_force:
            forces = MAX_FORCE * agent.predict_action(STATE_GRID)[..., 0]
            image = _plot_state_map(axes, forces, "coolwarm", (-MAX_FORCE, MAX_FORCE))
        else:
            image = _plot_state_map(axes, agent.predict_value(STATE_GRID), "viridis", (0, 1))
        axes.plot(*trajectory.T, "k.-", markersize=3)
        axes.set(title=name, xlabel="x", ylabel="v")
    figure.colorbar(image, label="force" if should_plot_force else "value")
    return figure, panels


def _plot_state_map(axes: Axes, values: Array, colour_map: str, limits: Pair) -> AxesImage:
    return axes.imshow(
        values,
        cmap=colour_map,
        vmin=limits[0],
        vmax=limits[1],
        origin="lower",
        extent=(-1, 1, -MAX_SPEED, MAX_SPEED),
        aspect="auto",
    )
