"""Failures that the user can act on. The command line prints them without a traceback."""

import re

_SECRETS = (
    # A password, which may hold any character. Digits and a slash after the colon are a port and a path.
    re.compile(r"(://[^/\s:]*:)(?!\d+/)\S*(?=@)"),
    re.compile(r"(s3[an]?://[^/\s:]*:)\S*(?=@)"),
    # A token in place of a user's name.
    re.compile(r"(https?://)[^/\s:]+(?=@[^/\s@]*(?:[/\s]|$))"),
    re.compile(r"(?i)([?&;][\w.-]*(?:password|pwd|secret|token|key|sig|credential|odbc_connect)[\w.-]*=)[^&\s]+"),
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
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text
