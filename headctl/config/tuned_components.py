"""The class that declares each component's tuned constants, by its name under `tuning`."""

# Paths, so that reading the settings imports only the components that they name.
CONFIG_CLASS_PATHS = {
    "tracklet": "headctl.vision.tracklets.tracklet:TrackletConfig",
    "monitor": "headctl.estimation.monitor.config:MonitorConfig",
    "brownout": "headctl.control.actuators.brownout:BrownoutConfig",
    "exploration": "headctl.control.actuators.exploration:ExplorationConfig",
    "position_actuator": "headctl.control.actuators.position:PositionActuatorConfig",
    "smoothing": "headctl.control.actuators.smoothing:SmoothingConfig",
    "step_planner": "headctl.control.actuators.step_planner:StepPlannerConfig",
    "velocity_actuator": "headctl.control.actuators.velocity:VelocityActuatorConfig",
    "zoom_controller": "headctl.control.actuators.zoom_controller:ZoomControllerConfig",
    "controller": "headctl.control.controller:ControllerConfig",
    "dead_joint_test": "headctl.control.dead_joint:DeadJointTestConfig",
    "excitation": "headctl.control.excitation:ExcitationConfig",
    "joint_range": "headctl.control.joint_range:JointRangeConfig",
    "learned_lead": "headctl.control.learned_lead:LearnedLeadConfig",
    "mpc": "headctl.control.planner:MpcConfig",
    "identify_state": "headctl.control.states.identify:IdentifyStateConfig",
    "recovery": "headctl.control.states.recovery:RecoveryConfig",
    "scan": "headctl.control.states.scan:ScanConfig",
    "search": "headctl.control.states.search:SearchConfig",
    "tracking": "headctl.control.states.tracking:TrackingConfig",
    "practice": "headctl.control.states.training:PracticeConfig",
    "trainer": "headctl.control.trainer:TrainerConfig",
    "training_window": "headctl.control.training_window:TrainingWindowConfig",
}
