"""From a state's setpoint or trajectory to the command for one kind of hardware."""
