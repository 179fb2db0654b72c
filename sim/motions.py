"""Target trajectories: functions from seconds to (azimuth, elevation) in true degrees."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from headctl_jit import Matrix, compile_kernel
from sim.optics import Array, Optics, Pair

Motion = Callable[[float], Pair]

SAMPLE_RATE_HZ = 100
DURATION_S = 600  # of a tabulated motion
# Each is (amplitude in degrees, frequency in Hz).
HANDHELD_SINUSOIDS = ((4.0, 0.07), (1.5, 0.25), (0.4, 0.8), (0.12, 1.9), (0.04, 3.5))
SWING_PEAK_SPEED_DEG_S = 50
QUASI_STATIC_LIMIT_DEG = 18  # servos at half their nominal scale still reach this
QUASI_STATIC_AMPLITUDE_PX = 3
REST_DIRECTION_DEG = (5, 3)
BLEND_DURATION_S = 2


def reflect_position(position: float, length: float) -> float:
    """Map `position` into 0…`length` by a triangle wave."""
    return length - abs(position % (2 * length) - length)


def make_tabulated_motion(path_deg: Array, rate_hz: float = SAMPLE_RATE_HZ) -> Motion:
    """Interpolate `path_deg`, sample × (azimuth, elevation), forwards and backwards in a loop."""
    last_index = len(path_deg) - 1

    def compute_direction_deg(time_s: float) -> Pair:
        position = reflect_position(time_s * rate_hz, last_index)
        index = min(int(position), last_index - 1)
        fraction = position - index
        samples_deg = path_deg[index : index + 2].tolist()
        (azimuth_deg, elevation_deg), (next_azimuth_deg, next_elevation_deg) = samples_deg
        return (
            azimuth_deg + fraction * (next_azimuth_deg - azimuth_deg),
            elevation_deg + fraction * (next_elevation_deg - elevation_deg),
        )

    return compute_direction_deg


def make_sway_motion(seed: int) -> Motion:
    """Return a sum of three sinusoids on each axis, at 0.1–0.5 Hz."""
    rng = np.random.default_rng(seed)
    amplitudes_deg = (6.0, 3.0)
    frequencies_hz = rng.uniform(0.1, 0.5, (2, 3))
    phases_cycles = rng.random((2, 3))
    times_s = np.arange(DURATION_S * SAMPLE_RATE_HZ)[:, None, None] / SAMPLE_RATE_HZ
    sinusoids = np.sin(2 * np.pi * (frequencies_hz * times_s + phases_cycles))
    return make_tabulated_motion(sinusoids.sum(axis=2) * amplitudes_deg)


@compile_kernel
def _integrate_oscillator(
    impulses_deg_s: Matrix, damping_per_s: float, stiffness_per_s2: float, dt_s: float
) -> Array:
    """Return the path, sample × axis, of a damped oscillator that gets one impulse per sample."""
    path_deg = np.empty(impulses_deg_s.shape)
    for axis in range(impulses_deg_s.shape[1]):
        position_deg = 0.0
        velocity_deg_s = 0.0
        for index in range(len(impulses_deg_s)):
            deceleration_deg_s2 = damping_per_s * velocity_deg_s + stiffness_per_s2 * position_deg
            velocity_deg_s += impulses_deg_s[index, axis] - deceleration_deg_s2 * dt_s
            position_deg += velocity_deg_s * dt_s
            path_deg[index, axis] = position_deg
    return path_deg


def make_wander_motion(seed: int) -> Motion:
    """Return a damped oscillator driven by white noise, at about 10°/s RMS.

    Its weak stiffness keeps the target within the head's range.
    """
    damping_per_s = 1.0
    stiffness_per_s2 = 0.5
    velocity_std_deg_s = np.array([8.5, 5.3])
    dt_s = 1 / SAMPLE_RATE_HZ
    impulses_deg_s = np.random.default_rng(seed).normal(size=(DURATION_S * SAMPLE_RATE_HZ, 2))
    impulses_deg_s *= velocity_std_deg_s * math.sqrt(2 * damping_per_s * dt_s)
    path_deg = _integrate_oscillator(impulses_deg_s, damping_per_s, stiffness_per_s2, dt_s)
    return make_tabulated_motion(path_deg)


def make_stop_and_go_motion(seed: int) -> Motion:
    """Return minimum-jerk moves of 0.8–2 s between random directions, with pauses of 0.5–2 s."""
    rng = np.random.default_rng(seed)
    limits_deg = (20.0, 10.0)
    start_deg = np.zeros(2)
    segments_deg = []
    for _ in range(DURATION_S // 3):
        end_deg = rng.uniform(-1, 1, 2) * limits_deg
        move_sample_count = int(rng.uniform(0.8, 2.0) * SAMPLE_RATE_HZ)
        pause_sample_count = int(rng.uniform(0.5, 2.0) * SAMPLE_RATE_HZ)
        phase = np.linspace(0, 1, move_sample_count)[:, None]
        segments_deg.append(
            start_deg + (end_deg - start_deg) * phase**3 * (10 - 15 * phase + 6 * phase**2)
        )
        segments_deg.append(np.tile(end_deg, (pause_sample_count, 1)))
        start_deg = end_deg
    return make_tabulated_motion(np.concatenate(segments_deg))


def make_swing_motion(seed: int) -> Motion:
    """Return a pendulum's motion at 0.3–1 Hz, along a line of random inclination."""
    rng = np.random.default_rng(seed)
    frequency_rad_s = 2 * math.pi * rng.uniform(0.3, 1.0)
    inclination_rad = rng.uniform(-0.6, 0.6)
    amplitude_deg = SWING_PEAK_SPEED_DEG_S / frequency_rad_s

    def compute_direction_deg(time_s: float) -> Pair:
        angle_deg = amplitude_deg * math.sin(frequency_rad_s * time_s)
        return angle_deg * math.cos(inclination_rad), angle_deg * math.sin(inclination_rad)

    return compute_direction_deg


