"""headctl against a tuned PID and a Smith predictor, and against a bound on recorded people."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t as student_t

from headctl.bench.baselines.hindsight import score_hindsight_predictor
from headctl.bench.baselines.position import Pid, SmithPredictor
from headctl.bench.harness.runner import (
    BenchmarkResult,
    Table,
    compute_geometric_mean,
    run_in_parallel,
)
from headctl.bench.harness.trials import (
    MotionFactories,
    Plant,
    Score,
    make_motion_groups,
    make_trajectories,
)
from sim.recordings import Recording

HEADCTL_LABEL = "headctl"
BOUND_LABEL = "bound"
BAR_GROUP_WIDTH = 0.8

# The numerator's controller, the denominator's controller, and a field of `Score`.
RatioDefinition = tuple[str, str, str]


@dataclass(frozen=True)
class TrialResult:
    """The field names are --json keys."""

    head: str  # the head class
    seed: int
    group: str  # the motion group
    motion: str
    follower: str  # the controller's name
    score: Score


class RatioEstimate(NamedTuple):
    """A geometric mean and its 95% confidence interval, which is NaN for a single head."""

    mean: float
    low: float
    high: float


def make_trial_results(
    head_class: str,
    seed: int,
    group: str,
    motion_names: Collection[str],
    scores_by_controller: Mapping[str, list[Score]],
) -> list[TrialResult]:
    return [
        TrialResult(
            head=head_class,
            seed=seed,
            group=group,
            motion=motion_name,
            follower=controller_name,
            score=score,
        )
        for controller_name, scores in scores_by_controller.items()
        for motion_name, score in zip(motion_names, scores, strict=True)
    ]


def _evaluate_head(
    head_class: str, seed: int, group: str, motions: MotionFactories
) -> list[TrialResult]:
    plant = Plant.draw_random(head_class, seed)
    trajectories = make_trajectories(motions, seed)
    scores = {
        HEADCTL_LABEL: [
            plant.score_controller(plant.make_controller(), trajectory)
            for trajectory in trajectories
        ],
        "pid": plant.score_baseline(Pid, trajectories),
        "smith": plant.score_baseline(SmithPredictor, trajectories),
    }
    if group == "people":
        scores[BOUND_LABEL] = [
            score_hindsight_predictor(plant.spec, trajectory, seed) for trajectory in trajectories
        ]
    return make_trial_results(head_class, seed, group, motions, scores)


def run_pursuit_suite(
    head_classes: Sequence[str],
    seeds: range,
    recordings: Sequence[Recording],
    output_directory: Path,
) -> BenchmarkResult:
    jobs = [
        (head_class, seed, group, motions)
        for group, motions in make_motion_groups(recordings).items()
        for head_class in head_classes
        for seed in seeds
    ]
    results_by_job = run_in_parallel("tuning and running", _evaluate_head, jobs)
    results = [result for job_results in results_by_job for result in job_results]
    figure_path = output_directory / "bench.png"
    _plot_errors([result for result in results if result.follower != BOUND_LABEL], figure_path)
    ratios = {
        "pid_error_over_ours": ("pid", HEADCTL_LABEL, "error_px"),
        "smith_error_over_ours": ("smith", HEADCTL_LABEL, "error_px"),
        "our_travel_over_pid": (HEADCTL_LABEL, "pid", "travel_deg_s"),
    }
    if recordings:
        ratios["our_error_over_bound"] = HEADCTL_LABEL, BOUND_LABEL, "error_px"
    summary = summarise_results(results, ratios)
    summary.data["up_axes"] = {recording.name: recording.up_axis for recording in recordings}
    summary.data["figure"] = str(figure_path)
    return summary


def summarise_results(
    results: Sequence[TrialResult], ratios: Mapping[str, RatioDefinition]
) -> BenchmarkResult:
    """Tabulate the mean scores, and each of `ratios`, by motion group and head class."""
    head_classes = _list_unique_values(results, "head")
    data: dict[str, Any] = {}
    tables = [_tabulate_mean_scores(results)]
    for name, definition in ratios.items():
        means = {}
        intervals = {}
        rows = []
        denominator_results = _filter_results(results, follower=definition[1])
        for group in _list_unique_values(denominator_results, "group"):
            group_results = _filter_results(results, group=group)
            estimates = {
                head_class: _estimate_ratio(
                    _filter_results(group_results, head=head_class), definition
                )
                for head_class in head_classes
            }
            estimates["all"] = _estimate_ratio(group_results, definition)
            means[group] = {column: ratio.mean for column, ratio in estimates.items()}
            intervals[group] = {
                column: (ratio.low, ratio.high) for column, ratio in estimates.items()
            }
            rows.append((group, *map(_format_ratio, estimates.values())))
        data[name] = means
        data[f"{name}_interval"] = intervals
        title = f"{name.replace('_', ' ')}, with its 95% interval"
        tables.append(Table(title, ("motions", *head_classes, "all"), rows))
    data["runs"] = [_flatten_result(result) for result in results]
    return BenchmarkResult(data, tables)


def _tabulate_mean_scores(results: Sequence[TrialResult]) -> Table:
    controller_names = _list_unique_values(results, "follower")
    rows = []
    for group in _list_unique_values(results, "group"):
        for head_class in _list_unique_values(results, "head"):
            row_results = _filter_results(results, group=group, head=head_class)
            cells = [
                _format_metric_means(_filter_results(row_results, follower=name))
                for name in controller_names
            ]
            rows.append((group, head_class, *cells))
    title = "RMS error in px (servo travel in °/s, jerk in °/s³)"
    return Table(title, ("motions", "head", *controller_names), rows)


def _flatten_result(result: TrialResult) -> dict[str, Any]:
    fields = asdict(result)
    score_fields = fields.pop("score")
    return {**score_fields, **fields}


def _format_ratio(ratio: RatioEstimate) -> str:
    if not np.isfinite(ratio.low):
        return f"{ratio.mean:.2f}"
    return f"{ratio.mean:.2f} ({ratio.low:.2f}–{ratio.high:.2f})"


def _list_unique_values(results: Sequence[TrialResult], field: str) -> list[str]:
    return list(dict.fromkeys(getattr(result, field) for result in results))


def _filter_results(results: Sequence[TrialResult], **field_values: object) -> list[TrialResult]:
    return [
        result
        for result in results
        if all(getattr(result, field) == value for field, value in field_values.items())
    ]


def _compute_metric_mean(results: Sequence[TrialResult], metric: str) -> float:
    return compute_geometric_mean(getattr(result.score, metric) for result in results)


def _format_metric_means(results: Sequence[TrialResult]) -> str:
    if not results:
        return ""
    error_px = _compute_metric_mean(results, "error_px")
    travel_deg_s = _compute_metric_mean(results, "travel_deg_s")
    jerk_deg_s3 = _compute_metric_mean(results, "jerk_deg_s3")
    return f"{error_px:.1f} ({travel_deg_s:.0f}, {jerk_deg_s3:.0f})"


def _estimate_ratio(results: Sequence[TrialResult], definition: RatioDefinition) -> RatioEstimate:
    """Return Student's t interval on the log ratios, with each head as one sample."""
    numerator_name, denominator_name, metric = definition
    heads = dict.fromkeys((result.head, result.seed) for result in results)

    def compute_head_means(controller_name: str) -> list[float]:
        own_results = _filter_results(results, follower=controller_name)
        return [
            _compute_metric_mean(_filter_results(own_results, head=head_class, seed=seed), metric)
            for head_class, seed in heads
        ]

    numerators = compute_head_means(numerator_name)
    denominators = compute_head_means(denominator_name)
    log_ratios = np.log(numerators) - np.log(denominators)
    half_width = np.nan
    if len(heads) > 1:
        critical_value = student_t.ppf(0.975, len(heads) - 1)
        half_width = critical_value * log_ratios.std(ddof=1) / len(heads) ** 0.5
    log_estimates = log_ratios.mean() + np.array([0, -half_width, half_width])
    return RatioEstimate(*np.exp(log_estimates).tolist())


