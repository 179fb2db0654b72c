"""A simulated pan/tilt head. It imports nothing from headctl, so it is an independent reference."""
