"""The Feetech STS3215 in MuJoCo: a third-party plant model. It needs the `mujoco` package.

The constants are those that the SO-ARM100 project identified on hardware (TheRobotStudio,
`joints_properties.xml`). The velocity profile that precedes the model is the one LeRobot sets.
"""

import mujoco
import numpy as np

from sim.mechanics import (
    CAMERA_ANGLE,
    MOTOR_ANGLE,
    PROFILE_ANGLE,
    Servo,
    ServoSpec,
    advance_profiles,
)

# The camera is 100 g, 4 cm from a vertical axis. The second joint models the backlash.
BODY_XML = """<body><inertial pos="0.04 0 0" mass="0.1" diaginertia="4e-5 4e-5 4e-5"/>
<joint name="motor{0}" damping="0.60" frictionloss="0.052" armature="0.028"/>
<joint damping="0.01" armature="0.01" range="-0.5 0.5"/></body>"""
ACTUATOR_XML = '<position joint="motor{0}" kp="17.8" forcerange="-3.35 3.35"/>'


class Sts3215(Servo):
    """One servo, or an array of `shape` servos.

    `spec` sets the scale, the handling of commands and the velocity profile, but not the dynamics.
    """

    def __init__(self, spec: ServoSpec, shape: tuple[int, ...] = ()) -> None:
        super().__init__(spec, shape)
        indices = range(int(np.prod(shape)))
        bodies_xml = "".join(BODY_XML.format(index) for index in indices)
        actuators_xml = "".join(ACTUATOR_XML.format(index) for index in indices)
        self._model = mujoco.MjModel.from_xml_string(
            '<mujoco><option jacobian="sparse" solver="CG"><flag contact="disable"/></option>'
            f"<worldbody>{bodies_xml}</worldbody><actuator>{actuators_xml}</actuator></mujoco>"
        )
        self._data = mujoco.MjData(self._model)

    def integrate_steps(self, step_count: int, dt_s: float) -> None:
        self._model.opt.timestep = dt_s
        for _ in range(step_count):
            advance_profiles(self.state, self.parameters, dt_s)
            self._data.ctrl[:] = np.radians(self.state[PROFILE_ANGLE])
            mujoco.mj_step(self._model, self._data)
        motor_deg, backlash_deg = np.degrees(self._data.qpos).reshape(-1, 2).T
        self.state[MOTOR_ANGLE] = motor_deg
        self.state[CAMERA_ANGLE] = motor_deg + backlash_deg


def make_equivalent_spec(spec: ServoSpec) -> ServoSpec:
    """Return the parameters that best fit `Servo` to `Sts3215`, with the scale of `spec`."""
    return ServoSpec(
        frequency_rad_s=25.1,
        damping_ratio=0.425,
        max_speed_deg_s=300,
        max_acceleration_deg_s2=6800,
        dead_band_deg=0.33,
        backlash_deg=0,
        profile_acceleration_deg_s2=2200,
        resolution_deg=0.088,
        scale=spec.scale,
    )