def _plot_errors(results: Sequence[TrialResult], figure_path: Path) -> None:
    """Save a bar chart with one panel per head class, and one bar per motion and controller."""
    head_classes = _list_unique_values(results, "head")
    motions = _list_unique_values(results, "motion")
    controller_names = _list_unique_values(results, "follower")
    size_inches = 3 + 0.7 * len(motions), 1 + 1.7 * len(head_classes)
    figure = Figure(figsize=size_inches, layout="constrained")
    panels = figure.subplots(len(head_classes), sharex=True, squeeze=False)[:, 0]
    bar_width = BAR_GROUP_WIDTH / len(controller_names)
    for axes, head_class in zip(panels, head_classes, strict=True):
        for index, name in enumerate(controller_names):
            own_results = _filter_results(results, head=head_class, follower=name)
            errors_px = [
                _compute_metric_mean(_filter_results(own_results, motion=motion), "error_px")
                for motion in motions
            ]
            bar_offset = BAR_GROUP_WIDTH * ((index + 0.5) / len(controller_names) - 0.5)
            axes.bar(np.arange(len(motions)) + bar_offset, errors_px, bar_width, label=name)
        axes.set(yscale="log", ylabel=f"{head_class}: error, px")
        axes.set_xticks(range(len(motions)), motions, rotation=30, ha="right", parse_math=False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(controller_names)
    )
    figure.savefig(figure_path, dpi=90)
