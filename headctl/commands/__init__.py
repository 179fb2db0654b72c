"""The implementation of each command. `headctl.cli` imports them lazily, for a fast start-up."""
