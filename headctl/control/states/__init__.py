"""The controller's states. Each reads a `ControlContext`, and returns where to aim or an event."""
