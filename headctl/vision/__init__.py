"""Cameras, detectors, tracklets and camera motion: from frames to observations."""
