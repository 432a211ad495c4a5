"""HTML pages that need no other file, and in which every value stays text."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings, filterwarnings

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from base_dacbert.errors import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = Path(__file__).with_name("templates")
PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}  # for matplotlib, so that a name's $ is a $


def render(template: Path, **values: object) -> str:
    """The template may extend or include those beside it, and those in `TEMPLATES`."""
    loader = FileSystemLoader([template.parent, TEMPLATES])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template(template.name).render(counted=counted, **values)


def write_page(path: Path, template: str, **values: object) -> None:
    path.write_text(render(TEMPLATES / template, **values), encoding="utf-8", errors="replace")


def save_figure(figure: "Figure", png: Path, with_pdf: bool = False) -> str:
    """Returns it as a page takes it."""
    png.parent.mkdir(exist_ok=True)
    with catch_warnings():
        filterwarnings("ignore", "Glyph .* missing from")  # the tables beside the figure have the name
        figure.savefig(png, dpi=110)
        if with_pdf:
            figure.savefig(png.with_suffix(".pdf"))
    return as_data_url(png)


def as_data_url(png: Path) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.read_bytes()).decode()}"
