"""Fills the one template of all pages, which escapes text and embeds pictures."""

import base64
from typing import Any

import jinja2

from zoo import __version__
from zoo.reports.guides import guide
from zoo.tracking import figures


def render_page(**content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["caption"] = figures.title_of
    environment.filters["guide"] = guide
    environment.filters["image"] = lambda picture: (
        "data:image/svg+xml;base64," + base64.b64encode(figures.draw(picture, "svg")).decode()
    )
    return environment.get_template("report.html.jinja").render(version=__version__, **content)
