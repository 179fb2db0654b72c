"""Detectors, one for each kind of target."""
