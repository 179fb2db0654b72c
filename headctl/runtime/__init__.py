"""The control loop, and the factory that builds it from the settings."""
