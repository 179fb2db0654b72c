"""The exceptions that callers of headctl handle."""


class ConfigError(ValueError):
    """The settings are invalid. The message names each invalid setting."""


class Refused(Exception):
    """The request is not allowed in the current mode."""
