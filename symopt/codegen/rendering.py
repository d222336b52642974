"""Rendering the Jinja templates."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import templates

if TYPE_CHECKING:
    import jinja2


def template_folder() -> Path:
    return Path(templates.__file__).parent  # importlib.resources would slow every start.


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)
