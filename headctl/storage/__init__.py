"""A rig's files: its learned models, its overrides, and its identity."""
