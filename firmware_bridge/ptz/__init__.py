"""PTZ cameras, which take velocity commands rather than position setpoints."""