def make_quasi_static_motion(optics: Optics, seed: int) -> Motion:
    """Return a small oscillation about a point in the middle two thirds of the first frame."""
    rng = np.random.default_rng(seed)
    x_px, y_px = rng.uniform(-1 / 3, 1 / 3, 2) * (optics.width, optics.height)
    azimuth_deg, elevation_deg = np.clip(
        optics.unproject_point((x_px, y_px), (0, 0)),
        -QUASI_STATIC_LIMIT_DEG,
        QUASI_STATIC_LIMIT_DEG,
    ).tolist()
    amplitude_deg = QUASI_STATIC_AMPLITUDE_PX / optics.px_per_deg
    return lambda time_s: (
        azimuth_deg + amplitude_deg * math.sin(0.9 * time_s),
        elevation_deg + amplitude_deg * math.sin(0.7 * time_s),
    )


def _blend_from_rest(direction_deg: Pair, elapsed_s: float) -> Pair:
    """Interpolate from `REST_DIRECTION_DEG` to `direction_deg` by a smoothstep of `elapsed_s`."""
    fraction = min(max(elapsed_s / BLEND_DURATION_S, 0.0), 1.0)
    weight = fraction * (fraction * (3 - 2 * fraction))
    rest_azimuth_deg, rest_elevation_deg = REST_DIRECTION_DEG
    return (
        rest_azimuth_deg + weight * (direction_deg[0] - rest_azimuth_deg),
        rest_elevation_deg + weight * (direction_deg[1] - rest_elevation_deg),
    )


def delay_motion(motion: Motion, rest_s: float) -> Motion:
    """Hold `REST_DIRECTION_DEG` for `rest_s`, and then blend into `motion`."""
    return lambda time_s: _blend_from_rest(motion(max(time_s - rest_s, 0.0)), time_s - rest_s)


def cycle_motions(motions: Sequence[Motion], rest_s: float, segment_s: float) -> Motion:
    """After `rest_s`, cycle through `motions`, for `segment_s` each, blending each in and out."""

    def compute_direction_deg(time_s: float) -> Pair:
        segment_index, elapsed_s = divmod(max(time_s - rest_s, 0), segment_s)
        cycle_index, motion_index = divmod(int(segment_index), len(motions))
        direction_deg = motions[motion_index](cycle_index * segment_s + elapsed_s)
        return _blend_from_rest(direction_deg, min(elapsed_s, segment_s - elapsed_s))

    return compute_direction_deg


def make_waypoint_motion(*waypoints: tuple[float, float, float]) -> Motion:
    """Interpolate (time, azimuth, elevation) `waypoints` linearly, and hold the end values."""
    times_s, azimuths_deg, elevations_deg = np.array(waypoints).T
    return lambda time_s: (
        float(np.interp(time_s, times_s, azimuths_deg)),
        float(np.interp(time_s, times_s, elevations_deg)),
    )


def make_erratic_motion(seed: int) -> Motion:
    """Return a sum of accelerated wander, stop-and-go and sway: about 35°/s, peaks over 100°/s."""
    wander = make_wander_motion(seed)
    stop_and_go = make_stop_and_go_motion(seed)
    sway = make_sway_motion(seed)

    def compute_direction_deg(time_s: float) -> Pair:
        wander_deg = wander(2 * time_s)
        stop_and_go_deg = stop_and_go(2.5 * time_s)
        sway_deg = sway(4 * time_s)
        return (
            0.6 * (wander_deg[0] + stop_and_go_deg[0]) + 0.3 * sway_deg[0],
            0.6 * (wander_deg[1] + stop_and_go_deg[1]) + 0.3 * sway_deg[1],
        )

    return compute_direction_deg


def make_handheld_motion(seed: int) -> Motion:
    """Return a handheld base's (yaw, pitch): a few degrees, plus a tremor of up to 4 Hz."""
    rng = np.random.default_rng(seed)
    sinusoids_by_axis = [
        [
            (amplitude_deg, 2 * math.pi * frequency_hz * rng.uniform(0.8, 1.2))
            for amplitude_deg, frequency_hz in HANDHELD_SINUSOIDS
        ]
        for _ in range(2)
    ]

    def compute_rotation_deg(time_s: float) -> Pair:
        yaw_deg, pitch_deg = (
            sum(
                amplitude_deg * math.sin(frequency_rad_s * time_s)
                for amplitude_deg, frequency_rad_s in sinusoids
            )
            for sinusoids in sinusoids_by_axis
        )
        return yaw_deg, pitch_deg / 2

    return compute_rotation_deg


MOTIONS: dict[str, Callable[[int], Motion]] = {
    "sway": make_sway_motion,
    "wander": make_wander_motion,
    "stop-and-go": make_stop_and_go_motion,
    "swing": make_swing_motion,
}
