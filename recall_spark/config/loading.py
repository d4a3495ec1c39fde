"""Settings from a TOML file and `key=value` overrides, and back to flat, shareable keys."""

import difflib
import hashlib
import json
import re
import tomllib
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from recall_spark.config.section import Section
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError, redact
from recall_spark.storage import locate


def load_settings(path: str, overrides: Iterable[str] = (), **defaults: Any) -> Settings:
    """Read a configuration file over the defaults, then apply overrides such as `train.workers=2`."""
    try:
        values = defaults | tomllib.loads(locate(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror or 'not found'}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        hint = ". Write a Windows path with / or in single quotes" if re.search("hex|nescaped", str(error)) else ""
        raise ConfigError(f"{path} is not valid UTF-8 TOML: {error}{hint}") from error
    for override in overrides:
        _apply(override, values)
    return parse_settings(values)


def parse_settings(values: Mapping[str, Any]) -> Settings:
    if isinstance(values.get("spark"), dict):
        # TOML reads an unquoted spark.sql.x as nested tables.
        values = {**values, "spark": dict(_flatten(values["spark"]))}
    try:
        # A DataFrame with the usual column names needs no [events].
        return Settings.model_validate({"events": {}, **values})
    except ValidationError as error:
        raise ConfigError("; ".join(map(_explain, error.errors()))) from None


def override(settings: Settings, *overrides: str) -> Settings:
    values = settings.model_dump(exclude_unset=True)
    for text in overrides:
        _apply(text, values)
    return parse_settings(values)


def without_origins(settings: Settings, sections: Collection[str]) -> Settings:
    """The settings for sections whose rows the caller holds. They need not have been configured."""
    if not sections:
        return settings
    values = settings.model_dump(exclude_unset=True)
    return parse_settings(
        values | {name: (values.get(name) or {}) | {"path": None, "table": None} for name in sections}
    )


def public_settings(settings: Settings) -> dict[str, Any]:
    """Dotted keys that are safe to store. Spark's settings are left out, since any may hold a secret."""
    values = json.loads(json.dumps(settings.model_dump(exclude={"spark"}, exclude_none=True), default=str))
    return {key: redact(value) if isinstance(value, str) else value for key, value in _flatten(values)}


def fingerprint(*parts: Any) -> str:
    """A short name for a combination of settings and plain values."""
    plain = [part.model_dump() if isinstance(part, Section) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).hexdigest()[:12]


def known_keys(section: type[Section] = Settings, prefix: str = "") -> dict[str, Any]:
    """Every dotted key with its type."""
    keys: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        options = (field.annotation, *typing.get_args(field.annotation))
        nested = [kind for kind in options if isinstance(kind, type) and issubclass(kind, Section)]
        keys |= known_keys(nested[0], f"{prefix}{name}.") if nested else {prefix + name: field.annotation}
    return keys


def _apply(override: str, values: dict[str, Any]) -> None:
    key, equals, text = (part.strip(" ") for part in override.partition("="))
    if not equals:
        raise ConfigError(f"--set takes key=value, not {override!r}")
    *tables, name = key.split(".", 1) if key.startswith("spark.") else key.split(".")
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise ConfigError(f"{key} is not a setting")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    # A folder or column may be called 2027 or true.
    is_text = "str" in str(known_keys().get(key)) and not isinstance(value, str | list | dict)
    values[name] = text if is_text else value


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        keys = known_keys()
        close = difflib.get_close_matches(key, [*keys, *Settings.model_fields], n=1)
        return f"{key} is not a setting" + (f" (did you mean {close[0]}?)" if close else "")
    if problem["type"] == "missing":
        return f"{key} is required"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
