"""Position-controlled servos: one driver for each protocol, and the link that runs it."""
