"""Rendering the Jinja templates."""

from functools import cache
from pathlib import Path
from typing import Any

lazy import jinja2

from .. import templates


def template_folder() -> Path:
    return Path(templates.__file__).parent  # importlib.resources would slow every start.


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["camel"] = lambda name: name.title().replace("_", "")
    return environment


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)
