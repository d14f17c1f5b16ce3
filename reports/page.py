"""Writing the report folder: results.json, and one page drawn from it."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from leak.files import write_atomically
from leak.reports import budget, downloads, forest, labels, outline, power_curve, scales, scatter, wording
from leak.results import Results

# XML forbids these, so one in a user's text would spoil a downloaded figure.
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_report(results: Results, folder: Path) -> Path:
    """Write results.json and index.html, and return the page's path."""
    write_atomically(folder / "results.json", results.model_dump_json(indent=1) + "\n")
    files = downloads.Downloads()
    html = (
        _environment().get_template("page.html").render(results=results, limits=budget.share_out(results), files=files)
    )
    html = files.embed(CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", html), budget.PAGE_BYTES)
    files.write_beside(folder)
    page = folder / "index.html"
    write_atomically(page, html)
    return page


class _UnindentedLoader(FileSystemLoader):
    """Templates are indented for their readers, which 200 cases would pay for 200 times."""

    def get_source(self, environment: Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        source, path, is_current = super().get_source(environment, template)
        return re.sub(r"(?m)^ +", "", source), path, is_current


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=_UnindentedLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(
        downloads=downloads,
        forest=forest,
        outline=outline,
        power_curve=power_curve,
        scatter=scatter,
        words=wording,
        WIDTH=scales.WIDTH,
    )
    environment.filters.update(
        anchor=outline.anchor,
        bounds=wording.bounds,
        fine=wording.fine,
        percent=wording.percent,
        shorten=labels.shorten,
        signed=wording.signed,
    )
    return environment
