"""Renders templates. Every value is escaped, so titles and ids stay text."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=FunctionLoader(lambda name: files("recall_spark").joinpath(name).read_text("utf-8")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    return _TEMPLATES.get_template(template).render(values)
