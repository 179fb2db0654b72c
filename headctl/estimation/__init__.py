"""State estimation: from observations to the camera's pose, the tracks, the target's predicted
trajectory and the model's status."""
