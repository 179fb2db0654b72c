"""Joint estimation for a camera that takes velocities, and has a zoom lens."""
