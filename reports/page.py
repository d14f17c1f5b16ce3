"""Writing the report folder: results.json, and the page and the Markdown summary that are drawn from it."""

from pathlib import Path

from leak.files import write_atomically
from leak.reports import budget
from leak.reports.downloads import Downloads
from leak.reports.markdown import summary_markdown
from leak.reports.rendering import render
from leak.results import Results

RESULTS = "results.json"


def write_report(results: Results, folder: Path) -> Path:
    """Write each file whole, and return the page's path."""
    write_atomically(folder / RESULTS, results.model_dump_json(indent=1) + "\n")
    write_atomically(folder / "summary.md", summary_markdown(results))
    for detail in budget.LEVELS_OF_DETAIL:
        files = Downloads()
        html = render("page.html", results=results, limits=budget.share_out(results, detail), files=files)
        if len(html.encode()) <= budget.PAGE_BYTES:
            break
    html = files.embed(html, budget.PAGE_BYTES)
    files.write_beside(folder)
    page = folder / "index.html"
    write_atomically(page, html)
    files.remove_others(folder)
    return page
