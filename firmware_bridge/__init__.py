"""Servo and PTZ camera drivers. This package imports nothing from headctl or the simulator."""
