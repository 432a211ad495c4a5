"""Markdown templates in which every value stays text."""

import html
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from base_dacbert.units import duration

# What Markdown would act on within a line. An underscore between letters is plain, and `://` or `www.` starts a link.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|(?<=\w)@")


def as_text(value: object) -> str:
    """One line that Markdown and HTML show as it is."""
    if isinstance(value, Markup):
        return value
    return _ACTIVE.sub(r"\\\g<0>", html.escape(" ".join(str(value).split()), quote=False))


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    finalize=as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"thousands": "{:,}".format, "percent": "{:.1%}".format, "duration": duration}


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(**values).strip() + "\n"
