"""Failures that the user can act on. The command line prints them without a traceback."""

import re

_URI_PASSWORD = re.compile(r"(://[^/\s:@]*):[^\s\"']*@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&;][\w.-]*(?:password|pwd|secret|token|key|sig|signature|credential)[\w.-]*=)[^&;\s\"']+"
)


class RecallError(Exception):
    """Base of every failure whose message names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ConfigError(RecallError):
    """A setting is missing, unknown or contradicts another."""


class InputError(RecallError):
    """The events or a feature table cannot be used as they are."""


class TrainingError(RecallError):
    """A rank failed."""


def redact(text: str) -> str:
    """Hide the credentials of every URI in a text."""
    return _SECRET_PARAMETER.sub(r"\1***", _URI_PASSWORD.sub(r"\1:***@", text))
