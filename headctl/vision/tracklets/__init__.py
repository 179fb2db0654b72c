"""Optical flow that propagates detections from frame to frame."""
